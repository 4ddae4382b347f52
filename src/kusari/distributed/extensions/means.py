"""Averages of reported values and of running statistics over the ranks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kusari.backend import copyto, is_array
from kusari.backend.arrays import unwrap
from kusari.backend.devices import CPU
from kusari.distributed.communicators import Communicator
from kusari.distributed.shared_docs import RANKS
from kusari.links.link import Link
from kusari.training import PRIORITY_EDITOR, PRIORITY_WRITER, Extension, Trainer, get_trigger
from kusari.training.storing import serialize_json, serialize_part
from kusari.training.triggers import EarlyStoppingTrigger
from kusari.utils.docstrings import shares


def _hosted(value: Any) -> Any:
    value = unwrap(value)
    return CPU.send(value) if is_array(value) else value


def mean_over_ranks(
    comm: Communicator, label: str, values: Mapping[str, Any], weight: float = 1
) -> dict[str, Any]:
    """Average each value, in float64, over the ranks that have its key."""
    mine = {key: np.asarray(_hosted(value), np.float64) for key, value in values.items()}
    shares = comm._channel.allgather(label, (mine, weight))
    means = {}
    for key in sorted({key for theirs, _ in shares for key in theirs}):
        found, weights = zip(
            *((theirs[key], w) for theirs, w in shares if key in theirs), strict=True
        )
        means[key] = np.average(found, 0, weights)
    return means


@shares(RANKS)
class AllreducePersistent(Extension):
    """Averages the model's persistent float arrays, such as batch norm's, before evaluation.

    Args:
        model: This rank's copy.
    """

    trigger = (1, "epoch")
    priority = PRIORITY_WRITER + 1

    def __init__(self, model: Link, comm: Communicator) -> None:
        self.model, self.comm = model, comm

    def __call__(self, trainer: Trainer | None = None) -> None:
        values = (getattr(k, name) for k in self.model.links() for name in sorted(k._persistent))
        arrays = [value for value in values if is_array(value) and value.dtype.kind == "f"]
        flat = np.concatenate([np.zeros(0), *(CPU.send(array).ravel() for array in arrays)])
        means = self.comm.allreduce(flat) / self.comm.size
        for array in arrays:
            copyto(array, means[: array.size].reshape(array.shape).astype(array.dtype))
            means = means[array.size :]


@shares(RANKS)
class ObservationAggregator(Extension):
    """Reports the mean over the ranks of a value that each of them reports.

    Args:
        original_key: The key of that value.
        aggregated_key: Where the mean goes; by default it replaces `original_key`.
        comm_trigger: When to communicate. The mean covers the iterations since the last time.
        aggregator: Takes all those values as a list, in place of the mean.
    """

    priority = PRIORITY_EDITOR

    def __init__(
        self,
        comm: Communicator,
        original_key: str,
        aggregated_key: str | None = None,
        *,
        comm_trigger: Any = (1, "iteration"),
        aggregator: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        self.comm, self.original_key, self.aggregator = comm, original_key, aggregator
        self.aggregated_key = original_key if aggregated_key is None else aggregated_key
        self.comm_trigger = get_trigger(comm_trigger)
        self._history: list[Any] = []

    def __call__(self, trainer: Trainer) -> None:
        if self.original_key in trainer.observation:
            self._history.append(_hosted(trainer.observation[self.original_key]))
        if not self.comm_trigger(trainer):
            return
        values, self._history = self.comm.allreduce_obj(self._history), []
        if values:
            aggregate = self.aggregator or (lambda values: np.mean(values, 0, np.float64))
            trainer.observation[self.aggregated_key] = aggregate(values)

    def serialize(self, serializer: Any) -> None:
        serialize_part(serializer, "comm_trigger", self.comm_trigger)
        self._history = serialize_json(serializer, "history", self._history)


@shares(RANKS)
class MultiNodeEarlyStoppingTrigger(EarlyStoppingTrigger):
    """An `EarlyStoppingTrigger` that watches the mean over the ranks, so all stop together.

    The mean is added to the observation as ``monitor + suffix``.

    Args:
        monitor: The key of the value.
        suffix: Added to that key for the mean.
        **options: The other arguments of `EarlyStoppingTrigger`.
    """

    def __init__(
        self,
        comm: Communicator,
        *,
        monitor: str = "main/loss",
        suffix: str = "_aggregated",
        **options: Any,
    ) -> None:
        super().__init__(monitor=monitor + suffix, **options)
        self._aggregate = ObservationAggregator(
            comm, monitor, self.monitor, comm_trigger=lambda trainer: True
        )

    def __call__(self, trainer: Trainer) -> bool:
        self._aggregate(trainer)
        return super().__call__(trainer)
