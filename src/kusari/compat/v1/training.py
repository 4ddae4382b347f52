"""Chainer 1's Trainer: models get Variables, devices are numbers, and there is no test mode."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from kusari import serializers, training
from kusari.autograd import Variable
from kusari.compat import overlay
from kusari.compat.attributes import device_number
from kusari.iterators import ShuffleOrderSampler
from kusari.iterators._statemachine import iterator_statemachine
from kusari.iterators.serial import BatchIterator
from kusari.training import extensions
from kusari.training.extensions import evaluator
from kusari.training.updaters import parallel, standard

_plain_call_with_batch = standard.call_with_batch
_EACH_EPOCH = 1, "epoch"


def _calling_with_variables(volatile: str) -> Callable[..., Any]:
    def wrap(x: Any) -> Variable:
        return Variable(x, volatile=volatile)  # type: ignore[call-arg]

    def call_with_batch(function: Callable[..., Any], arrays: Any, *first: Any) -> Any:
        if isinstance(arrays, dict):
            variables: Any = {name: wrap(x) for name, x in arrays.items()}
        else:
            variables = tuple(map(wrap, arrays if isinstance(arrays, tuple) else [arrays]))
        return _plain_call_with_batch(function, variables, *first)

    return call_with_batch


class _DeviceNumber:
    """Keeps `device` as a number, which programs compare with 0 and hand to CuPy."""

    _device: int | None = None

    @property
    def device(self) -> int | None:
        return self._device

    @device.setter
    def device(self, device: Any) -> None:
        is_plain = device is None or isinstance(device, int)
        self._device = device if is_plain else device_number(device)


def make_extension(
    trigger: Any = None,
    default_name: str | None = None,
    priority: int | None = None,
    invoke_before_training: bool = False,
    finalizer: Any = None,
) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        function.invoke_before_training = invoke_before_training
        return training.make_extension(trigger, default_name, priority, finalizer)(function)

    return decorate


def snapshot(
    savefun: Any = serializers.save_npz,
    filename: str = "snapshot_iter_{.updater.iteration}",
    trigger: Any = _EACH_EPOCH,
) -> Any:
    extension = extensions.snapshot(savefun, filename)
    extension.trigger = trigger
    return extension


def snapshot_object(
    target: Any, filename: str, savefun: Any = serializers.save_npz, trigger: Any = _EACH_EPOCH
) -> Any:
    extension = extensions.snapshot_object(target, filename, savefun)
    extension.trigger, extension.name = trigger, "snapshot_object"
    return extension


def _invoke_before_training() -> None:
    """Unlike ``call_before_training``, it holds for a resumed run too."""

    @overlay.around(training.Trainer, "extend")
    def _(
        extend: Any,
        trainer: Any,
        extension: Any,
        name: str | None = None,
        trigger: Any = None,
        priority: int | None = None,
        invoke_before_training: bool | None = None,
    ) -> None:
        extend(trainer, extension, name, trigger, priority)
        if invoke_before_training is None:
            invoke_before_training = getattr(extension, "invoke_before_training", False)
        next(reversed(trainer._extensions.values())).is_invoked_first = invoke_before_training

    @overlay.around(training.Trainer, "_loop")
    def _(loop: Any, trainer: Any, entries: dict[str, Any], *rest: Any) -> None:
        for entry in entries.values():
            if entry.is_invoked_first:
                entry.extension(trainer)
        loop(trainer, entries, *rest)


def _shuffle_in_place() -> None:
    """Each epoch shuffles the last one's order, and a pass that ends draws nothing."""

    @overlay.around(ShuffleOrderSampler, "__call__")
    def _(permutation: Any, sampler: Any, order: Any, position: int) -> Any:
        return order[permutation(sampler, order, position)]

    @overlay.around(BatchIterator, "_step")
    def _(step: Any, iterator: Any, state: Any) -> Any:
        if iterator.repeat:
            return step(iterator, state)
        size = len(iterator.dataset)
        return iterator_statemachine(state, iterator.batch_size, False, lambda x, _: x, size)


def install() -> None:
    _shuffle_in_place()
    for module, volatile in (standard, "off"), (parallel, "off"), (evaluator, "on"):
        vars(module)["call_with_batch"] = _calling_with_variables(volatile)
    vars(evaluator)["using_config"] = lambda name, value: nullcontext()
    for cls in training.StandardUpdater, extensions.Evaluator:
        overlay.extend(cls, _DeviceNumber)
    _invoke_before_training()
    overlay.replace(training.make_extension, make_extension)
    overlay.replace(extensions.snapshot, snapshot)
    overlay.replace(extensions.snapshot_object, snapshot_object)

    @overlay.around(training.StandardUpdater, "__init__")
    def _(init: Any, updater: Any, *args: Any, **kwargs: Any) -> None:
        init(updater, *args, **kwargs)
        updater.auto_new_epoch = False  # programs count the optimizer's epochs themselves
        for optimizer in updater._optimizers.values():
            optimizer.use_auto_new_epoch = False
