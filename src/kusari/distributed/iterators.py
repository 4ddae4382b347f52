"""Iterators that give all ranks the same batches, for a model that is split between them."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from kusari.dataset import Iterator
from kusari.distributed.communicators import Communicator
from kusari.iterators import ShuffleOrderSampler
from kusari.serializers import Deserializer

__all__ = ["create_multi_node_iterator", "create_synchronized_iterator"]

_AT_START: dict[str, Any] = {
    "current_position": 0,
    "epoch": 0,
    "epoch_detail": 0.0,
    "is_new_epoch": False,
    "previous_epoch_detail": None,
}


class _MultiNodeIterator(Iterator):
    """The master reads `actual_iterator`. The others keep a copy of its position."""

    actual_iterator: Any = None
    _mirror: dict[str, Any] = {}

    def __init__(self, actual_iterator: Any, communicator: Communicator, rank_master: int) -> None:
        self.actual_iterator, self.communicator = actual_iterator, communicator
        self.rank_master = communicator._member(rank_master, "rank_master")
        self._share(None)

    @property
    def _is_master(self) -> bool:
        return self.communicator.rank == self.rank_master

    def __getattr__(self, name: str) -> Any:
        if name in self._mirror and not self._is_master:
            return self._mirror[name]
        return getattr(self.actual_iterator, name)

    def _share(self, batch: Any) -> Any:
        source, names = self.actual_iterator, (*_AT_START, "batch_size", "repeat")
        state = {name: getattr(source, name) for name in names if hasattr(source, name)}
        label, channel = "the multi-node iterator", self.communicator._channel
        batch, self._mirror = channel.bcast(label, (batch, state), self.rank_master)
        return batch

    def __next__(self) -> Any:
        batch = self._share(next(self.actual_iterator, None) if self._is_master else None)
        if batch is None:
            raise StopIteration
        return batch

    def reset(self) -> None:
        if self._is_master:
            self.actual_iterator.reset()
        self._mirror = self._mirror | _AT_START

    def finalize(self) -> None:
        if hasattr(self.actual_iterator, "finalize"):
            self.actual_iterator.finalize()

    def serialize(self, serializer: Any) -> None:
        """Needs no other rank. The master's snapshot serves for all."""
        if self._is_master:
            self.actual_iterator.serialize(serializer)
            serializer.optional("epoch_detail", float(getattr(self, "epoch_detail", 0)))
            return
        state = _AT_START | self._mirror
        if state["previous_epoch_detail"] is None:
            state["previous_epoch_detail"] = -1.0
        for name in _AT_START:
            state[name] = serializer.optional(name, state[name])
        if isinstance(serializer, Deserializer):
            state["epoch_detail"] = max(state["epoch_detail"], state["epoch"])
            if state["previous_epoch_detail"] < 0:
                state["previous_epoch_detail"] = None
            self._mirror = state


def create_multi_node_iterator(
    actual_iterator: Any, communicator: Communicator, rank_master: int = 0
) -> Any:
    """Return an iterator that sends each batch of `rank_master` to all ranks.

    The other ranks' `actual_iterator` is never read, and may be None.
    """
    return _MultiNodeIterator(actual_iterator, communicator, rank_master)


def create_synchronized_iterator(actual_iterator: Any, communicator: Communicator) -> Any:
    """Make the iterator shuffle alike on all ranks, which each hold data of the same length."""
    if not hasattr(actual_iterator, "order_sampler"):
        raise ValueError(f"A {type(actual_iterator).__name__} has no order_sampler to synchronize.")
    seed = None if communicator.rank else np.random.randint(2**32 - 1, dtype=np.int64)
    sampler, channel = actual_iterator.order_sampler, communicator._channel
    mine = seed, len(actual_iterator.dataset), sampler is not None
    seeds, lengths, shuffled = zip(*channel.allgather("a synchronized iterator", mine), strict=True)
    if len(set(lengths)) > 1:
        raise ValueError(f"The ranks' data sets must be equally long, but have {list(lengths)}.")
    if sampler is not None and type(sampler) is not ShuffleOrderSampler:
        warnings.warn(f"A plain shuffle replaces the {type(sampler).__name__}.", stacklevel=2)
    if any(shuffled):
        actual_iterator.order_sampler = ShuffleOrderSampler(np.random.RandomState(seeds[0]))
    actual_iterator.reset()
    return actual_iterator
