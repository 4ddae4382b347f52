"""One snapshot for each set of ranks that hold the same model."""

from __future__ import annotations

from collections.abc import Iterable
from types import TracebackType
from typing import Any

from kusari.distributed.communicators import Communicator
from kusari.distributed.shared_docs import RANKS
from kusari.serializers import NpzDeserializer
from kusari.serializers.entries import entries_of
from kusari.training import Extension, Trainer
from kusari.utils.docstrings import shares


class _MultiNodeSnapshot(Extension):
    def __init__(self, replicas: Communicator, snapshot: Any) -> None:
        self._replicas, self.snapshot = replicas, snapshot
        self.is_master = replicas.rank == 0
        self.trigger, self.priority = snapshot.trigger, snapshot.priority

    def initialize(self, trainer: Trainer) -> None:
        snapshot, entries = self.snapshot, None
        target = snapshot._target_in(trainer)
        if self.is_master:
            snapshot.initialize(trainer)
            if snapshot._loaded:
                entries = entries_of(target)
        entries = self._replicas.bcast_obj(entries)
        if entries is not None and not self.is_master:
            NpzDeserializer(entries, strict=False).load(target)

    def __call__(self, trainer: Trainer) -> None:
        if self.is_master:
            self.snapshot(trainer)

    def on_error(self, trainer: Trainer, exc: Exception, tb: TracebackType | None) -> None:
        if self.is_master:
            self.snapshot.on_error(trainer, exc, tb)

    def finalize(self) -> None:
        self.snapshot.finalize()


@shares(RANKS)
def multi_node_snapshot(
    comm: Communicator, snapshot: Any, replica_sets: Iterable[Any]
) -> Extension:
    """Have only the lowest rank of each set run `snapshot`, and pass on what it autoloads.

    Args:
        snapshot: The result of ``extensions.snapshot``. Give each set a file name of its own.
        replica_sets: Each entry is a rank or several. The ranks not named form one more set.

    Returns:
        The extension, for `Trainer.extend`.
    """
    if snapshot.on_signal is not None:
        raise ValueError(
            "Ranks may get a signal in different iterations, so snapshot_on_signal cannot work "
            "for them. Use create_multi_node_checkpointer."
        )
    colors: dict[int, int] = {}
    for color, ranks in enumerate(replica_sets, 1):
        for rank in ranks if isinstance(ranks, Iterable) else [ranks]:
            if colors.setdefault(comm._member(rank, "A replica"), color) != color:
                raise ValueError(f"Rank {rank} is in two replica sets.")
    return _MultiNodeSnapshot(comm.split(colors.get(comm.rank, 0), comm.rank), snapshot)
