import json
import os

import pytest

from kusari.training import extensions as E
from kusari.training.extensions import json_list, plots
from tests.interrupts import interrupted_everywhere
from tests.training.toy import counter, record


def long_log(count=40):
    return [{"i": i, "text": "é" * 100} for i in range(count)]


def test_a_long_log_encodes_only_its_end(tmp_path, monkeypatch):
    trainer, sizes = counter(tmp_path, 300), []
    encode = json_list.to_json
    monkeypatch.setattr(json_list, "to_json", lambda x, **k: sizes.append(len(x)) or encode(x, **k))
    trainer.extend(log := E.LogReport(trigger=(1, "iteration")))
    same = record(trainer, lambda _: (tmp_path / "log").read_text() == encode(log.log, indent=4))
    record(trainer, lambda _: log.log[-1].update(added=1))
    record(trainer, lambda _: log.log[0].update(last=1), trigger=(300, "iteration"))
    trainer.run()
    assert all(same) and max(sizes[-200:-1]) <= 3
    assert json.loads((tmp_path / "log").read_text()) == log.log
    assert os.listdir(tmp_path) == ["log"]


def test_the_file_is_whole_wherever_writing_stops(tmp_path):
    file, entries, path = json_list.JsonListFile(), long_log(), tmp_path / "log"

    def grow():
        entries.append({"i": len(entries)})
        file.write(str(path), entries)

    grow()
    grow()
    for _ in interrupted_everywhere(grow, "json_list.py"):
        assert json.loads(path.read_text()) in (entries, entries[:-1])
        for _ in range(3):
            grow()
            assert json.loads(path.read_text()) == entries


@pytest.mark.parametrize("event", ["deleted", "edited", "linked", "shortened", "no links"])
def test_what_may_happen_to_a_log_during_the_run(tmp_path, monkeypatch, event):
    file, entries, path = json_list.JsonListFile(), long_log(), tmp_path / "log"
    for step in range(8):
        entries.append({"step": step})
        file.write(str(path), entries)
        assert json.loads(path.read_text()) == entries
        if step != 3:
            continue
        if event == "deleted":
            for name in tmp_path.iterdir():
                name.unlink()
        elif event == "edited":
            path.write_text("[]")
        elif event == "linked":
            os.link(path, tmp_path / "backup")
        elif event == "shortened":
            del entries[5]
        else:
            monkeypatch.setattr(os, "link", lambda *_: open(tmp_path / "no" / "such"))  # noqa: SIM115
    if event == "linked":
        assert json.loads((tmp_path / "backup").read_text()) == entries[:-4]


def test_a_long_plot_is_drawn_less_often_and_at_the_end(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(plots, "_MANY_POINTS", 1)
    monkeypatch.setattr(plots, "_REST", 1e6)
    trainer, drawn = counter(tmp_path, 9), []

    def note(figure, axes, summary):
        drawn.append(len(axes.lines[0].get_xdata()))

    trainer.extend(E.PlotReport("value", trigger=(1, "iteration"), postprocess=note))
    trainer.run()
    assert drawn == [1, 2, 9]
