"""Normalizations that treat each example alone."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, as_variable
from kusari.autograd.function_node import Arrays
from kusari.functions.array.broadcasting import broadcast_to
from kusari.functions.checks import as_axes, check_axis, check_floats, check_shape
from kusari.functions.lengths import root_or_zero
from kusari.functions.linear_map import LinearMap
from kusari.functions.math.sums import Sum, mean
from kusari.functions.precision import cast_like
from kusari.functions.widening import widened
from kusari.utils.array import Array

__all__ = ["group_normalization", "local_response_normalization", "normalize", "rms_normalization"]


class NormalizeL2(Op):
    def __init__(self, eps: float = 1e-5, axis: Any = 1) -> None:
        self.eps, self.axis = float(eps), as_axes(axis)

    def check(self, x: Array) -> None:
        check_floats(x)
        check_axis(x, *(self.axis or ()))

    def _dot(self, a: Any, b: Any) -> Any:
        return Sum(self.axis, keepdims=True).on(a * b)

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


def normalize(x: Operand, eps: float = 1e-5, axis: Any = 1) -> Variable:
    """Return ``x / (norm + eps)``, with the Euclidean norm along `axis`: an integer or a tuple.

    >>> normalize(np.array([[3.0, 4.0]]), eps=0)
    variable([[0.6, 0.8]])
    """
    return NormalizeL2(eps, axis).apply((x,))[0]


def local_response_normalization(
    x: Operand, n: int = 5, k: float = 2, alpha: float = 1e-4, beta: float = 0.75
) -> Variable:
    """Return ``x / (k + alpha * s) ** beta``; s sums the squares within ``n // 2`` channels."""
    return LocalResponseNormalization(n, k, alpha, beta).apply((x,))[0]


@widened
def rms_normalization(x: Operand, gamma: Operand | None = None, eps: float = 1e-6) -> Variable:
    """Return ``gamma * x / sqrt(mean(x ** 2) + eps)``, with the mean over the last axis.

    Args:
        x: Floats with one axis or more.
        gamma: A vector as long as the last axis; None for no scaling.

    >>> rms_normalization(np.array([1.0, 7.0]), eps=0)
    variable([0.2, 1.4])
    """
    x = as_variable(x)
    y = x * (mean(x * x, -1, keepdims=True) + eps) ** -0.5
    if gamma is None:
        return y
    check_floats(gamma)
    check_shape("gamma", gamma, x.shape[-1:])
    return y * cast_like(gamma, x)


@widened
def group_normalization(
    x: Operand, groups: int, gamma: Operand, beta: Operand, eps: float = 1e-5
) -> Variable:
    """Standardize each example's `groups` runs of channels, then scale and shift each channel.

    Args:
        x: ``(batch, channels, ...)``.
        gamma, beta: ``(channels,)``.
    """
    check_floats(x)
    check_axis(x, 1)
    check_floats(gamma, beta)
    batch, channels, *spatial = x.shape
    if operator.index(groups) < 1 or channels % groups:
        raise ValueError(f"x {x.shape} has {channels} channels, which make no {groups} groups.")
    check_shape("gamma", gamma, (channels,))
    check_shape("beta", beta, (channels,))
    per_channel = (channels,) + (1,) * len(spatial)
    gamma, beta = (cast_like(p, x).reshape(per_channel) for p in (gamma, beta))

    def group_mean(values: Operand) -> Variable:
        # One entry per channel, not per group, keeps the inner loops over `x` long.
        split = mean(values, tuple(range(2, x.ndim))).reshape(batch, groups, channels // groups)
        return broadcast_to(mean(split, 2, keepdims=True), split.shape).reshape(batch, *per_channel)

    centred = x - group_mean(x)
    return centred * ((group_mean(centred * centred) + eps) ** -0.5 * gamma) + beta
