"""Reading elements by NumPy's indexing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, as_array
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.utils.array import Shape

__all__ = ["get_item"]

_BASIC = (int, np.integer, slice, type(None), type(...))


def _as_index(slices: Any) -> tuple[Any, ...]:
    if isinstance(slices, list) and not all(np.isscalar(part) for part in slices):
        slices = tuple(slices)  # before NumPy 1.23 such a list meant a tuple
    return tuple(map(as_array, slices if isinstance(slices, tuple) else (slices,)))


class GetItem(Op):
    fresh_grads = True

    def __init__(self, slices: Any) -> None:
        self.slices = _as_index(slices)

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0][self.slices],)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        return (GetItemGrad(self.slices, self.inputs[0].shape).on(gy),)


class GetItemGrad(Op):
    def __init__(self, slices: tuple[Any, ...], in_shape: Shape) -> None:
        self.slices, self._in_shape = slices, in_shape

    def forward(self, inputs: Arrays) -> Arrays:
        (gy,) = inputs
        xp = get_array_module(gy)
        if all(isinstance(part, _BASIC) for part in self.slices):
            gx = xp.zeros(self._in_shape, gy.dtype)
            gx[self.slices] = gy
        else:  # an element may have been read many times, and float16 sums would stall
            gx = xp.zeros(self._in_shape, np.float32 if gy.dtype == np.float16 else gy.dtype)
            xp.add.at(gx, self.slices, gy.astype(gx.dtype, copy=False))
        return (gx.astype(gy.dtype, copy=False),)

    def vjp(self, needs: Sequence[int], g: Any) -> Sequence[Any]:
        return (GetItem(self.slices).on(g),)


def get_item(x: Operand, slices: Any) -> Variable:
    """Return ``x[slices]``, with integers, slices, None, ``...``, index arrays or masks."""
    return GetItem(slices).apply((x,))[0]
