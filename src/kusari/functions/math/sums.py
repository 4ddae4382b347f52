"""Sums, means and variances."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, as_variable
from kusari.autograd.function_node import Arrays
from kusari.autograd.hook_table import recorded_whole
from kusari.autograd.op import graph_form
from kusari.functions.array.broadcasting import BroadcastTo
from kusari.functions.array.shapes import reshape
from kusari.functions.checks import as_axes, check_axis, check_floats, check_shape
from kusari.functions.math.arithmetic import MulConstant
from kusari.functions.shared_docs import REDUCTION
from kusari.kernels.reduction import divided, scaled_sum
from kusari.utils.array import Array, Axes, Shape
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import widened
from kusari.utils.type_check import InvalidType

__all__ = ["average", "mean", "sum", "var"]


class Reduction(Op):
    """Base of the operations that reduce over `axis`: a tuple, or None for all axes."""

    def __init__(self, axis: Any = None, keepdims: bool = False) -> None:
        self.axis, self.keepdims = as_axes(axis), keepdims

    def check(self, x: Array) -> None:
        check_floats(x)
        check_axis(x, *(self.axis or ()))

    def axes(self, shape: Shape) -> tuple[int, ...]:
        """Return the reduced axes as sorted, non-negative numbers."""
        if self.axis is None:
            return tuple(range(len(shape)))
        axes = as_axes(sorted(axis % len(shape) for axis in self.axis))
        return axes or ()

    def kept_shape(self, shape: Shape) -> Shape:
        """Return the result's shape with the reduced axes kept at length 1."""
        axes = self.axes(shape)
        return tuple(1 if axis in axes else length for axis, length in enumerate(shape))

    def to_graph(self, g: Any, x: Any) -> Any:
        return g.reduce(self.graph_op, x, self.axes(x.shape), self.keepdims)


class Sum(Reduction):
    graph_op = "sum"

    def divisor(self, shape: Shape) -> float:
        return 1

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        axes = self.axes(x.shape)
        y = divided(scaled_sum, x, axes, self.divisor(x.shape))
        return (y if self.keepdims else y.squeeze(axes),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        shape = self.inputs[0].shape
        divisor = self.divisor(shape)
        if divisor != 1:
            gy = MulConstant(1 / divisor).on(gy)
        return (BroadcastTo(shape).on(gy.reshape(self.kept_shape(shape))),)


class Mean(Sum):
    graph_op = "mean"

    def divisor(self, shape: Shape) -> float:
        return math.prod(shape[axis] for axis in self.axes(shape)) or math.nan


@shares(REDUCTION)
def sum(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Variable:
    """Return the sum over `axis`. It accumulates in float64.

    >>> sum(np.ones((2, 3)), axis=1)
    variable([3., 3.])
    """
    return Sum(axis, keepdims).apply((x,))[0]


@widened
def _weighted_mean(x: Variable, weights: Variable, axis: Any, keepdims: bool) -> Variable:
    return sum(x * weights, axis, keepdims) / sum(weights)


@shares(REDUCTION)
def average(
    x: Operand, axis: Axes | None = None, weights: Operand | None = None, keepdims: bool = False
) -> Variable:
    """Return the mean over `axis`. ``mean`` and ``average`` are the same function.

    Args:
        weights: Of `x`'s shape if `axis` is None, and otherwise a vector along that one axis.

    >>> average(np.array([[1.0, 3.0], [2.0, 8.0]]), axis=1)
    variable([2., 5.])
    """
    if weights is None:
        return Mean(axis, keepdims).apply((x,))[0]
    axes = as_axes(axis)
    if axes is None:
        check_shape("weights", weights, x.shape)
    elif len(axes) == 1:
        check_axis(x, *axes)
        check_shape("weights", weights, (x.shape[axes[0]],))
        weights = reshape(weights, (-1,) + (1,) * (x.ndim - 1 - axes[0] % x.ndim))
    else:
        raise ValueError(f"weights go with one axis or with none, but axis is {axis}.")
    return _weighted_mean(as_variable(x), as_variable(weights), axis, keepdims)


mean = average


@widened
def _variance(x: Operand, axis: Any, keepdims: bool, ddof: int) -> Variable:
    centring = Mean(axis, keepdims=True)
    centred = as_variable(x) - centring.apply((x,))[0]
    spread = Mean(axis, keepdims).apply((centred * centred,))[0]
    if not ddof:
        return spread
    count = math.prod(x.shape[i] for i in centring.axes(x.shape))
    if count <= ddof:
        raise InvalidType(
            f"var with ddof={ddof} needs more values than that, but axis={axis} of shape "
            f"{x.shape} has {count}. ddof=0 gives the variance of the values themselves."
        )
    return spread * (count / (count - ddof))


@recorded_whole
def var(x: Operand, axis: Axes | None = None, keepdims: bool = False, *, ddof: int = 0) -> Variable:
    """Return the variance over `axis`: the mean of the squared distances from the mean.

    Args:
        x: Floats of any shape.
        axis: An integer, a tuple, or None for all axes.
        keepdims: Keep the reduced axes, with length 1.
        ddof: Divide by the number of values less this. The default is NumPy's; PyTorch's is 1.

    Returns:
        The variances, in the dtype of `x`.

    >>> var(np.array([[1.0, 3.0], [2.0, 8.0]]), axis=1)
    variable([1., 9.])
    """
    return _variance(x, axis, keepdims, ddof)


@graph_form(var)
def _var_in_graph(g: Any, x: Any, axis: Any, keepdims: bool, ddof: int) -> Any:
    axes = Mean(axis).axes(x.shape)
    return g("var", x, axes=axes, keepdims=bool(keepdims), ddof=ddof) if axes else g("sub", x, x)
