"""Normalizations that treat each example alone."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, as_variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.checks import as_axes, check_axis, check_floats, check_shape
from kusari.functions.lengths import root_or_zero
from kusari.functions.linear_map import LinearMap
from kusari.functions.math.arithmetic import times
from kusari.functions.math.sums import Sum, mean
from kusari.functions.normalization.batch import standardized_vjp
from kusari.functions.normalization.lone_values import warn_of_lone_values
from kusari.functions.shared_docs import ALONG_AXIS, ELEMENTWISE, NORMALIZING
from kusari.kernels.layout import as_matrix
from kusari.kernels.normalization import group_norm, group_norm_grad, rms_norm, rms_norm_grad
from kusari.utils.array import Array, Axes
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import cast_like, widened

__all__ = ["group_normalization", "local_response_normalization", "normalize", "rms_normalization"]


class NormalizeL2(Op):
    def __init__(self, eps: float = 1e-5, axis: Any = 1) -> None:
        self.eps, self.axis = float(eps), as_axes(axis)

    def check(self, x: Array) -> None:
        check_floats(x)
        check_axis(x, *(self.axis or ()))

    def _dot(self, a: Any, b: Any) -> Any:
        return Sum(self.axis, keepdims=True).on(times(a, b))

    @widened
    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0,)
        (x,) = inputs
        return (x / (self._dot(x, x) ** 0.5 + self.eps),)

    @widened
    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Sequence[Any]:
        squares = self._dot(x, x)
        divisor = root_or_zero(squares) + self.eps
        along_x = self._dot(gy, x) / divisor * root_or_zero(squares, -0.5)
        return ((gy - x * along_x) / divisor,)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("normalize", x, axes=Sum(self.axis).axes(x.shape), eps=self.eps)


class _NeighbourSum(LinearMap):
    """Adds to each channel the `reach` channels on either side."""

    def __init__(self, reach: int) -> None:
        self.reach = reach

    def map(self, x: Array) -> Array:
        total = x.copy(order="K")
        for distance in range(1, self.reach + 1):
            total[:, distance:] += x[:, :-distance]
            total[:, :-distance] += x[:, distance:]
        return total

    adjoint = map


class LocalResponseNormalization(Op):
    def __init__(self, n: int = 5, k: float = 2, alpha: float = 1e-4, beta: float = 0.75) -> None:
        self.n, self.k, self.alpha, self.beta = n, float(k), float(alpha), float(beta)

    def check(self, x: Array) -> None:
        check_floats(x)
        check_axis(x, 1)

    def _energy(self, x: Any) -> Any:
        return _NeighbourSum(self.n // 2).on(x * x) * self.alpha + self.k

    @widened
    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0,)
        (x,) = inputs
        return (x * self._energy(x) ** -self.beta,)

    @widened
    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Sequence[Any]:
        energy = self._energy(x)
        direct = gy * energy**-self.beta
        through_energy = _NeighbourSum(self.n // 2).on(direct * x / energy)
        return (direct - x * through_energy * (2 * self.alpha * self.beta),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("lrn", x, n=self.n // 2 * 2 + 1, k=self.k, alpha=self.alpha, beta=self.beta)


class GroupNormalization(Op):
    """Inputs: x, gamma, beta."""

    graph_op = "group_norm"
    fresh_grads = True

    def __init__(self, groups: int, eps: float = 1e-5) -> None:
        self.groups, self.eps = operator.index(groups), float(eps)

    def check(self, x: Array, gamma: Array, beta: Array) -> None:
        check_floats(x)
        check_axis(x, 1)
        check_floats(gamma, beta)
        if self.groups < 1 or x.shape[1] % self.groups:
            raise ValueError(
                f"x {x.shape} has {x.shape[1]} channels, which make no {self.groups} groups."
            )
        check_shape("gamma", gamma, x.shape[1:2])
        check_shape("beta", beta, x.shape[1:2])

    def _stacked(self, x: Array) -> Array:
        return as_matrix(x.shape, (1,))(x).reshape(len(x), math.prod(x.shape[2:]), x.shape[1])

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        x, gamma, beta = (cast_like(array, inputs[0]) for array in inputs)
        if math.prod(x.shape[1:]) == self.groups:
            warn_of_lone_values("Group normalization", "group", "Use fewer groups than channels.")
        y = group_norm(self._stacked(x), gamma, beta, self.groups, self.eps)
        return (as_matrix(x.shape, (1,)).restore(y),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any, gamma: Any) -> Sequence[Any]:
        if isinstance(gy, Variable):
            gx, *others = self._recorded_vjp(gy, x, cast_like(gamma, x))
        else:
            operands = self._stacked(x), self._stacked(gy), cast_like(gamma, x)
            gx, *others = group_norm_grad(*operands, self.groups, self.eps)
            gx = as_matrix(x.shape, (1,)).restore(gx)
        return gx, *(cast_like(g, gamma) for g in others)

    @widened
    def _recorded_vjp(self, gy: Any, x: Any, gamma: Any) -> tuple[Any, ...]:
        split = len(x), self.groups, x.shape[1] // self.groups, math.prod(x.shape[2:])
        operands = x.reshape(split), gy.reshape(split), gamma.reshape(*split[1:3], 1)
        gx, unsummed = standardized_vjp(*operands, (2, 3), self.eps)
        return gx.reshape(x.shape), *(Sum((0, 3)).on(g).reshape(gamma.shape) for g in unsummed)


class RMSNormalization(Op):
    """Inputs: x, and optionally gamma."""

    fresh_grads = True

    def __init__(self, eps: float = 1e-6) -> None:
        self.eps = float(eps)

    def check(self, x: Array, gamma: Array | None = None) -> None:
        check_floats(x)
        check_axis(x, -1)
        if gamma is not None:
            check_shape("gamma", gamma, x.shape[-1:])

    def _operands(self, x: Array, gamma: Array | None = None) -> tuple[Any, Array]:
        gamma = get_array_module(x).ones(x.shape[-1], x.dtype) if gamma is None else gamma
        return as_matrix(x.shape, (x.ndim - 1,)), gamma

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = tuple(range(len(inputs)))
        rows, gamma = self._operands(*inputs)
        return (rows.restore(rms_norm(rows(inputs[0]), gamma, self.eps)),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any, *gamma: Any) -> Sequence[Any]:
        if not isinstance(gy, Variable):
            rows, gains = self._operands(x, *gamma)
            gx, ggamma = rms_norm_grad(rows(x), rows(gy), gains, self.eps)
            return (rows.restore(gx), ggamma)[: 1 + len(gamma)]
        inverse_rms = (mean(x * x, -1, keepdims=True) + self.eps) ** -0.5
        unit, g = x * inverse_rms, gy * gamma[0] if gamma else gy
        gx = (g - unit * mean(g * unit, -1, keepdims=True)) * inverse_rms
        return gx, *(reduced_to(gy * unit, gains.shape) for gains in gamma)

    def to_graph(self, g: Any, x: Any, *gamma: Any) -> Any:
        squares = g.reduce("mean", g("mul", x, x), (-1,))
        y = g("mul", x, g("rsqrt", g("add", squares, self.eps)))
        return g("mul", y, *gamma) if gamma else y


@shares(ALONG_AXIS)
def normalize(x: Operand, eps: float = 1e-5, axis: Axes = 1) -> Variable:
    """Return ``x / (norm + eps)``, with the Euclidean norm along `axis`.

    Args:
        eps: Added to the norm.
        axis: An axis, or a tuple of axes.

    >>> normalize(np.array([[3.0, 4.0]]), eps=0)
    variable([[0.6, 0.8]])
    """
    return NormalizeL2(eps, axis).apply((x,))[0]


@shares(ELEMENTWISE)
def local_response_normalization(
    x: Operand, n: int = 5, k: float = 2, alpha: float = 1e-4, beta: float = 0.75
) -> Variable:
    """Return ``x / (k + alpha * s) ** beta``, where s sums the squares of neighbouring channels.

    Args:
        x: ``(batch, channels, ...)``.
        n: The width of the neighbourhood: ``n // 2`` channels on each side.
        k: Added to the scaled sum.
        alpha: The factor for the sum. It is not divided by `n`.
        beta: The exponent.
    """
    return LocalResponseNormalization(n, k, alpha, beta).apply((x,))[0]


@widened
def rms_normalization(x: Operand, gamma: Operand | None = None, eps: float = 1e-6) -> Variable:
    """Return ``gamma * x / sqrt(mean(x ** 2) + eps)``, with the mean over the last axis.

    Args:
        x: Floats with one axis or more.
        gamma: A vector as long as the last axis; None for no scaling.
        eps: Added to the mean square.

    Returns:
        An array in the shape and dtype of `x`.

    >>> rms_normalization(np.array([1.0, 7.0]), eps=0)
    variable([0.2, 1.4])
    """
    x = as_variable(x)
    if gamma is None:
        return RMSNormalization(eps).apply((x,))[0]
    check_floats(gamma)
    return RMSNormalization(eps).apply((x, cast_like(gamma, x)))[0]


@shares(NORMALIZING)
def group_normalization(
    x: Operand, groups: int, gamma: Operand, beta: Operand, eps: float = 1e-5
) -> Variable:
    """Standardize each example's `groups` runs of channels, then scale and shift each channel.

    Args:
        x: ``(batch, channels, ...)``.
        groups: Must divide the channels. One gives layer normalization, and one per channel gives
            instance normalization.
        gamma: The scales, ``(channels,)``.
        beta: The offsets, ``(channels,)``.
    """
    return GroupNormalization(groups, eps).apply((x, gamma, beta))[0]
