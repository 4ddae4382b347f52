"""The step that takes a batch and updates one model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from kusari.backend import GpuDevice, get_device
from kusari.dataset.convert import _call_converter, concat_examples

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer


def by_name(things: Any) -> Any:
    """Return a dict as it is, and anything else as the entry "main" of one."""
    return things if isinstance(things, Mapping) else {"main": things}


def call_with_batch(function: Callable[..., Any], arrays: Any, *first: Any) -> Any:
    """Spread a converter's result over the arguments: a tuple by position, a dict by name."""
    if isinstance(arrays, tuple):
        return function(*first, *arrays)
    if isinstance(arrays, dict):
        return function(*first, **arrays)
    return function(*first, arrays)


def move(link: Any, device: Any) -> None:
    device = get_device(device)
    if isinstance(device, GpuDevice):
        link.to_gpu(device.device.id)  # links with arrays of their own override this one
    else:
        link.to_device(device)


class Updater:
    """What a Trainer needs of an updater, besides `iteration` and the epoch counters."""

    def connect_trainer(self, trainer: Trainer) -> None:
        """Called when a Trainer is made with this updater."""

    def finalize(self) -> None:
        """Called when training ends."""
        raise NotImplementedError

    def get_optimizer(self, name: str) -> Any:
        raise NotImplementedError

    def get_all_optimizers(self) -> dict[str, Any]:
        raise NotImplementedError

    def update(self) -> None:
        raise NotImplementedError

    def serialize(self, serializer: Any) -> None:
        raise NotImplementedError


class StandardUpdater(Updater):
    """Feeds a batch of the "main" iterator to the "main" optimizer, in `update_core`.

    Args:
        iterator: An iterator, or a dict of them.
        optimizer: An optimizer that is set up, or a dict of them.
        converter: Makes arrays of a batch: ``converter(batch, device)``.
        device: Where to move the models and the batches. None moves nothing.
        loss_func: Takes the arrays and returns the loss; by default the optimizer's target.
        loss_scale: A fixed loss scale for the optimizers.
        auto_new_epoch: Call the optimizer's `new_epoch` when an epoch ends.
        input_device: Where to move the batches, if not to `device`.
    """

    # Subclasses that never call __init__ are common.
    iteration = 0
    loss_func: Any = None
    loss_scale: float | None = None
    auto_new_epoch = False
    device: Any = None
    _input_device: Any = None

    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        device: Any = None,
        loss_func: Callable[..., Any] | None = None,
        loss_scale: float | None = None,
        auto_new_epoch: bool = True,
        *,
        input_device: Any = None,
    ) -> None:
        self._iterators, self._optimizers = by_name(iterator), by_name(optimizer)
        self.converter, self.loss_func, self.iteration = converter, loss_func, 0
        self.device = None if device is None else get_device(device)
        self._input_device = None if input_device is None else get_device(input_device)
        self.loss_scale, self.auto_new_epoch = loss_scale, auto_new_epoch
        for each in self._optimizers.values():
            if self.device is not None and each.target is not None:
                move(each.target, self.device)
            if loss_scale is not None:
                each.set_loss_scale(loss_scale)
            if auto_new_epoch:
                each.use_auto_new_epoch = True

    @property
    def input_device(self) -> Any:
        return self.device if self._input_device is None else self._input_device

    @property
    def epoch(self) -> Any:
        """The number of whole epochs so far."""
        return self._iterators["main"].epoch

    @property
    def epoch_detail(self) -> Any:
        """The epochs so far, as a fraction."""
        return self._iterators["main"].epoch_detail

    @property
    def previous_epoch_detail(self) -> Any:
        return self._iterators["main"].previous_epoch_detail

    @property
    def is_new_epoch(self) -> Any:
        """Whether the last update ended an epoch."""
        return self._iterators["main"].is_new_epoch

    def get_iterator(self, name: str) -> Any:
        """Return the iterator of that name. A lone one is "main"."""
        return self._iterators[name]

    def get_optimizer(self, name: str) -> Any:
        """Return the optimizer of that name. A lone one is "main"."""
        return self._optimizers[name]

    def get_all_optimizers(self) -> dict[str, Any]:
        for name, optimizer in self._optimizers.items():
            if optimizer.target is None:
                raise RuntimeError(f"The optimizer {name!r} has no model. Call its setup first.")
        return dict(self._optimizers)

    def update(self) -> None:
        """Run `update_core`, and count the iteration."""
        self.update_core()
        self.iteration += 1

    def update_core(self) -> None:
        """Take the next batch, and make one update. Override it for a step of your own."""
        optimizer = self._optimizers["main"]
        arrays = _call_converter(self.converter, self._iterators["main"].next(), self.input_device)
        loss_func = optimizer.target if self.loss_func is None else self.loss_func
        call_with_batch(optimizer.update, arrays, loss_func)
        self._count_epoch()

    def _count_epoch(self) -> None:
        if self.auto_new_epoch and self.is_new_epoch:
            self._optimizers["main"].new_epoch(auto=True)

    def finalize(self) -> None:
        for iterator in self._iterators.values():
            iterator.finalize()

    def serialize(self, serializer: Any) -> None:
        for name, iterator in self._iterators.items():
            iterator.serialize(serializer[f"iterator:{name}"])
        for name, optimizer in self._optimizers.items():
            optimizer.target.serialize(serializer[f"model:{name}"])
            optimizer.serialize(serializer[f"optimizer:{name}"])
        self.iteration = serializer("iteration", self.iteration)
