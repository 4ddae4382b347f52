"""Updaters that spread a step over several devices, all driven from this process."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kusari import optimizers
from kusari.backend import get_device, using_device
from kusari.dataset.convert import _call_converter, concat_examples
from kusari.training.updaters.standard import StandardUpdater, by_name, call_with_batch, move
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer


def _check_has_main(**tables: Mapping[str, Any]) -> None:
    for argument, table in tables.items():
        if "main" not in table:
            raise KeyError(f"{argument} needs the key 'main', but has only {list(table)}.")


@shares(StandardUpdater)
class ParallelUpdater(StandardUpdater):
    """Deals each batch out to copies of the model, and updates with the sum of their gradients.

    Args:
        models: The copies by name, with the optimizer's target as "main". Made if not given.
        devices: The device of each copy, by the same names.
        loss_func: Used in place of each copy.
    """

    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        models: Mapping[str, Any] | None = None,
        devices: Mapping[str, Any] | None = None,
        loss_func: Callable[..., Any] | None = None,
        loss_scale: float | None = None,
        auto_new_epoch: bool = True,
    ) -> None:
        if models is None:
            if devices is None:
                raise ValueError("ParallelUpdater needs devices, such as {'main': 0, 'second': 1}.")
            _check_has_main(devices=devices)
            main = by_name(optimizer)["main"].target
            models = {name: main if name == "main" else _replica(main) for name in devices}
            for name, model in models.items():
                move(model, devices[name])
        _check_has_main(models=models)
        super().__init__(
            iterator, optimizer, converter, None, loss_func, loss_scale, auto_new_epoch
        )
        self._models = models
        self._devices = devices or {name: model.device for name, model in models.items()}

    def connect_trainer(self, trainer: Trainer) -> None:
        for name, model in self._models.items():
            if name != "main":
                trainer.reporter.add_observer(name, model)
                trainer.reporter.add_observers(name, model.namedlinks(skipself=True))

    def _next_batches(self) -> dict[str, Any]:
        batch, count = self._iterators["main"].next(), len(self._models)
        return {name: batch[i::count] for i, name in enumerate(self._models)}

    def _loss(self, name: str, batch: Any) -> Any:
        function = self._models[name] if self.loss_func is None else self.loss_func
        with using_device(self._devices[name]):
            return call_with_batch(
                function, _call_converter(self.converter, batch, self._devices[name])
            )

    def update_core(self) -> None:
        optimizer, main = self._optimizers["main"], self._models["main"]
        batches = {name: batch for name, batch in self._next_batches().items() if len(batch)}
        replicas = [self._models[name] for name in batches if name != "main"]
        losses = {}
        if "main" in batches and any(param.array is None for param in main.params()):
            losses["main"] = self._loss("main", batches.pop("main"))  # sizes it for the copies
        for replica in replicas:  # before the step, so that loaded weights reach them too
            replica.copyparams(main)
        # GPUs run while Python goes on, so all of them work at once.
        losses |= {name: self._loss(name, batch) for name, batch in batches.items()}
        for model in main, *replicas:
            model.cleargrads()
        scale = getattr(optimizer, "_loss_scale", None)
        for name, loss in losses.items():
            with using_device(self._devices[name]):
                loss.backward(loss_scale=scale)
        for replica in replicas:
            main.addgrads(replica)
        for param in main.params() if scale else ():  # also those that only a copy used
            param._loss_scale = scale
        with using_device(self._devices["main"]):
            optimizer.update()
        self._count_epoch()


def _replica(model: Any) -> Any:
    rules = {id(param.update_rule): None for param in model.params()}
    return copy.deepcopy(model, rules)  # without the optimizer's state


class MultiprocessParallelUpdater(ParallelUpdater):
    """Gives each device its own iterator and copy of the model. It starts no processes.

    Gradients are summed, and the optimizer's ``lr`` or ``eps`` is scaled to make up for that.
    `devices` is a list, whose first is the main one, or a dict with the key "main".
    """

    def __init__(
        self,
        iterators: Sequence[Any],
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        devices: Any = None,
        auto_new_epoch: bool = True,
    ) -> None:
        if isinstance(devices, Mapping):
            _check_has_main(devices=devices)
            devices = [devices["main"], *(devices[name] for name in devices if name != "main")]
        devices = range(len(iterators)) if devices is None else devices
        if len(devices) != len(iterators):
            raise ValueError(f"There are {len(iterators)} iterators for {len(devices)} devices.")
        names = ["main", *(f"replica{i}" for i in range(1, len(devices)))]
        super().__init__(
            iterators[0],
            optimizer,
            converter,
            devices=dict(zip(names, map(get_device, devices), strict=True)),
            auto_new_epoch=auto_new_epoch,
        )
        self._other_iterators = dict(zip(names[1:], iterators[1:], strict=True))
        _make_up_for_sum(optimizer, len(devices))

    @staticmethod
    def available() -> bool:
        return True

    def setup_workers(self) -> None:
        """Do nothing: there are no workers to start."""

    def _next_batches(self) -> dict[str, Any]:
        iterators = {"main": self._iterators["main"], **self._other_iterators}
        return {name: iterator.next() for name, iterator in iterators.items()}

    def finalize(self) -> None:
        super().finalize()
        for iterator in self._other_iterators.values():
            iterator.finalize()

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        for name, iterator in self._other_iterators.items():
            with contextlib.suppress(KeyError):  # Chainer saved only the main one
                iterator.serialize(serializer[f"iterator:{name}"])


def _make_up_for_sum(optimizer: Any, count: int) -> None:
    if isinstance(optimizer, optimizers.Adam | optimizers.AdaGrad | optimizers.RMSprop):
        name, value = "eps", optimizer.eps * count
    elif isinstance(optimizer, optimizers.AdaDelta | optimizers.RMSpropGraves):
        name, value = "eps", optimizer.eps * count**2
    elif hasattr(optimizer, "lr"):
        name, value = "lr", optimizer.lr / count
    else:
        return
    if count > 1:
        setattr(optimizer, name, value)
        warnings.warn(f"optimizer.{name} is now {value:g}, for {count} devices.", stacklevel=3)


def _sized_params(link: Any) -> list[Any]:
    return [param for _, param in sorted(link.namedparams(False), key=lambda item: item[0])]


def _gather(link: Any, attribute: str) -> Array:
    xp, parts = link.xp, []
    for param in _sized_params(link):
        array = getattr(param, attribute)
        parts.append(xp.zeros(param.size) if array is None else array.ravel())
    return xp.concatenate(parts or [xp.empty(0)]).astype("float32")


def _scatter(link: Any, array: Array, attribute: str) -> None:
    params, start = _sized_params(link), 0
    if array.size != (size := sum(param.size for param in params)):
        raise ValueError(f"The array has {array.size} elements, but the link has {size}.")
    for param in params:
        part = array[start : start + param.size].reshape(param.shape).astype(param.dtype)
        if (destination := getattr(param, attribute)) is None:
            setattr(param, attribute, part)
        else:
            destination[...] = part
        start += param.size


def gather_grads(link: Any) -> Array:
    """Return all gradients as one float32 vector, in the order of their paths."""
    return _gather(link, "grad")


def gather_params(link: Any) -> Array:
    """Return all parameters as one float32 vector, in the order of their paths."""
    return _gather(link, "array")


def scatter_grads(link: Any, array: Array) -> None:
    """Set the gradients from a vector laid out as by `gather_grads`."""
    _scatter(link, array, "grad")


def scatter_params(link: Any, array: Array) -> None:
    """Set the parameters from a vector laid out as by `gather_params`."""
    _scatter(link, array, "array")
