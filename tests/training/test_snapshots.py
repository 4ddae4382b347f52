import json
import os
import random
import threading
from pathlib import Path

import numpy as np
import pytest

import kusari
from kusari import serializers
from kusari.serializers import NpzDeserializer, load_npz
from kusari.training import extensions as E
from kusari.training import triggers
from kusari.training.extensions import snapshot_writers as W
from tests.training.toy import counter, entries, optimizer_of, record

WRITERS = [
    W.SimpleWriter,
    W.ThreadWriter,
    W.ProcessWriter,
    W.ThreadQueueWriter,
    W.ProcessQueueWriter,
]
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def weights_in(folder):
    return {path.name: np.load(path)["W"].item() for path in folder.iterdir()}


def save_each_step(trainer, **options):
    snapshot = E.snapshot_object(optimizer_of(trainer).target, "w{.updater.iteration}", **options)
    trainer.extend(snapshot, trigger=(1, "iteration"))


def write_half(path, target):
    with open(path, "w") as file:
        file.write("half")
    raise OSError("No space left")


@pytest.mark.parametrize("writer", WRITERS)
def test_writers_keep_the_newest(tmp_path, writer):
    np.savez(tmp_path / "w1.npz", W=-1)  # not a name that the format gives
    trainer = counter(tmp_path, 11)
    save_each_step(trainer, writer=writer(), n_retains=2)
    trainer.run()
    assert weights_in(tmp_path) == {"w1.npz": -1, "w10": 10, "w11": 11}


def test_queued_snapshots_hold_their_own_iteration(tmp_path):
    def slow_save(path, target):
        assert ready.wait(60)
        serializers.save_npz(path, target)

    trainer, ready = counter(tmp_path, 4), threading.Event()
    save_each_step(trainer, writer=W.ThreadQueueWriter(slow_save))
    record(trainer, lambda _: ready.set(), trigger=(4, "iteration"), priority=-200)
    trainer.run()
    assert weights_in(tmp_path) == {f"w{i}": i for i in range(1, 5)}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_failed_write_raises_and_harms_nothing(tmp_path, writer):
    (tmp_path / "w1").write_text("earlier")
    trainer = counter(tmp_path, 1)
    save_each_step(trainer, writer=writer(write_half), n_retains=1)
    with pytest.raises(OSError, match=r"No space|not written"):
        trainer.run()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("form", ["npz", "hdf5", "safetensors"])
@pytest.mark.parametrize("name", ["s[{.updater.iteration:03}]", "a/{0.updater.iteration}/s"])
def test_autoload_goes_on_from_the_newest(tmp_path, form, name):
    for stop, expected in (2, [1, 2]), (4, [3, 4]), (4, []):
        trainer = counter(tmp_path, stop)
        seen = record(trainer)
        snapshot = E.snapshot(getattr(serializers, f"save_{form}"), name, autoload=True)
        trainer.extend(snapshot, trigger=(1, "iteration"))
        trainer.extend(E.LogReport())
        trainer.run()
        assert seen == expected


def test_condition_and_error(tmp_path):
    trainer = counter(tmp_path, 8, values=[0] * 5)
    save_each_step(
        trainer, condition=lambda: trainer.updater.iteration == 2, snapshot_on_error=True
    )
    with pytest.raises(IndexError):
        trainer.run()
    assert weights_in(tmp_path) == {"w2": 2, "w5": 5}


def draws(out, resume=None, seed=0):
    np.random.seed(seed)
    random.seed(seed)
    trainer = counter(out, 6)
    seen = record(trainer, lambda _: (np.random.randn(), random.gauss(0, 1)))
    trainer.extend(E.snapshot(), trigger=(3, "iteration"))
    if resume:
        resume(trainer)
        np.random.rand()  # whatever else the script sets up
    trainer.run()
    return seen


def test_random_streams_go_on(tmp_path, monkeypatch):
    def resume(trainer):
        load_npz(tmp_path / "snapshot_iter_3", trainer)

    whole = draws(tmp_path)
    assert draws(tmp_path, resume, seed=1) == whole[3:]
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "1")
    assert draws(tmp_path, resume, seed=1)[0] != whole[3]


def test_a_bad_random_state_loads_nothing(tmp_path):
    trainer = counter(tmp_path, 2)
    trainer.run()
    stored = entries(trainer)
    stored["resume/checkpoint"] = json.dumps(
        json.loads(str(stored["resume/checkpoint"])) | {"python_random": [3, [1], None]}
    )
    fresh = counter(tmp_path)
    with pytest.raises(ValueError, match="resume/checkpoint"):
        NpzDeserializer(stored).load(fresh)
    assert (fresh.updater.iteration, optimizer_of(fresh).target.W.item()) == (0, 0)


def test_later_extensions_get_the_observation_in_its_own_types(tmp_path):
    def observed(resume):
        trainer = counter(tmp_path, 1, [(np.float32(0.1), 3)])
        trainer.extend(E.snapshot(), trigger=(1, "iteration"))
        seen = record(trainer, lambda t: repr(t.observation), priority=-200)
        if resume:
            load_npz(tmp_path / "snapshot_iter_1", trainer)
        trainer.run()
        return seen

    assert observed(False) == observed(True) != []


def test_going_back_within_a_run_keeps_the_new_rate(tmp_path):
    def go_back(trainer):
        optimizer_of(trainer).lr = 10
        load_npz(tmp_path / "snapshot_iter_2", trainer)

    trainer, times = counter(tmp_path, 4), iter([False, False, True, False, False])
    trainer.extend(E.snapshot(), trigger=(2, "iteration"))
    trainer.extend(go_back, trigger=lambda _: next(times))
    trainer.run()
    assert optimizer_of(trainer).target.W.item() == 22


def test_a_snapshot_before_training_is_not_logged_twice(tmp_path):
    for resume in False, True:
        trainer, log = counter(tmp_path, 3), E.LogReport()
        trainer.extend(log, call_before_training=True)
        trainer.extend(E.snapshot(), call_before_training=True)
        if resume:
            load_npz(tmp_path / "snapshot_iter_0", trainer)
        trainer.run()
        assert [entry["iteration"] for entry in log.log] == [0, 3]


def test_conflicting_options():
    with pytest.raises(TypeError, match="not both"):
        E.snapshot(kusari.serializers.save_npz, writer=W.SimpleWriter())
    with pytest.raises(TypeError, match="format"):
        E.snapshot(filename=os.fspath, autoload=True)


def stored_run(out):
    """The run that wrote first_format.npz at iteration 4, after np.random.seed(7)."""
    trainer = counter(out, triggers.EarlyStoppingTrigger(monitor="value", patience=2))
    optimizer_of(trainer).add_hook(kusari.optimizer_hooks.GradientNoise(0.01))
    trainer.extend(E.ExponentialShift("lr", 0.5))
    trainer.extend(E.snapshot(), trigger=(4, "iteration"))
    trainer.extend(E.LogReport(), priority=-200)
    return trainer


def test_a_snapshot_of_the_first_release_resumes_exactly(tmp_path):
    np.random.seed(7)
    whole = stored_run(tmp_path)
    whole.run()
    resumed = stored_run(tmp_path)
    load_npz(Path(__file__).with_name("first_format.npz"), resumed)
    resumed.run()
    assert resumed.updater.iteration == whole.updater.iteration == 8
    weights = [optimizer_of(trainer).target.W.item() for trainer in (resumed, whole)]
    assert weights[0] == pytest.approx(weights[1], rel=1e-6)
    assert [entry["value"] for entry in resumed.get_extension("LogReport").log] == [2, 4.5, 7]
