import io
import json
import sys

import numpy as np
import pytest

import kusari
from kusari.serializers import load_npz
from kusari.training import extensions as E
from tests.training.toy import counter, optimizer_of, record


def run(trainer, *extensions):
    for extension in extensions:
        trainer.extend(extension)
    trainer.run()


def test_log_and_table(tmp_path):
    table = io.StringIO()
    log = E.LogReport(["value", "lr"], postprocess=lambda entry: entry.update(one=np.float32(1)))
    columns = ["iteration", "absent", "value", "lr"]
    run(counter(tmp_path, 5), E.observe_lr(), log, E.PrintReport(columns, out=table))
    written = json.loads((tmp_path / "log").read_text())
    assert written == log.log
    assert [(e["epoch"], e["value"], e["one"]) for e in written] == [(1, 2, 1), (2, 4.5, 1)]
    assert table.getvalue().splitlines() == [
        "iteration   absent      value       lr",
        "3                       2           1",
        "5                       4.5         1",
    ]


def test_log_names(tmp_path):
    run(counter(tmp_path, 5), E.LogReport(log_name=None), E.LogReport(filename="a/{epoch}.json"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["1.json", "2.json", "a"]


def test_a_failed_write_leaves_the_earlier_log_and_plot(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left")

    run(counter(tmp_path, 3), E.LogReport(), E.PlotReport("value"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr("os.fsync", disk_full)
    for extension in E.LogReport(), E.PlotReport("loss"):
        with pytest.raises(OSError, match="No space"):
            run(counter(tmp_path, 3), extension)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar(tmp_path, is_terminal):
    out = type("Out", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    run(counter(tmp_path, 8), E.ProgressBar(update_interval=4, bar_length=10, out=out))
    text = out.getvalue()
    assert "total [#####.....] 50.00%" in text and "4 iter, 1 epoch / 8 iterations" in text
    assert "Estimated time" in text and ("\033" in text) == is_terminal


def test_plot_goes_on_after_resuming(tmp_path):
    def trainer_with_plot(stop):
        trainer = counter(tmp_path, stop)
        trainer.extend(E.snapshot(), trigger=(4, "iteration"))
        trainer.extend(E.PlotReport(["value", "absent"], "epoch", postprocess=look))
        return trainer

    def look(figure, axes, summary):
        lines[:] = [(line.get_label(), line.get_xydata().tolist()) for line in axes.lines]

    lines = []
    trainer_with_plot(4).run()
    resumed = trainer_with_plot(5)
    load_npz(tmp_path / "snapshot_iter_4", resumed)
    resumed.run()
    assert lines == [("value", [[1, 2], [2, 4.5]])]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_training_goes_on_without_matplotlib(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.warns(UserWarning, match="'plot' extra"):
        assert not E.PlotReport.available()
        run(counter(tmp_path), E.PlotReport("value"))
    assert not list(tmp_path.iterdir())


def test_statistics_plot_thins_evenly(tmp_path):
    trainer = counter(tmp_path, 8)
    plot = E.VariableStatisticsPlot(optimizer_of(trainer).target, 3, trigger=(8, "iteration"))
    run(trainer, plot)
    assert [(i, data[0], grad[0]) for i, (data, grad) in plot._samples] == [(1, 1, -1), (5, 5, -1)]
    assert (tmp_path / "statistics.png").read_bytes().startswith(b"\x89PNG")


def test_tensorboard_drops_what_an_interrupted_run_wrote_last(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for values in [1] * 8, [3] * 8:
        trainer = counter(tmp_path, 8, values)
        trainer.extend(E.TensorBoardReport(["value"], (2, "iteration")))
        trainer.extend(E.snapshot(), trigger=(5, "iteration"))
        if values[0] == 3:
            load_npz(tmp_path / "snapshot_iter_5", trainer)
        trainer.run()
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(e.step, e.value) for e in events.Scalars("value")] == [(2, 1), (4, 1), (6, 2), (8, 3)]


def test_parameter_statistics_and_micro_average(tmp_path):
    trainer = counter(tmp_path, 3)
    statistics = E.ParameterStatistics(optimizer_of(trainer).target, prefix="p")
    run(trainer, statistics, E.MicroAverage("loss", "value", "ratio"))
    seen = trainer.observation
    assert (seen["p/None/W/data/mean"], seen["p/None/W/grad/percentile/3"]) == (2, -1)
    assert seen["ratio"] == -(0 + 1 + 2) / (1 + 2 + 3)


def test_divergence_names_the_parameter(tmp_path):
    trainer = counter(tmp_path, optimizer=kusari.optimizers.SGD(np.inf))
    with pytest.raises(RuntimeError, match=r"/W of optimizer 'main'.*iteration 1"):
        run(trainer, E.FailOnNonNumber())


def test_the_graph_is_kept_for_one_iteration(tmp_path):
    trainer = counter(tmp_path, 2)
    has_graph = record(trainer, lambda t: t.observation["loss"].creator is not None)
    run(trainer, E.dump_graph("loss"))
    assert has_graph == [True, False]
    assert "LinearFunction" in (tmp_path / "cg.dot").read_text()


def test_unchain_variables(tmp_path):
    trainer = counter(tmp_path, 2)
    nodes = record(trainer, lambda t: t.observation["loss"].creator.inputs[0])
    run(trainer, E.DumpGraph("loss"), E.unchain_variables())
    assert [node.creator for node in nodes] == [None, None]
    assert not kusari.config.keep_graph_on_report
