"""Copies of an array, or of each of its elements, side by side."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.broadcasting import SumTo
from kusari.functions.array.indexing import GetItemGrad
from kusari.functions.array.shapes import Reshape
from kusari.functions.checks import check_axis
from kusari.functions.composition import Grads, along
from kusari.functions.math.sums import Sum
from kusari.functions.shared_docs import REARRANGING
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["repeat", "tile"]


def _counts(name: str, value: Any) -> tuple[int, ...]:
    try:
        counts = tuple(map(operator.index, value if np.ndim(value) else (value,)))
    except TypeError:
        raise TypeError(f"{name} must be an integer or a tuple of them, not {value!r}.") from None
    if any(count < 0 for count in counts):
        raise ValueError(f"{name} must not be negative, but is {value}.")
    return counts


class Tile(Op):
    def __init__(self, reps: Any) -> None:
        self.reps = _counts("reps", reps)

    def forward(self, inputs: Arrays) -> Arrays:
        return (get_array_module(*inputs).tile(inputs[0], self.reps),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        shape = self.inputs[0].shape
        pairs = list(itertools.zip_longest(self.reps[::-1], shape[::-1], fillvalue=1))[::-1]
        copies = Reshape([n for pair in pairs for n in pair]).on(gy)
        return (SumTo([n for pair in pairs for n in (1, pair[1])]).on(copies).reshape(shape),)

    def to_graph(self, g: Any, x: Any) -> Any:
        ndim = len(g.shapes[0])
        x = x if x.ndim == ndim else g.reshape(x, (1,) * (ndim - x.ndim) + x.shape)
        return g("tile", x, reps=(1,) * (ndim - len(self.reps)) + self.reps) if ndim else x


class Repeat(Op):
    def __init__(self, repeats: Any, axis: int | None = None) -> None:
        self.repeats = _counts("repeats", repeats)
        self.axis = None if axis is None else operator.index(axis)

    def check(self, x: Array) -> None:
        length = x.size
        if self.axis is not None and x.ndim:
            check_axis(x, self.axis)
            length = x.shape[self.axis]
        if len(self.repeats) not in (1, length):
            raise ValueError(f"repeats has {len(self.repeats)} entries for {length} elements.")

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        if len(self.repeats) == 1:
            return (x.repeat(self.repeats[0], self.axis),)
        # CuPy's `repeat` would wait for the GPU to add up the counts.
        return (x.take(get_array_module(x).asarray(self._sources()), self.axis),)

    def _sources(self) -> np.ndarray:
        return np.arange(len(self.repeats)).repeat(np.array(self.repeats, int))

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        original = self.inputs[0].shape
        shape = original if self.axis is not None and original else (math.prod(original),)
        axis = (self.axis or 0) % len(shape)
        if len(self.repeats) == 1:
            copies = gy.reshape((*shape[: axis + 1], *self.repeats, *shape[axis + 1 :]))
            return (Sum(axis + 1).on(copies).reshape(original),)
        return (GetItemGrad(along(axis, self._sources()), shape).on(gy).reshape(original),)

    def to_graph(self, g: Any, x: Any) -> Any:
        x = g.reshape(x, (-1,)) if self.axis is None or not x.ndim else x
        axis = (self.axis or 0) % x.ndim
        if len(self.repeats) > 1:
            return g.take(x, np.arange(x.shape[axis]).repeat(self.repeats), axis)
        before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
        spread = g.reshape(x, (*before, 1, *after))
        return g.reshape(
            g("broadcast", spread, shape=(*before, *self.repeats, *after)), g.shapes[0]
        )


@shares(REARRANGING)
def tile(x: Operand, reps: int | Sequence[int]) -> Variable:
    """Lay copies of `x` side by side, `reps` of them along each of the last axes.

    Args:
        reps: A count for the last axis, or a tuple of counts. More counts than axes add axes in
            front.

    Returns:
        A new array, whose lengths are those of `x` times the counts.
    """
    return Tile(reps).apply((x,))[0]


@shares(REARRANGING)
def repeat(x: Operand, repeats: int | Sequence[int], axis: int | None = None) -> Variable:
    """Repeat each element along `axis`, or of the flattened `x`, by one count or by its own.

    Args:
        repeats: A count for all elements, or a tuple with one for each position on the axis.
        axis: The axis to repeat along; None flattens `x` first.

    Returns:
        A new array, whose length on that axis is the sum of the counts.

    >>> repeat(np.array([1.0, 2.0]), (2, 1))
    variable([1., 1., 2.])
    """
    return Repeat(repeats, axis).apply((x,))[0]
