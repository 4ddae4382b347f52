"""Reading elements by NumPy's indexing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import is_array
from kusari.backend.arrays import is_gpu_array
from kusari.functions.checks import check_indexes
from kusari.functions.shared_docs import REARRANGING
from kusari.kernels import embedding, layout
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import at_least_float32

__all__ = ["get_item"]

_BASIC = (int, np.integer, slice, type(None), type(...))


def _as_index(slices: Any) -> tuple[Any, ...]:
    if isinstance(slices, list) and not all(np.isscalar(part) for part in slices):
        slices = tuple(slices)  # before NumPy 1.23 such a list meant a tuple
    return tuple(map(peek, slices if isinstance(slices, tuple) else (slices,)))


def check_in_range(x: Operand, index: tuple[Any, ...]) -> None:
    """Refuse the index arrays that NumPy refuses, and that CuPy would wrap around."""
    parts = [np.asarray(part) if isinstance(part, list) else part for part in index]
    widths = [
        part.ndim if is_array(part) and part.dtype == bool else int(part is not None)
        for part in parts
    ]
    axis = 0
    for part, width in zip(parts, widths, strict=True):
        if is_array(part) and part.dtype.kind in "iu" and axis < x.ndim:
            check_indexes(f"The index of axis {axis}", part, x.shape[axis])
        axis += x.ndim - sum(widths) + 1 if part is ... else width


def added_rows(index: tuple[Any, ...], values: Array, shape: Shape) -> Array | None:
    """Add `values` to zeros at `index` quickly, if that is one host array for the first axis."""
    if not (index and type(index[0]) is type(values) is np.ndarray and values.size):
        return None
    whole = all(part is ... or (type(part) is slice and part == slice(None)) for part in index[1:])
    if not whole or index[0].dtype.kind not in "iu" or not shape or shape[0] >= 2**31:
        return None
    ids = index[0].astype(np.int32).ravel() % shape[0]
    return embedding.sum_rows(values.reshape(ids.size, -1), ids, shape[0]).reshape(shape)


def _reads_none_twice(index: tuple[Any, ...]) -> bool:
    arrays = [part for part in index if not isinstance(part, _BASIC)]
    return not arrays or (
        len(arrays) == 1 and type(arrays[0]) is np.ndarray and arrays[0].dtype == bool
    )


class GetItem(Op):
    fresh_grads = True

    def __init__(self, slices: Any) -> None:
        self.slices = _as_index(slices)

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0][self.slices],)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        return (GetItemGrad(self.slices, self.inputs[0].shape).on(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g.index(x, self.slices, g.shapes[0])


class GetItemGrad(Op):
    def __init__(self, slices: tuple[Any, ...], in_shape: Shape) -> None:
        self.slices, self._in_shape = slices, in_shape

    def forward(self, inputs: Arrays) -> Arrays:
        (gy,) = inputs
        if _reads_none_twice(self.slices):
            gx = layout.zeros(self._in_shape, gy)
            if gy.ndim and all(isinstance(part, _BASIC) for part in self.slices):
                layout.assign(gx[self.slices], gy)
            else:
                gx[self.slices] = gy
        elif (rows := added_rows(self.slices, gy, self._in_shape)) is not None:
            gx = rows
        else:
            # An element may have been read many times, and float16 sums would stall.
            wide = at_least_float32(gy)
            gx = layout.zeros(self._in_shape, wide)
            embedding.add_at(gx, self.slices, wide)
        return (gx.astype(gy.dtype, copy=False),)

    def vjp(self, needs: Sequence[int], g: Any) -> Sequence[Any]:
        return (GetItem(self.slices).on(g),)


@shares(REARRANGING)
def get_item(x: Operand, slices: Any) -> Variable:
    """Return ``x[slices]``, with integers, slices, None, ``...``, index arrays or masks.

    Args:
        slices: Any index that NumPy takes.

    Returns:
        The chosen elements, in the shape that NumPy gives them. The gradients of an element that is
        taken several times add up.
    """
    node = GetItem(slices)
    (y,) = node.apply((x,))
    if type(peek(y)) is not np.ndarray and is_gpu_array(peek(y)):
        check_in_range(x, node.slices)
    return y
