"""The extension that saves the Trainer or a model, and finds such files again."""

from __future__ import annotations

import contextlib
import os
import re
import string
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from kusari import serializers
from kusari.training.extension import Extension
from kusari.training.extensions.snapshot_writers import SimpleWriter, frozen

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer

_DEFAULT_NAME = "snapshot_iter_{.updater.iteration}"


def _find_snapshot_files(fmt: str, path: str) -> list[str]:
    """Return the files in `path` that the format `fmt` may have named, oldest first."""
    pattern = ""
    for text, field, _, _ in string.Formatter().parse(fmt):
        pattern += re.escape(text)
        if field is not None:
            is_count = field.endswith(("iteration", "epoch"))
            pattern += r" *\d+ *" if is_count else r"[^/]+"
    names = [""]
    for part in pattern.replace("[^/]", "\0").split("/"):
        matches = re.compile(part.replace("\0", ".")).fullmatch
        folders, names = names, []
        for folder in folders:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                found = [name for name in os.listdir(os.path.join(path, folder)) if matches(name)]
                names += [os.path.join(folder, n) for n in found if not n.startswith(".tmp-")]

    def age(name: str) -> tuple[int, list[int]]:
        # The numbers settle it where the clock is coarse.
        numbers = [int(digits) for digits in re.findall(r"\d+", name)]
        return os.stat(os.path.join(path, name)).st_mtime_ns, numbers

    return sorted((name for name in names if os.path.isfile(os.path.join(path, name))), key=age)


def _find_latest_snapshot(fmt: str, path: str) -> str | None:
    return next(reversed(_find_snapshot_files(fmt, path)), None)


def _load(path: str, target: Any) -> None:
    with open(path, "rb") as file:
        start = file.read(9)
    if start.startswith(b"\x89HDF"):
        serializers.load_hdf5(path, target)
    elif not start.startswith(b"PK\x03\x04") and start.endswith(b"{"):
        serializers.load_safetensors(path, target)
    else:
        serializers.load_npz(path, target)


class _Snapshot(Extension):
    """See `snapshot`. The name of this class is part of the keys in snapshots."""

    trigger = (1, "epoch")
    priority = -100

    def __init__(
        self,
        target: Any = None,
        condition: Callable[[], bool] | None = None,
        writer: Any = None,
        filename: Any = _DEFAULT_NAME,
        snapshot_on_error: bool = False,
        n_retains: int = -1,
        autoload: bool = False,
        snapshot_on_signal: bool = False,
    ) -> None:
        if callable(filename) and (autoload or n_retains > 0):
            raise TypeError(
                "autoload and n_retains find files by their names, so filename must be a format "
                f"such as {_DEFAULT_NAME!r}, not a function."
            )
        self._target, self.condition = target, condition or (lambda: True)
        self.writer = SimpleWriter() if writer is None else writer
        self.filename = filename if callable(filename) else os.fspath(filename)
        self._snapshot_on_error, self.n_retains = snapshot_on_error, n_retains
        self.autoload = autoload
        self.on_signal = self._save if snapshot_on_signal else None
        self._out: str | None = None

    def _files(self, out: str) -> list[str]:
        # The folders before the first field may lie anywhere.
        folder = os.path.dirname(self.filename.partition("{")[0])
        path, fmt = os.path.join(out, folder), self.filename[len(folder) :].lstrip("/")
        return [os.path.join(path, name) for name in _find_snapshot_files(fmt, path)]

    def _target_in(self, trainer: Trainer) -> Any:
        return trainer if self._target is None else self._target

    def initialize(self, trainer: Trainer) -> None:
        if self.autoload and (files := self._files(trainer.out)):
            _load(files[-1], self._target_in(trainer))

    def __call__(self, trainer: Trainer) -> None:
        if self.condition():
            self._save(trainer)

    def on_error(self, trainer: Trainer, exc: Exception, tb: TracebackType | None) -> None:
        if self._snapshot_on_error:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        name = self.filename(trainer) if callable(self.filename) else self.filename.format(trainer)
        self.writer(name, trainer.out, frozen(self._target_in(trainer)))
        self._out = trainer.out
        self._remove_old_files()

    def _remove_old_files(self) -> None:
        # Only whole files count, so one that is still being written displaces none.
        if self.n_retains > 0 and self._out is not None:
            for path in self._files(self._out)[: -self.n_retains]:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(path)

    def finalize(self) -> None:
        if hasattr(self.writer, "finalize"):
            self.writer.finalize()
        self._remove_old_files()


def snapshot(
    savefun: Callable[..., Any] | None = None,
    filename: Any = _DEFAULT_NAME,
    *,
    target: Any = None,
    condition: Callable[[], bool] | None = None,
    writer: Any = None,
    snapshot_on_error: bool = False,
    n_retains: int = -1,
    autoload: bool = False,
    num_retain: int | None = None,
    snapshot_on_signal: bool = False,
) -> Extension:
    """Return an extension that saves the Trainer, by default once an epoch and after all others.

    Args:
        savefun: Called with a path and a dict of arrays; `save_npz` by default.
        filename: A format that is given the Trainer, or a function of the Trainer.
        target: What to save in place of the Trainer.
        condition: Called without arguments when the trigger fires; false skips the snapshot.
        writer: One of `snapshot_writers`, in place of `savefun`.
        snapshot_on_error: Also save if the loop raises an error.
        n_retains: If positive, delete all but that many of the newest files of this `filename`.
        autoload: Load the newest such file, if there is one, when training starts.
        num_retain: Another name for `n_retains`.
        snapshot_on_signal: On SIGTERM or Ctrl-C, finish the iteration, save, and only then exit.
    """
    if savefun is not None:
        if writer is not None:
            raise TypeError("Pass savefun or writer, not both. A writer takes its own savefun.")
        writer = SimpleWriter(savefun)
    if num_retain is not None:
        if n_retains != -1:
            raise TypeError("num_retain is another name for n_retains. Pass only n_retains.")
        n_retains = num_retain
    return _Snapshot(
        target,
        condition,
        writer,
        filename,
        snapshot_on_error,
        n_retains,
        autoload,
        snapshot_on_signal,
    )


def snapshot_object(
    target: Any, filename: Any, savefun: Callable[..., Any] | None = None, **options: Any
) -> Extension:
    """Return an extension that saves `target`, such as a model. It takes `snapshot`'s options."""
    return snapshot(savefun, filename, target=target, **options)
