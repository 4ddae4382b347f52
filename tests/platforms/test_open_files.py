"""Windows refuses to replace or delete an open file. Other systems imitate that here."""

import contextlib
import json
import os
import shutil
import sys
import threading

import numpy as np
import pytest

from kusari import serializers
from kusari.training import extensions as E
from kusari.training.extensions import json_list
from kusari.utils import files
from tests.training.toy import counter, record


def refuse(*_):
    raise PermissionError(13, "Access is denied")


@pytest.fixture
def held_open(monkeypatch):
    held = set()
    monkeypatch.setattr(files, "_PATIENCE", 0.2)
    if sys.platform != "win32":
        monkeypatch.setattr(files, "OPEN_FILES_ARE_LOCKED", True)
        for name in "replace", "remove":

            def guarded(*paths, real=getattr(os, name)):  # noqa: B008
                return refuse() if os.path.realpath(paths[-1]) in held else real(*paths)

            monkeypatch.setattr(os, name, guarded)

    @contextlib.contextmanager
    def hold(path):
        held.add(os.path.realpath(path))
        with open(path, "rb"):
            yield
        held.clear()

    return hold


def test_weights_are_not_lost_and_the_old_file_stays_whole(tmp_path, held_open):
    path = tmp_path / "model.npz"
    serializers.save_npz(path, {"w": np.zeros(2)})
    with held_open(path), pytest.raises(PermissionError, match="has it open") as caught:
        serializers.save_npz(path, {"w": np.ones(2)})
    (rescued,) = set(tmp_path.iterdir()) - {path}
    assert rescued.name in str(caught.value)
    with np.load(path) as old, np.load(rescued) as new:
        assert (old["w"].tolist(), new["w"].tolist()) == ([0, 0], [1, 1])


def test_a_brief_reader_is_waited_for(tmp_path, held_open, monkeypatch):
    monkeypatch.setattr(files, "_PATIENCE", 60)
    path = tmp_path / "model.npz"
    path.touch()
    reader = contextlib.ExitStack()
    reader.enter_context(held_open(path))
    threading.Timer(0.1, reader.close).start()
    serializers.save_npz(path, {"w": np.ones(2)})
    with np.load(path) as new:
        assert new["w"].tolist() == [1, 1] and os.listdir(tmp_path) == ["model.npz"]


def test_a_log_grows_while_someone_reads_it(tmp_path, held_open):
    path, trainer = tmp_path / "log", counter(tmp_path, 200)
    path.touch()
    trainer.extend(log := E.LogReport(trigger=(1, "iteration")))
    same = record(trainer, lambda _: json.loads(path.read_text()) == log.log)
    with held_open(path):
        trainer.run()
    assert all(same) and path.stat().st_size > json_list._SHORT
    assert os.listdir(tmp_path) == ["log"]


@pytest.mark.parametrize("ending", ["write", "close"])
def test_a_locked_log_catches_up(tmp_path, held_open, monkeypatch, ending):
    path, file = tmp_path / "log", json_list.JsonListFile()
    entries = [{"i": i, "text": "x" * 1000} for i in range(20)]
    file.write(str(path), entries)
    with held_open(path), monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", refuse)
        patch.setattr(json_list, "_extend", lambda *_: False)
        entries.append({"i": "missed"})
        with pytest.warns(UserWarning, match="locked"):
            file.write(str(path), entries)
    assert json.loads(path.read_text()) == entries[:-1]
    entries.append({"i": "last"})
    file.write(str(path), entries) if ending == "write" else file.close(entries)
    assert json.loads(path.read_text()) == entries


def test_an_open_snapshot_is_removed_later(tmp_path, held_open):
    trainer = counter(tmp_path, 5)
    trainer.extend(
        E.snapshot(filename="s{.updater.iteration}", n_retains=1), trigger=(1, "iteration")
    )
    with contextlib.ExitStack() as reader:
        record(
            trainer,
            lambda _: reader.enter_context(held_open(tmp_path / "s1")),
            trigger=lambda t: t.updater.iteration == 2,
        )
        seen = record(trainer, lambda _: sorted(os.listdir(tmp_path)))
        record(trainer, lambda _: reader.close(), trigger=(4, "iteration"))
        trainer.run()
    assert seen[3] == ["s1", "s3"] and os.listdir(tmp_path) == ["s5"]
