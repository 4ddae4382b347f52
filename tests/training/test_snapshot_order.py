"""Which snapshot is resumed, and which are deleted, whatever the files' times say."""

import errno
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

from kusari import serializers
from kusari.training import extensions as E
from kusari.training.extensions import snapshot_writers as W
from tests.training.toy import counter, optimizer_of, record

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
BY_LOSS = "loss{.observation[loss].array:.1f}"  # -0, -1, -2 and so on
NAMES = [
    "s{.updater.iteration}",
    "s{.updater.iteration:x}",
    "s{.updater.iteration:_<4}",
    "s{.updater.epoch_detail}",
    "s{.updater.epoch_detail:.2e}",
    "{0.updater.epoch}{0.updater.iteration}",
    "{0.updater.epoch}/v2_{0.observation[value]}",
    "{0.observation[loss].array}_{0.updater.iteration:03}.npz",
    BY_LOSS,
]


def run(out, stop, name=NAMES[0], model_only=False, **options):
    """Return the weight after each step, which counts the steps of all runs."""
    trainer = counter(out, stop)
    model = optimizer_of(trainer).target
    seen = record(trainer, lambda _: model.W.item())
    snapshot = E.snapshot(filename=name, target=model if model_only else None, **options)
    trainer.extend(snapshot, trigger=(1, "iteration"))
    trainer.run()
    return seen


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def reverse_times(folder):
    for path in files(folder):
        with np.load(path) as file:
            weight = file["W" if "W" in file else "updater/model:main/W"].item()
        os.utime(path, (0, 10**9 - weight))


def names(folder):
    return {path.name for path in files(folder)}


@pytest.mark.parametrize("model_only", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_file_times_do_not_decide(tmp_path, name, model_only):
    run(tmp_path, 17, name, model_only, n_retains=10)
    reverse_times(tmp_path)
    seen = run(tmp_path, 1 if model_only else 18, name, model_only, autoload=True, n_retains=2)
    assert seen == [18]
    # A model's file does not bring the iteration back, so its run is behind the earlier one.
    assert len(files(tmp_path)) == (11 if model_only else 2)


@pytest.mark.parametrize("form", ["hdf5", "safetensors"])
def test_the_iteration_is_read_from_any_format(tmp_path, form):
    run(tmp_path, 3, BY_LOSS, savefun=getattr(serializers, f"save_{form}"))
    os.utime(tmp_path / "loss-2.0", (0, 0))
    assert run(tmp_path, 4, BY_LOSS, autoload=True) == [4]


def test_counts_with_separators(tmp_path):
    for iteration in 999, 1000:
        serializers.save_npz(path := tmp_path / f"s{iteration:,}", {"W": [[float(iteration)]]})
        os.utime(path, (0, 10**9 - iteration))
    assert run(tmp_path, 1, "s{.updater.iteration:,}", True, autoload=True) == [1001]


def test_a_fresh_run_keeps_its_own_and_what_lies_ahead(tmp_path):
    run(tmp_path, 12, n_retains=2)
    run(tmp_path, 5, n_retains=2)
    assert names(tmp_path) == {"s4", "s5", "s11", "s12"}


def test_files_of_unknown_order_are_kept_and_warned_of(tmp_path):
    for weight in 5.0, 7.0:
        serializers.save_npz(tmp_path / f"loss{weight}", {"W": [[weight]]})
    os.utime(tmp_path / "loss7.0", (0, 0))
    with pytest.warns(UserWarning, match=r"takes .*loss5.0, but cannot tell whether .*loss7.0"):
        assert run(tmp_path, 2, BY_LOSS, True, autoload=True, n_retains=1) == [6, 7]
    assert names(tmp_path) == {"loss5.0", "loss7.0", "loss-6.0"}


def test_a_format_of_the_users_own_is_pruned(tmp_path):
    def save(path, entries):
        with open(path, "wb") as file:
            pickle.dump(entries, file)

    run(tmp_path, 4, BY_LOSS, savefun=save, n_retains=2)
    assert names(tmp_path) == {"loss-2.0", "loss-3.0"}


def test_autoload_does_not_pass_over_a_file_that_it_cannot_open_for_now(tmp_path, monkeypatch):
    def too_many(*args, **kwargs):
        raise OSError(errno.EMFILE, "Too many open files")

    run(tmp_path, 3, BY_LOSS)
    monkeypatch.setattr(np.lib.format, "read_magic", too_many)
    with pytest.raises(OSError, match="Too many"):
        run(tmp_path, 5, BY_LOSS, autoload=True, n_retains=1)
    assert len(files(tmp_path)) == 3


def test_a_snapshot_on_error_displaces_none(tmp_path):
    trainer = counter(tmp_path, 8, values=[0] * 3)
    snapshot = E.snapshot(filename=NAMES[0], n_retains=1, snapshot_on_error=True)
    trainer.extend(snapshot, trigger=(2, "iteration"))
    with pytest.raises(IndexError):
        trainer.run()
    assert names(tmp_path) == {"s2", "s3"}


def test_a_leftover_does_not_stand_in_for_a_write_in_progress(tmp_path):
    def fail_late(path, entries):
        assert pruned.wait(60)
        raise OSError("No space left")

    run(tmp_path, 1)
    (tmp_path / "s2").write_bytes(b"PK")
    trainer, pruned = counter(tmp_path, 2), threading.Event()
    snapshot = E.snapshot(filename=NAMES[0], writer=W.ThreadWriter(fail_late), n_retains=1)
    trainer.extend(snapshot, trigger=(2, "iteration"))
    record(trainer, lambda _: pruned.set(), trigger=(2, "iteration"), priority=-200)
    with pytest.raises(OSError, match="No space"):
        trainer.run()
    assert names(tmp_path) == {"s1", "s2"}


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, a script needs a main guard")
@pytest.mark.parametrize("writer", ["ProcessWriter", "ProcessQueueWriter"])
def test_process_writers_suit_a_script_without_a_main_guard(tmp_path, writer):
    (tmp_path / "script.py").write_text(f"""
import multiprocessing as mp
mp.context._default_context._default_context = mp.get_context("forkserver")  # as in Python 3.14
import kusari, kusari.links as L
from kusari.training.extensions import snapshot_writers
print("started", flush=True)
writer = snapshot_writers.{writer}(lambda path, x: kusari.serializers.save_npz(path, x))
writer("model", ".", L.Linear(2, 2))
writer.finalize()
assert mp.get_start_method(allow_none=True) is None
doubled = kusari.datasets.TransformDataset([1, 2], lambda x: 2 * x)
with kusari.iterators.MultiprocessIterator(doubled, 2, shuffle=False, n_processes=1) as batches:
    print(next(batches))
""")
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert output == "started\n[2, 4]\n"
    assert np.load(tmp_path / "model")["W"].shape == (2, 2)
