"""The largest and smallest elements, and bounds."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, computed, peek
from kusari.autograd.function_node import Arrays
from kusari.autograd.hook_table import recorded_whole
from kusari.autograd.op import graph_form
from kusari.backend import get_array_module
from kusari.functions.array.selection import Choice, Masked, take_along_axis
from kusari.functions.checks import check_axis, check_floats
from kusari.functions.composition import Grads
from kusari.functions.elementwise import Elementwise
from kusari.functions.math.sums import Reduction
from kusari.functions.shared_docs import ALONG_AXIS, ELEMENTWISE, PAIRWISE, REDUCTION
from kusari.kernels import activation, reduction
from kusari.utils.array import Array, Axes
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import widened

__all__ = ["argmax", "argmin", "clip", "max", "maximum", "min", "minimum", "topk"]


class Max(Reduction):
    graph_op = "max"
    method = "max"
    fresh_grads = True

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = self._output_indexes_to_retain = (0,)
        (x,) = inputs
        axes = self.axes(x.shape)
        y = reduction.extreme(x, axes, self.method == "max")
        return (y if self.keepdims else y.squeeze(axes),)

    @widened
    def vjp(self, needs: Sequence[int], gy: Any, x: Any, y: Any) -> Grads:
        axes, shape = self.axes(x.shape), self.kept_shape(x.shape)
        x, y, gy = peek(x), peek(y).reshape(shape), gy.reshape(shape)
        if isinstance(gy, Variable):
            return (Masked(x == y).on(gy / reduction.count_ties(x, y, axes)),)
        return (reduction.shared_extreme_grad(x, y, gy, axes),)


class Min(Max):
    graph_op = "min"
    method = "min"


class ArgMax(Op):
    graph_op = "argmax"
    method = "argmax"

    def __init__(self, axis: int | None = None) -> None:
        self.axis = None if axis is None else operator.index(axis)

    def check(self, x: Array) -> None:
        if self.axis is not None:
            check_axis(x, self.axis)

    def forward(self, inputs: Arrays) -> Arrays:
        return (getattr(inputs[0], self.method)(self.axis).astype(np.int32),)

    def to_graph(self, g: Any, x: Any) -> Any:
        x = g.reshape(x, (-1,)) if self.axis is None else x
        return g(self.graph_op, x, axis=self.axis or 0)


class ArgMin(ArgMax):
    graph_op = "argmin"
    method = "argmin"


class Maximum(Choice):
    graph_op = "maximum"

    def check(self, a: Array, b: Array) -> None:
        check_floats(a)
        super().check(a, b)

    def kernel(self, a: Array, b: Array) -> Array:
        self.condition = a >= b
        return get_array_module(a).maximum(a, b)


class Minimum(Maximum):
    graph_op = "minimum"

    def kernel(self, a: Array, b: Array) -> Array:
        self.condition = a <= b
        return get_array_module(a).minimum(a, b)


class Clip(Elementwise):
    retains = "x"
    fresh_grads = True

    def __init__(self, x_min: float | None, x_max: float | None) -> None:
        self.x_min, self.x_max = x_min, x_max
        self._low = -math.inf if x_min is None else float(x_min)
        self._high = math.inf if x_max is None else float(x_max)
        if (x_min is None and x_max is None) or not self._low < self._high:
            raise ValueError(f"clip needs a bound, and x_min < x_max, not {x_min} and {x_max}.")

    def kernel(self, x: Array) -> Array:
        return activation.clip(x, self._low, self._high)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        if not isinstance(gy, Variable):
            return (activation.inclusive_clip_grad(x, gy, self._low, self._high),)
        x = peek(x)
        return (Masked((self._low <= x) & (x <= self._high)).on(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        low, high = (None if n is None else float(n) for n in (self.x_min, self.x_max))
        return g("clip", x, low=low, high=high)


@shares(REDUCTION)
def max(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Variable:
    """Return the largest element over `axis`. Equal ones share the gradient equally.

    >>> max(np.array([[1.0, 7.0], [3.0, 2.0]]), axis=1)
    variable([7., 3.])
    """
    return Max(axis, keepdims).apply((x,))[0]


@shares(REDUCTION)
def min(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Variable:
    """Return the smallest element over `axis`. Equal ones share the gradient equally."""
    return Min(axis, keepdims).apply((x,))[0]


def argmax(x: Operand, axis: int | None = None) -> Variable:
    """Return the first int32 position of the largest element, along `axis` or among all.

    Args:
        x: An array of any shape.
        axis: The axis to search along, or None for the flattened `x`.

    Returns:
        Positions in the shape of `x` without that axis. They have no gradient.

    >>> argmax(np.array([[1.0, 7.0], [3.0, 2.0]]), axis=1).array.tolist()
    [1, 0]
    """
    return ArgMax(axis).apply((x,))[0]


def argmin(x: Operand, axis: int | None = None) -> Variable:
    """Return the first int32 position of the smallest element, along `axis` or among all.

    Args:
        x: An array of any shape.
        axis: The axis to search along, or None for the flattened `x`.

    Returns:
        Positions in the shape of `x` without that axis. They have no gradient.
    """
    return ArgMin(axis).apply((x,))[0]


@shares(PAIRWISE)
def maximum(x1: Operand, x2: Operand) -> Variable:
    """Return the larger of each pair. In a tie `x1` gets the gradient."""
    return Maximum().apply((x1, x2))[0]


@shares(PAIRWISE)
def minimum(x1: Operand, x2: Operand) -> Variable:
    """Return the smaller of each pair. In a tie `x1` gets the gradient."""
    return Minimum().apply((x1, x2))[0]


@shares(ELEMENTWISE)
def clip(x: Operand, x_min: float | None, x_max: float | None) -> Variable:
    """Limit `x` to an interval, open at a bound that is None. The bounds pass the gradient.

    Args:
        x_min: The lower bound: a number, or None.
        x_max: The upper bound, likewise.

    >>> clip(np.array([-2.0, 0.5, 2.0]), 0, 1).array.tolist()
    [0.0, 0.5, 1.0]
    """
    return Clip(x_min, x_max).apply((x,))[0]


def _best_first(rows: Array, k: int, largest: bool) -> Array:
    """Return the positions of the best `k` along the last axis."""
    xp, length = get_array_module(rows), rows.shape[-1]
    if largest:  # reversed twice, so that ties keep their order
        return length - 1 - xp.argsort(rows[..., ::-1], kind="stable")[..., ::-1][..., :k]
    return xp.argsort(rows, kind="stable")[..., :k]


def _shortlist(rows: Array, k: int, largest: bool) -> Array:
    """Return the rising positions of the best `k` in each row, without sorting the rows."""
    at = rows.shape[-1] - k if largest else k - 1
    bound = np.partition(rows, at)[..., at, None]
    listed = ~(rows < bound) if largest else ~(rows > bound)
    crowded = listed.sum(-1) > k  # by ties or NaN
    if crowded.any():
        exact = np.zeros_like(listed[crowded])
        np.put_along_axis(exact, _best_first(rows[crowded], k, largest), True, -1)
        listed[crowded] = exact
    return (np.flatnonzero(listed) % rows.shape[-1]).reshape(*rows.shape[:-1], k)


@recorded_whole
@shares(ALONG_AXIS)
def topk(x: Operand, k: int, axis: int = -1, largest: bool = True) -> tuple[Variable, Variable]:
    """Return the `k` largest elements along `axis`, largest first, and their int32 positions.

    Equal elements keep their order, and NaN counts as larger than any number.

    Args:
        k: From 0 to the length of the axis.
        largest: If false, return the smallest, smallest first.

    Returns:
        The elements and their positions. Both are like `x`, but with the length `k` on that axis.

    >>> topk(np.array([3.0, 9.0, 4.0]), 2)
    (variable([9., 4.]), variable([1, 2]))
    """
    check_axis(x, axis)
    length, xp = x.shape[axis], get_array_module(x)
    if not 0 <= operator.index(k) <= length:
        raise ValueError(f"k is {k}, but axis {axis} of shape {x.shape} has {length} elements.")
    rows = peek(x).swapaxes(axis, -1)
    if xp is np and 0 < 2 * k < length:
        listed = _shortlist(rows, k, largest)
        ranks = _best_first(np.take_along_axis(rows, listed, -1), k, largest)
        order = np.take_along_axis(listed, ranks, -1)
    else:
        order = _best_first(rows, k, largest)
    positions = order.astype(np.int32).swapaxes(axis, -1)
    return take_along_axis(x, positions, axis), computed(positions, False)


@graph_form(topk)
def _topk_in_graph(g: Any, x: Any, k: int, axis: int, largest: bool) -> Any:
    return g("topk", x, k=int(k), axis=axis, largest=bool(largest))
