"""The walk through a data set, and the iterator that loads each batch when asked."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from kusari.dataset.iterator import Iterator
from kusari.iterators._statemachine import IteratorState, iterator_statemachine
from kusari.iterators.order_samplers import ShuffleOrderSampler


class BatchIterator(Iterator):
    """Keeps the position, the order and their snapshot. Subclasses differ in `_load`."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        order_sampler: Any = None,
    ) -> None:
        if shuffle is not None and order_sampler is not None:
            raise ValueError(f"Pass either shuffle={shuffle} or an order_sampler, not both.")
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}.")
        if order_sampler is None and (shuffle is None or shuffle):
            order_sampler = ShuffleOrderSampler()
        self.dataset, self.batch_size, self.order_sampler = dataset, batch_size, order_sampler
        self._repeat, self._shuffle = repeat, shuffle
        self.reset()

    def reset(self) -> None:
        """Go back to the start of epoch 0, in a new order."""
        order = None
        if self.order_sampler is not None:
            order = self.order_sampler(np.arange(len(self.dataset)), 0)
        self._state = IteratorState(0, 0, False, None if order is None else np.asarray(order))
        self._previous_epoch_detail = -1.0

    def __next__(self) -> list[Any]:
        self._previous_epoch_detail = self.epoch_detail
        before = self._state
        self._state, indices = self._step(before)
        if indices is None:
            raise StopIteration
        try:
            return self._load(before, indices.tolist())
        except StopIteration as error:  # it would pass for the end of the epoch
            raise RuntimeError("The data set raised StopIteration.") from error

    def _step(self, state: IteratorState) -> tuple[IteratorState, Any]:
        return iterator_statemachine(
            state, self.batch_size, self.repeat, self.order_sampler, len(self.dataset)
        )

    def _load(self, state: IteratorState, indices: list[int]) -> list[Any]:
        """Return the examples of the batch that starts at `state`."""
        dataset = self.dataset
        return [dataset[i] for i in indices]

    @property
    def repeat(self) -> bool:
        """Whether the walk goes on after the first epoch."""
        return self._repeat

    @repeat.setter
    def repeat(self, repeat: bool) -> None:
        self._repeat = repeat

    @property
    def current_position(self) -> int:
        """How many examples of this epoch have been served."""
        return self._state.current_position

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        return self._state.epoch

    @property
    def is_new_epoch(self) -> bool:
        """Whether the last batch completed an epoch."""
        return self._state.is_new_epoch

    @property
    def epoch_detail(self) -> float:
        """`epoch`, with the fraction of the current one."""
        return self.epoch + self.current_position / (self._epoch_size or 1)

    @property
    def previous_epoch_detail(self) -> float | None:
        """`epoch_detail` before the last batch; None before the first."""
        return None if self._previous_epoch_detail < 0 else self._previous_epoch_detail

    @property
    def _epoch_size(self) -> int:
        order = self._state.order
        return len(self.dataset if order is None else order)

    def serialize(self, serializer: Any) -> None:
        position = int(serializer("current_position", self.current_position))
        epoch = int(serializer("epoch", self.epoch))
        is_new_epoch = bool(serializer("is_new_epoch", self.is_new_epoch))
        order = self._state.order
        if order is not None:
            try:
                order = serializer("order", order.copy())
            except KeyError as error:
                try:
                    order = serializer("_order", order.copy())  # Chainer's MultithreadIterator
                except KeyError:
                    raise error from None
        if epoch < 0 or not 0 <= position < max(self._epoch_size, 1):
            raise ValueError(
                f"The snapshot's iterator is at example {position} of epoch {epoch}, but an epoch "
                f"has {self._epoch_size} examples. Resume with the data set that it was saved with."
            )
        self._state = IteratorState(position, epoch, is_new_epoch, order)
        try:
            previous = serializer("previous_epoch_detail", self._previous_epoch_detail)
        except KeyError:  # Chainer 1 did not save it
            one_batch = self.batch_size / (self._epoch_size or 1)
            previous = max(self.epoch_detail - one_batch, 0) if self.epoch_detail else -1
        self._previous_epoch_detail = float(previous)
        if hasattr(self.order_sampler, "serialize"):
            with contextlib.suppress(KeyError):  # Chainer saved no sampler
                self.order_sampler.serialize(serializer["order_sampler"])


class SerialIterator(BatchIterator):
    """Yields lists of examples, loading each when it is asked for.

    Args:
        dataset: Anything with `len` and integer indexing.
        batch_size: Examples in a batch.
        repeat: Go on for ever, filling an epoch's last batch from the next epoch. If False,
            stop after one epoch, whose last batch may be short.
        shuffle: Whether each epoch has a random order. That is the default.
        order_sampler: Instead of `shuffle`, a callable ``(order, position)`` that returns the
            next epoch's indices. Snapshots hold its state if it has a `serialize` method.

    >>> list(SerialIterator("abcde", 2, repeat=False, shuffle=False))
    [['a', 'b'], ['c', 'd'], ['e']]
    """
