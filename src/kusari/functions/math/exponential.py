"""Exponentials, logarithms and roots."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.composition import Grads
from kusari.functions.math.arithmetic import Add, Div, Sub, scaled, times
from kusari.functions.math.sums import Reduction, Sum
from kusari.functions.math.ufuncs import Ufunc
from kusari.functions.shared_docs import ELEMENTWISE, REDUCTION
from kusari.kernels import elementwise
from kusari.kernels.elementary import elementary
from kusari.kernels.reduction import extreme, scaled_sum
from kusari.utils import force_array
from kusari.utils.array import Array, Axes
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import at_least_float32, cast_like, widened

__all__ = ["exp", "expm1", "log", "log1p", "log2", "log10", "logsumexp", "rsqrt", "sqrt", "square"]


class Exp(Ufunc):
    graph_op = "exp"
    retains = "y"

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        return (times(gy, y),)


class Expm1(Ufunc):
    graph_op = "expm1"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (times(gy, Exp().on(x)),)


class Log(Ufunc):
    graph_op = "log"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (Div().on(gy, x),)


class Log2(Ufunc):
    graph_op = "log2"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (scaled(Div().on(gy, x), 1 / math.log(2)),)


class Log10(Ufunc):
    graph_op = "log10"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (scaled(Div().on(gy, x), 1 / math.log(10)),)


class Log1p(Ufunc):
    graph_op = "log1p"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (gy / (1 + x),)


class Sqrt(Ufunc):
    graph_op = "sqrt"
    retains = "y"

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        return (Div().on(gy, Add().on(y, y)),)


class Rsqrt(Ufunc):
    graph_op = "rsqrt"
    retains = "y"

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        return (times(times(times(scaled(gy, -0.5), y), y), y),)


class Square(Ufunc):
    graph_op = "square"

    def kernel(self, x: Array) -> Array:
        return elementwise.multiply(x, x)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (scaled(times(gy, x), 2),)


def _peak(x: Array, axes: tuple[int, ...]) -> Array:
    """Return what to subtract from `x` so that its exponentials cannot overflow."""
    if not x.size:
        return x.sum(axes, keepdims=True)
    xp, peak = get_array_module(x), extreme(x, axes, True)
    return xp.where(xp.isfinite(peak), peak, 0)


@widened
def _logsumexp(x: Array, axes: tuple[int, ...]) -> Array:
    xp, peak = get_array_module(x), _peak(x, axes)
    with np.errstate(divide="ignore", over="ignore"):  # the results are rightly infinite
        powers = xp.asarray(elementary("exp", elementwise.subtract(x, peak)))
        return xp.log(scaled_sum(powers, axes, 1.0)) + peak


class LogSumExp(Reduction):
    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0,)
        axes = self.axes(inputs[0].shape)
        return (_logsumexp(inputs[0], axes).squeeze(axes),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        # Not exp(x - y): at large x the rounding of y would swamp the difference.
        axes, wide = self.axes(x.shape), at_least_float32(x)
        weights = Exp().on(Sub().on(wide, _peak(peek(wide), axes)))
        total = Sum(axes, keepdims=True).on(weights)
        share = at_least_float32(gy).reshape(total.shape) / (total + force_array(peek(total) == 0))
        return (cast_like(times(weights, share), x),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("logsumexp", x, axes=self.axes(x.shape))


@shares(ELEMENTWISE)
def exp(x: Operand) -> Variable:
    """Return ``e ** x``."""
    return Exp().apply((x,))[0]


@shares(ELEMENTWISE)
def expm1(x: Operand) -> Variable:
    """Return ``exp(x) - 1``, without losing digits when `x` is near zero."""
    return Expm1().apply((x,))[0]


@shares(ELEMENTWISE)
def log(x: Operand) -> Variable:
    """Return the natural logarithm."""
    return Log().apply((x,))[0]


@shares(ELEMENTWISE)
def log2(x: Operand) -> Variable:
    """Return the logarithm to base 2."""
    return Log2().apply((x,))[0]


@shares(ELEMENTWISE)
def log10(x: Operand) -> Variable:
    """Return the logarithm to base 10."""
    return Log10().apply((x,))[0]


@shares(ELEMENTWISE)
def log1p(x: Operand) -> Variable:
    """Return ``log(1 + x)``, without losing digits when `x` is near zero."""
    return Log1p().apply((x,))[0]


@shares(ELEMENTWISE)
def sqrt(x: Operand) -> Variable:
    """Return the square root."""
    return Sqrt().apply((x,))[0]


@shares(ELEMENTWISE)
def rsqrt(x: Operand) -> Variable:
    """Return ``1 / sqrt(x)``."""
    return Rsqrt().apply((x,))[0]


@shares(ELEMENTWISE)
def square(x: Operand) -> Variable:
    """Return ``x * x``."""
    return Square().apply((x,))[0]


@shares(REDUCTION)
def logsumexp(x: Operand, axis: Axes | None = None) -> Variable:
    """Return ``log(sum(exp(x)))`` over `axis`, without overflow.

    >>> logsumexp(np.array([1000.0, -np.inf]))
    variable(1000.)
    """
    return LogSumExp(axis).apply((x,))[0]
