"""Less common activations, built from the common ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, as_variable, peek
from kusari.autograd.function_node import Arrays
from kusari.autograd.hook_table import recorded_whole
from kusari.autograd.op import graph_form
from kusari.backend import get_array_module
from kusari.configuration import config
from kusari.functions.activation.rectifiers import PiecewiseGrad, elu, relu
from kusari.functions.activation.squashing import sigmoid
from kusari.functions.array.broadcasting import SumTo
from kusari.functions.array.joining import concat
from kusari.functions.array.selection import Masked, Where, where
from kusari.functions.array.shapes import reshape
from kusari.functions.checks import check_axis, check_floats, check_shape
from kusari.functions.composition import Grads
from kusari.functions.elementwise import Elementwise
from kusari.functions.math import extrema
from kusari.functions.math.arithmetic import MulConstant, times
from kusari.functions.shared_docs import ALONG_AXIS, ELEMENTWISE
from kusari.kernels import activation
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType

__all__ = ["crelu", "hard_sigmoid", "maxout", "prelu", "rrelu", "selu", "swish"]


def _check_per_channel(name: str, x: Operand, weights: Operand) -> None:
    check_floats(x, weights)
    if x.ndim <= weights.ndim or x.shape[1 : 1 + weights.ndim] != weights.shape:
        raise InvalidType(
            f"{name} {weights.shape} must match the axes of x {x.shape} that follow the batch axis."
        )


def _per_channel(weights: Any, x: Any) -> Any:
    return weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim - 1))


class PReLUFunction(Op):
    """Inputs: x, W."""

    graph_op = "prelu"

    def check(self, x: Array, W: Array) -> None:
        _check_per_channel("W", x, W)

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        x, W = inputs
        return (activation.prelu_grad(x, x, _per_channel(W, x)),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any, W: Any) -> Grads:
        slopes = _per_channel(W, x)
        if not isinstance(gy, Variable):
            below_zero = activation.clip_grad(x, times(gy, x), -math.inf, 0.0)
            gW = SumTo(slopes.shape).on(below_zero).reshape(W.shape)
            return activation.prelu_grad(x, gy, slopes), gW
        negative = peek(x) < 0
        gx = gW = None
        if 0 in needs:
            gx = Where(negative).on(times(gy, slopes), gy)
        if 1 in needs:
            gW = SumTo(slopes.shape).on(Masked(negative).on(times(gy, x))).reshape(W.shape)
        return gx, gW


class HardSigmoid(Elementwise):
    graph_op = "hard_sigmoid"
    retains = "x"

    def kernel(self, x: Array) -> Array:
        return activation.hard_sigmoid(x)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (PiecewiseGrad(activation.clip_grad, -2.5, 2.5).on(x, MulConstant(0.2).on(gy)),)


@shares(ELEMENTWISE)
def hard_sigmoid(x: Operand) -> Variable:
    """Return ``0.2 * x + 0.5``, limited to the interval from 0 to 1."""
    return HardSigmoid().apply((x,))[0]


@shares(ELEMENTWISE)
def prelu(x: Operand, W: Operand) -> Variable:
    """Return `x` where it is positive, and ``W * x`` elsewhere.

    Args:
        x: ``(batch, *W.shape, ...)``.
        W: The slopes: ``(channels,)`` for one per channel, or ``()`` for one in all.
    """
    return PReLUFunction().apply((x, W))[0]


@shares(ELEMENTWISE)
def swish(x: Operand, beta: Operand) -> Variable:
    """Return ``x * sigmoid(beta * x)``.

    Args:
        x: ``(batch, *beta.shape, ...)``.
        beta: The sharpness: ``(channels,)`` for one per channel, or ``()`` for one in all.
    """
    _check_per_channel("beta", x, beta)
    y: Variable = x * sigmoid(as_variable(x) * _per_channel(beta, x))
    return y


@shares(ALONG_AXIS)
def crelu(x: Operand, axis: int = 1) -> Variable:
    """Join ``relu(x)`` and ``relu(-x)`` along `axis`.

    Returns:
        An array like `x`, but twice as long on that axis.
    """
    return relu(concat((x, -as_variable(x)), axis))


@shares(ELEMENTWISE)
def selu(
    x: Operand, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805
) -> Variable:
    """Return ``scale * elu(x, alpha)``. The defaults keep mean 0 and variance 1.

    Args:
        alpha: As in `elu`.
        scale: The factor for the whole result.
    """
    return elu(x, alpha) * scale


@shares(ALONG_AXIS)
def maxout(x: Operand, pool_size: int, axis: int = 1) -> Variable:
    """Return the largest of each run of `pool_size` elements along `axis`.

    Args:
        pool_size: The length of a run. It must divide that of the axis.

    Returns:
        An array like `x`, but `pool_size` times shorter on that axis.
    """
    if pool_size < 1:
        raise ValueError(f"pool_size must be positive, but is {pool_size}.")
    check_axis(x, axis)
    axis %= x.ndim
    pools, rest = divmod(x.shape[axis], pool_size)
    if rest:
        raise InvalidType(f"Axis {axis} of x {x.shape} does not divide into runs of {pool_size}.")
    runs = reshape(x, (*x.shape[:axis], pools, pool_size, *x.shape[axis + 1 :]))
    return extrema.max(runs, axis + 1)


@recorded_whole
@shares(ELEMENTWISE)
def rrelu(
    x: Operand,
    l: float = 1 / 8,  # noqa: E741
    u: float = 1 / 3,
    *,
    r: Array | None = None,
    return_r: bool = False,
) -> Any:
    """Multiply each negative element by a slope drawn between `l` and `u`.

    Unless ``config.train`` is set, the slope is their mean.

    Args:
        l: The least slope, 0 or more.
        u: The upper bound of the slopes, below 1.
        r: The slopes to train with, in the shape of `x`, in place of new ones.
        return_r: Return the result and the slopes.
    """
    if not 0 <= l < u < 1:
        raise ValueError(f"The slopes need bounds with 0 <= l < u < 1, not l={l} and u={u}.")
    check_floats(x)
    x, xp = as_variable(x), get_array_module(x)
    if not config.train:
        r = xp.full(x.shape, (l + u) / 2, x.dtype)
    elif r is None:
        r = xp.asarray(xp.random.uniform(l, u, x.shape), x.dtype)
    check_shape("r", r, x.shape)
    y = where(peek(x) < 0, x * r, x)
    return (y, r) if return_r else y


@graph_form(rrelu)
def _rrelu_in_graph(g: Any, x: Any, low: float, high: float, r: Any, return_r: bool) -> Any:
    if return_r or (config.train and r is None):
        return None
    if config.train:
        return g("where", g("less", x, 0), g("mul", x, r), x)
    return g("leaky_relu", x, slope=(low + high) / 2)
