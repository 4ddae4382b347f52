"""The extension that saves the Trainer or a model, and finds such files again."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari.training.extension import Extension
from kusari.training.extensions import snapshot_files
from kusari.training.extensions.snapshot_files import Series
from kusari.training.extensions.snapshot_writers import SimpleWriter, frozen
from kusari.utils.docstrings import shares
from kusari.utils.files import remove_if_possible

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer

_DEFAULT_NAME = "snapshot_iter_{.updater.iteration}"


def _find_snapshot_files(fmt: str, path: str) -> list[str]:
    """Return the files in `path` that the format `fmt` may have named, earliest first."""
    return [os.path.relpath(file.path, path) for file in Series(fmt, path).files()]


def _find_latest_snapshot(fmt: str, path: str) -> str | None:
    return next(reversed(_find_snapshot_files(fmt, path)), None)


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
        self._writes = snapshot_files.Writes()
        self._loaded = False

    def _target_in(self, trainer: Trainer) -> Any:
        return trainer if self._target is None else self._target

    def initialize(self, trainer: Trainer) -> None:
        if not self.autoload or not (files := Series(self.filename, trainer.out).files()):
            return
        latest = files[-1]
        if rivals := [file.path for file in files if file.may_follow(latest)]:
            warnings.warn(
                f"autoload takes {latest.path}, but cannot tell whether {rivals[-1]} is from later "
                "in training: an iteration is neither in its name nor readable in it. Move away "
                "what is not wanted, or put {.updater.iteration} into the filename.",
                stacklevel=3,
            )
        snapshot_files.load(latest.path, self._target_in(trainer))
        self._loaded = True

    def __call__(self, trainer: Trainer) -> None:
        if self.condition():
            self._save(trainer)

    def on_error(self, trainer: Trainer, exc: Exception, tb: TracebackType | None) -> None:
        if self._snapshot_on_error:
            self._write(trainer, self._name(trainer))  # maybe half a step: it displaces no other

    def _name(self, trainer: Trainer) -> Any:
        return self.filename(trainer) if callable(self.filename) else self.filename.format(trainer)

    def _write(self, trainer: Trainer, name: Any) -> None:
        target = self._target_in(trainer)
        entries = frozen(target)
        if (
            (self.autoload or self.n_retains > 0)
            and hasattr(target, "serialize")
            and Series(self.filename, trainer.out).needs_iteration_in(entries)
        ):
            entries[snapshot_files.ITERATION_ENTRY] = np.asarray(trainer.updater.iteration)
        self.writer(name, trainer.out, entries)

    def _save(self, trainer: Trainer) -> None:
        name = self._name(trainer)
        if self.n_retains > 0:
            self._out = trainer.out
            self._writes.announce(os.path.join(trainer.out, name), trainer.updater.iteration)
        self._write(trainer, name)
        self._remove_old_files()

    def _remove_old_files(self) -> None:
        # Only whole files count, so one that is still being written displaces none.
        if self._out is not None:
            series = Series(self.filename, self._out)
            for path in series.superseded(self._writes.finished(), self.n_retains):
                if remove_if_possible(path):
                    self._writes.forget(path)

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
        n_retains: If positive, keep that many files of this `filename`, and delete those from
            earlier in training.
        autoload: When training starts, load the file from latest in training, if there is one.
        num_retain: Another name for `n_retains`.
        snapshot_on_signal: On SIGTERM or Ctrl-C, finish the iteration, save, and only then exit.

    Returns:
        The extension, for `Trainer.extend`.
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


@shares(snapshot)
def snapshot_object(
    target: Any, filename: Any, savefun: Callable[..., Any] | None = None, **options: Any
) -> Extension:
    """Make an extension that saves one object, such as a model, by default once an epoch.

    Args:
        target: Anything with a ``serialize`` method.
        **options: The other arguments of `snapshot`.
    """
    return snapshot(savefun, filename, target=target, **options)
