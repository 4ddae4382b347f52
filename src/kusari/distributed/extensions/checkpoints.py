"""Saves each rank's state, and resumes from the newest step that all of them finished."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from kusari import serializers
from kusari.distributed.communicators import Communicator
from kusari.distributed.shared_docs import RANKS
from kusari.distributed.waits import CommunicationError
from kusari.serializers.entries import entries_of
from kusari.training import Extension, Trainer
from kusari.utils.docstrings import shares
from kusari.utils.files import DamagedFileError, remove_if_possible

_RANKS_ENTRY, _RUN_ENTRY = "checkpointer/ranks", "checkpointer/run"


class _Origin:
    """The size of the job that wrote a file, and a number for its run; 0 if the file lacks them."""

    ranks = run = 0

    def serialize(self, serializer: Any) -> None:
        self.ranks = serializer.optional(_RANKS_ENTRY, 0)
        self.run = serializer.optional(_RUN_ENTRY, 0)


class _MultiNodeCheckpointer(Extension):
    """Files are named ``name.rank.iteration``. Each rank reads and writes only its own."""

    _transient = ("_trainer",)

    def __init__(
        self, name: str, comm: Communicator, cp_interval: int, gc_interval: int, path: Any
    ) -> None:
        if not name or cp_interval < 1 or gc_interval < 1:
            raise ValueError(
                f"A checkpointer needs a name, and intervals of at least 1, but got {name!r}, "
                f"cp_interval={cp_interval} and gc_interval={gc_interval}."
            )
        # Not `name`, which the Trainer may change.
        self.name = self._stem = name
        self.comm, self.cp_interval, self.gc_interval = comm, cp_interval, gc_interval
        self.path = path
        self._trainer: Trainer | None = None
        self._saved: list[int] = []  # by this run, or by the one that it continues
        self._ahead: list[int] = []  # of an earlier run, which this one has yet to pass
        self._run = 0
        self._seconds: list[float] = []

    def _file(self, iteration: int) -> str:
        return os.path.join(self.path, f"{self._stem}.{self.comm.rank}.{iteration}")

    def _on_disk(self) -> set[int]:
        folder, prefix = os.path.split(self._file(0)[:-1])
        names = os.listdir(folder) if os.path.isdir(folder) else []
        found = (re.fullmatch(rf"{re.escape(prefix)}([0-9]+)", name) for name in names)
        return {int(match[1]) for match in found if match}

    def _remove(self, iterations: Any) -> None:
        for iteration in iterations:
            remove_if_possible(self._file(iteration))

    def _settle_path(self, target: Any, path: Any = None) -> None:
        self.path = self.path or path or getattr(target, "out", None)
        if self.path is None:
            raise ValueError("The checkpointer has no folder. Give it a path.")

    def initialize(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def __call__(self, trainer: Trainer) -> None:
        self.save(trainer, trainer.updater.iteration)

    def save(self, target: Any, iteration: int) -> None:
        """Write `target` on every rank, and return once all have."""
        self._settle_path(target)
        if not self._run:  # so that a step that one run left unfinished never pairs with another's
            self._run = self.comm.bcast_obj(1 + int.from_bytes(os.urandom(7)))
        start, file = time.perf_counter(), self._file(iteration)
        os.makedirs(os.path.dirname(file), exist_ok=True)
        origin = {_RANKS_ENTRY: self.comm.size, _RUN_ENTRY: self._run}
        serializers.save_npz(file, entries_of(target) | origin, False)
        self._seconds.append(time.perf_counter() - start)
        self._saved = [*(i for i in self._saved if i != iteration), iteration]
        self.comm._channel.pool(f"the checkpoint of iteration {iteration}")
        self._remove(i for i in self._ahead if i < iteration)
        self._ahead = [i for i in self._ahead if i > iteration]
        if len(self._saved) > self.cp_interval + self.gc_interval:
            self._remove(self._saved[: -self.cp_interval])
            self._saved = self._saved[-self.cp_interval :]

    def _on_all_ranks(self, step: Callable[[], Any]) -> tuple[Any, ...]:
        """Return what `step` gives on each rank. If it fails on one, it raises on all."""
        gather = functools.partial(self.comm._channel.allgather, "maybe_load")
        try:
            result = step()
        except Exception as error:
            gather((None, f"rank {self.comm.rank} ({type(error).__name__}: {error})"))
            raise
        results, failures = zip(*gather((result, None)), strict=True)
        if failure := next(filter(None, failures), None):
            raise CommunicationError(f"Reading a checkpoint failed on {failure}. All are kept.")
        return results

    def _read(self, iteration: int, target: Any) -> bool:
        """Load this rank's file, and tell whether it is whole."""
        try:
            serializers.load_npz(self._file(iteration), target)
        except DamagedFileError as error:
            warnings.warn(f"{error} The checkpoint before it is tried.", stacklevel=1)
            return False
        return True

    def _run_of(self, iteration: int) -> int | None:
        origin = _Origin()
        return origin.run if self._read(iteration, origin) else None

    def _survey(self) -> tuple[set[int], int]:
        """Return this rank's iterations, and the size of the job that wrote the last, or 0."""
        mine, origin = self._on_disk(), _Origin()
        if mine:
            with contextlib.suppress(DamagedFileError):
                serializers.load_npz(self._file(max(mine)), origin)
        return mine, origin.ranks

    def maybe_load(self, trainer: Any, optimizer: Any = None, path: Any = None) -> int | None:
        """Load the newest checkpoint that every rank has, and return its iteration, or None.

        Args:
            trainer: What was saved; a Trainer must have its extensions by now.
            optimizer: A multi-node optimizer that is not part of `trainer`, to go on at once.
            path: The folder, if the checkpointer was given none; by default the Trainer's.
        """
        self._settle_path(trainer, path)
        stored, sizes = zip(*self._on_all_ranks(self._survey), strict=True)
        if other := next((size for size in sizes if size and size != self.comm.size), None):
            raise ValueError(
                f"The checkpoints {self._stem!r} in {self.path} are of {other} ranks, but this job "
                f"has {self.comm.size}. Start it with {other}, or use another name."
            )
        mine, damaged = stored[self.comm.rank], False
        for iteration in sorted(set.intersection(*stored), reverse=True):
            runs = set(self._on_all_ranks(functools.partial(self._run_of, iteration)))
            if None not in runs and len(runs) > 1:
                continue
            load = functools.partial(self._read, iteration, trainer)
            if None in runs or not all(self._on_all_ranks(load)):
                damaged = True
                continue
            self._saved = sorted(i for i in mine if i <= iteration)
            self._ahead = sorted(i for i in mine if i > iteration)
            if optimizer is not None and not isinstance(trainer, Trainer):
                optimizer._resumed = True
            return int(iteration)
        if damaged or max(map(len, stored)) > 1:  # more than a first attempt that was cut short
            raise DamagedFileError(
                f"No checkpoint {self._stem!r} in {self.path} is whole on every rank; by rank, "
                f"there are {[sorted(each) for each in stored]}. Remove them to start afresh."
            )
        self._ahead = sorted(mine)
        return None

    def finalize(self) -> None:
        """Delete the checkpoints if all ranks have finished; after a failure, keep them."""
        if sys.exception() is None and (self._trainer is None or self._trainer._reached_end):
            self.comm._channel.pool("the checkpointer's finalize")
            self._remove(self._saved + self._ahead)
            self._saved, self._ahead = [], []

    def get_stats(self) -> str:
        """Say how long this rank's saving took."""
        times = self._seconds or [0.0]
        return (
            f"Snapshot duration stats (sec): avg={statistics.mean(times):f}, "
            f"min={min(times):f}, max={max(times):f}"
        )


@shares(RANKS)
def create_multi_node_checkpointer(
    name: str, comm: Communicator, cp_interval: int = 5, gc_interval: int = 5, path: Any = None
) -> _MultiNodeCheckpointer:
    """Return an extension that lets a job that was killed go on where it stood.

    Add it to the Trainer on every rank, and call its `maybe_load` before ``run``. The files are
    deleted when training ends well.

    Args:
        name: Identifies the job, and must be the same after a restart.
        cp_interval: How many of the newest checkpoints a clean-up keeps.
        gc_interval: How many more may pile up before the next one.
        path: The folder, which need not be shared between hosts; by default the Trainer's.

    Returns:
        The extension, for `Trainer.extend`.
    """
    return _MultiNodeCheckpointer(name, comm, cp_interval, gc_interval, path)
