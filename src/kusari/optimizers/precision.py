"""Gives hooks and update rules the true gradient, in at least single precision."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kusari.autograd.variable import as_array
from kusari.backend import get_device_from_array
from kusari.links import stand_ins
from kusari.utils.array import Array, force_array

HALF = np.dtype(np.float16)
_HOST = contextlib.nullcontext()


def unscale(param: Any) -> None:
    """Divide the loss scale out of the gradient, if it is still in it."""
    scale, param._loss_scale = param._loss_scale, None
    if scale is not None and (grad := param.grad) is not None:
        with param.device.create_context():
            grad /= float(scale)


def first_not_finite(link: Any) -> str | None:
    """Return the path of a gradient with an infinity or NaN. Each GPU is waited for only once."""
    verdicts: dict[Any, dict[str, Array]] = {}
    for path, param in link.namedparams(False):
        if param.grad is not None:
            with param.device.create_context():
                verdicts.setdefault(param.device, {})[path] = param.xp.isfinite(param.grad).all()
    for device, by_path in verdicts.items():
        with device.create_context():
            finite = device.xp.stack(list(by_path.values())).tolist()
        if not all(finite):
            return list(by_path)[finite.index(False)]
    return None


def with_true_gradients(params: Iterable[Any], step: Callable[..., None], *args: Any) -> None:
    """Unscale the gradients and call ``step(*args)``, in which float16 parameters read as float32.

    So every hook and rule, users' own too, computes and keeps its state in float32, and a
    small gradient does not vanish when the loss scale is divided out. The parameters themselves
    keep their float16 arrays, into which the results are rounded at the end.
    """
    halves = []
    for param in params:
        array = param._data[0]
        if array is not None and array.dtype == HALF:
            halves.append(param)
        elif param._loss_scale is not None:
            unscale(param)
    if halves:
        stand_ins.isolated(_step_widened, halves, step, args)
    else:
        step(*args)


def _step_widened(params: list[Any], step: Callable[..., None], args: tuple[Any, ...]) -> None:
    wide_arrays: dict[int, Array] = {}  # parameters that share an array must go on doing so
    table: dict[int, dict[str, Any]] = {}
    for param in params:
        array, grad = param._data[0], param.grad
        with _on_device_of(array):
            if id(array) not in wide_arrays:
                wide_arrays[id(array)] = _wide_values(array, param.update_rule)
            if grad is not None:
                grad = grad.astype(np.float32)
                if param._loss_scale is not None:
                    grad /= float(param._loss_scale)
        table[id(param)] = {"_data": [wide_arrays[id(array)]], "_grad": grad}
    try:
        for param in params:
            param._loss_scale, param.__class__ = None, _widenable(param.__class__)
        with stand_ins.StandingIn(table):
            step(*args)
    finally:
        with np.errstate(under="ignore"):
            for param in params:
                param.__class__ = getattr(param, "_plain_class", type(param))
                _round_into(param, **table[id(param)])


def _round_into(param: Any, _data: list[Array], _grad: Any) -> None:
    array, grad = param._data[0], param.grad
    with _on_device_of(array):
        array[...] = _data[0]
        if _grad is not None:
            grad = param.xp.empty_like(array) if grad is None else grad
            grad[...] = as_array(_grad)
    param._grad = None if _grad is None else grad
    if getattr(param.update_rule, "_use_fp32_update", False):
        param.update_rule._master = _data[0]


def _on_device_of(array: Array) -> Any:
    return _HOST if type(array) is np.ndarray else get_device_from_array(array).create_context()


@functools.cache
def _widenable(plain: Any) -> type:
    """Return the class that a parameter has during a step. It differs only in heeding stand-ins.

    That spares all other parameters the cost of looking for them.
    """
    if hasattr(plain, "_plain_class"):  # an interrupt has left it so
        return plain

    def set_array(self: Any, array: Array) -> None:
        if id(self) in stand_ins.current():  # the graph must not hear of a change of dtype
            self._data[0] = force_array(array)
        else:
            plain.array.fset(self, array)

    class Widenable(plain):
        _plain_class = plain
        _data = stand_ins.Replaceable("_data")
        _grad = stand_ins.Replaceable("_grad", None)
        array = data = raw_array = plain.array.setter(set_array)

        def __reduce_ex__(self, protocol: Any) -> Any:
            state = contextvars.Context().run(self.__getstate__)  # without the stand-ins
            return object.__new__, (plain,), state

        def __copy__(self) -> Any:
            twin = object.__new__(plain)
            twin.__setstate__(self.__reduce_ex__(None)[2])
            return twin

    Widenable.__name__ = plain.__name__
    return Widenable


def _wide_values(array: Array, rule: Any) -> Array:
    """Return the rule's float32 master copy where it still matches, and else the array's values."""
    wide = array.astype(np.float32)
    master = getattr(rule, "_master", None)
    if master is None or master.shape != array.shape:
        return wide
    device = get_device_from_array(array)
    master = device.send(master)
    # The two differ where the weights were loaded or edited after the last update.
    return device.xp.where(master.astype(HALF) == array, master, wide)
