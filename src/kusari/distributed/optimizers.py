"""Makes an optimizer step along the mean of all ranks' gradients."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, Self

from kusari.autograd import Variable
from kusari.distributed import gradients, replicas
from kusari.distributed.communicators import Communicator
from kusari.distributed.shared_docs import RANKS
from kusari.links.link import Link
from kusari.serializers import Deserializer, NpzDeserializer
from kusari.serializers.entries import entries_of
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["create_multi_node_optimizer"]


class _Restored:
    """An averaging that was under way when a snapshot was taken."""

    def __init__(self, means: dict[str, Array], loss_scale: float | None) -> None:
        self._means, self.loss_scale = means, loss_scale

    def result(self) -> dict[str, Array]:
        return self._means

    def deliver(self, model: Link) -> None:
        gradients.store(model, self._means, self.loss_scale)


class _MultiNodeOptimizer:
    """Stands for `actual_optimizer`, to which it passes every attribute but its own."""

    actual_optimizer: Any = None
    communicator: Any = None
    zero_fill = True
    _double_buffering = False
    _shared_outline: Any = None  # of the model, when its weights were last broadcast
    _resumed = False
    _pending: Any = None

    def __init__(
        self, actual_optimizer: Any, communicator: Communicator, double: bool, zero_fill: bool
    ) -> None:
        self.actual_optimizer, self.communicator = actual_optimizer, communicator
        self._double_buffering, self.zero_fill = double, zero_fill
        if actual_optimizer.target is not None:
            self._compare_models()

    def _compare_models(self) -> None:
        channel, model = self.communicator._channel, self.actual_optimizer.target
        replicas.check_same(channel, "the optimizer's setup", model, allow_lazy=True)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.actual_optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self.actual_optimizer, name, value)

    def setup(self, link: Link) -> Self:
        """Set up the optimizer on every rank. Models that differ raise ValueError."""
        self.actual_optimizer.setup(link)
        self._shared_outline, self._resumed, self._pending = None, False, None
        self._compare_models()
        return self

    def update(
        self, lossfun: Callable[..., Variable] | None = None, *args: Any, **kwds: Any
    ) -> None:
        """Step along the mean gradient. The first call only gives all ranks rank 0's weights."""
        actual, comm = self.actual_optimizer, self.communicator
        actual._check_set_up()
        model = actual.target
        if lossfun is not None:
            loss = lossfun(*args, **kwds)
            model.cleargrads() if getattr(actual, "_use_cleargrads", True) else model.zerograds()
            loss.backward(loss_scale=actual._loss_scale)
            del loss
        if not self._are_in_step(model):
            return
        if self._double_buffering:
            if (previous := self._pending) is not None:
                previous.result()
            self._pending = gradients.Averaging(comm, model, self.zero_fill, background=True)
            if previous is None:
                return
            model.cleargrads()
            previous.deliver(model)
        else:
            comm.multi_node_mean_grad(model, self.zero_fill)
        actual.update(None)

    def _are_in_step(self, model: Link) -> bool:
        """Share rank 0's state if need be, and tell whether the gradients can still be used."""
        channel, label = self.communicator._channel, "the optimizer's update"
        is_new = replicas.outline(model) != self._shared_outline
        new, resumed = channel.pool(label, [is_new, self._resumed])
        if not (new or resumed):
            return True
        # Lazy layers get their shapes, and random values, in the first forward pass.
        self.communicator.broadcast_data(model)
        self._shared_outline, self._resumed = replicas.outline(model), False
        actual = self.actual_optimizer
        if not channel.agree(label, str(int(actual.t))):  # only some have loaded a snapshot
            entries = channel.bcast(label, None if channel.rank else entries_of(actual), 0)
            NpzDeserializer(entries).load(actual)
        elif resumed == channel.size:
            return True
        self._pending = None
        return False

    def serialize(self, serializer: Any) -> None:
        """Also keep what makes a resumed run go on without losing a step."""
        self.actual_optimizer.serialize(serializer)
        own = serializer["multi_node"]
        if isinstance(serializer, Deserializer):
            record = json.loads(own.optional("record", "{}"))
            self._resumed = record.get("started", self.actual_optimizer.t > 0)
            self._shared_outline = self._pending = None
            if record.get("pending") and self._double_buffering:
                means = {path: own(f"pending{path}", None) for path in record["pending"]}
                self._pending = _Restored(means, record["loss_scale"])
            return
        means = self._pending.result() if self._pending else {}
        record = {
            "started": self._resumed or self._shared_outline is not None,
            "pending": list(means),
            "loss_scale": self._pending and self._pending.loss_scale,
        }
        own("record", json.dumps(record))
        for path, mean in means.items():
            own(f"pending{path}", mean)


@shares(RANKS)
def create_multi_node_optimizer(
    actual_optimizer: Any,
    communicator: Communicator,
    double_buffering: bool = False,
    zero_fill: bool = True,
) -> Any:
    """Wrap an optimizer so that every rank takes the same step, along the mean gradient.

    The first `update` takes no step: it copies rank 0's weights to the others.

    Args:
        actual_optimizer: Any optimizer, such as ``Adam()``.
        double_buffering: Average each step's gradients while the next is computed. They are then
            applied one step late.
        zero_fill: Give zeros to a parameter that has a gradient on no rank.

    Returns:
        The wrapper, which is used as the optimizer is.
    """
    return _MultiNodeOptimizer(actual_optimizer, communicator, double_buffering, zero_fill)
