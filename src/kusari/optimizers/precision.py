"""Gives hooks and update rules the true gradient, in at least single precision."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from kusari.backend import get_device_from_array
from kusari.utils.array import Array

HALF = np.dtype(np.float16)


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


class TrueGradients:
    """Unscales gradients. Inside the block, float16 parameters also hold float32 arrays.

    So every hook and rule, users' own too, computes and keeps its state in float32, and a
    small gradient does not vanish when the loss scale is divided out.
    """

    def __init__(self, params: Iterable[Any]) -> None:
        self._params = params
        self._widened: list[tuple[Any, list[Array], Array]] = []

    def __enter__(self) -> None:
        wide_arrays: dict[int, Array] = {}  # parameters that share an array must go on doing so
        try:
            for param in self._params:
                array = param._data[0]
                if array is not None and array.dtype == HALF:
                    with param.device.create_context():
                        if id(array) not in wide_arrays:
                            wide_arrays[id(array)] = _wide_values(array, param.update_rule)
                        self._widen(param, wide_arrays[id(array)])
                if param._loss_scale is not None:
                    unscale(param)
        except BaseException:
            self.__exit__()
            raise

    def _widen(self, param: Any, wide: Array) -> None:
        grad = param.grad
        self._widened.append((param, param._data, grad))
        param._data = [wide]
        param._grad = None if grad is None else grad.astype(np.float32)

    def __exit__(self, *exception: object) -> None:
        for param, data, grad in self._widened:
            wide, wide_grad = param.array, param.grad
            param._data, param._grad = data, None
            with param.device.create_context(), np.errstate(under="ignore"):
                data[0][...] = wide
                if wide_grad is not None:
                    param._grad = param.xp.empty_like(data[0]) if grad is None else grad
                    param._grad[...] = wide_grad
            param.node.describe(data[0])
            if getattr(param.update_rule, "_use_fp32_update", False):
                param.update_rule._master = wide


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
