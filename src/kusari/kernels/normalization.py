"""Batch norm over the columns of a matrix, layer norm over its rows, and group norm.

Each pass of batch norm is split into sums and a map, so that ranks can pool the sums in between.
"""

from __future__ import annotations

import numpy as np

from kusari.kernels.dispatch import accelerated
from kusari.utils.array import Array


def _sum(x: Array, axis: int) -> Array:
    return x.sum(axis, np.float64, keepdims=axis == 1).astype(x.dtype)


def _mean(x: Array, axis: int) -> Array:
    return (x.sum(axis, np.float64, keepdims=axis == 1) / max(x.shape[axis], 1)).astype(x.dtype)


@accelerated
def column_moments(x: Array) -> tuple[Array, Array]:
    """Return each column's mean and biased variance; zeros if there are no rows."""
    mean = _mean(x, 0)
    return mean, _mean((x - mean) ** 2, 0)


@accelerated
def column_affine(x: Array, mean: Array, scale: Array, offset: Array) -> Array:
    return (x - mean) * scale + offset


@accelerated
def column_grad_sums(x: Array, gy: Array, mean: Array) -> tuple[Array, Array]:
    """Return the column sums of `gy` and of ``gy * (x - mean)``."""
    return _sum(gy, 0), _sum(gy * (x - mean), 0)


@accelerated
def column_affine_grad(
    x: Array, gy: Array, mean: Array, scale: Array, slope: Array, offset: Array
) -> Array:
    return gy * scale + (x - mean) * slope + offset


def _standardized_rows(x: Array, eps: float) -> tuple[Array, Array]:
    centred = x - _mean(x, 1)
    inverse_std = (_mean(centred**2, 1) + eps) ** -0.5
    return centred * inverse_std, inverse_std


@accelerated
def layer_norm(x: Array, gamma: Array, beta: Array, eps: float) -> Array:
    return _standardized_rows(x, eps)[0] * gamma + beta


@accelerated
def layer_norm_grad(x: Array, gy: Array, gamma: Array, eps: float) -> tuple[Array, Array, Array]:
    """Return the gradients of `x`, gamma and beta."""
    unit, inverse_std = _standardized_rows(x, eps)
    g = gy * gamma
    gx = (g - _mean(g, 1) - unit * _mean(g * unit, 1)) * inverse_std
    return gx, _sum(gy * unit, 0), _sum(gy, 0)


def _group_means(x: Array, groups: int) -> Array:
    """Return, for each example and channel, the mean over the channel's group."""
    batch, positions, channels = x.shape
    sums = x.sum(1, np.float64).reshape(batch, 1, groups, channels // groups).sum(3)
    means = sums / max(positions * channels // groups, 1)
    return means.astype(x.dtype).repeat(channels // groups, 2)


def _standardized_groups(x: Array, groups: int, eps: float) -> tuple[Array, Array]:
    centred = x - _group_means(x, groups)
    inverse_std = (_group_means(centred**2, groups) + eps) ** -0.5
    return centred * inverse_std, inverse_std


@accelerated
def group_norm(x: Array, gamma: Array, beta: Array, groups: int, eps: float) -> Array:
    """`x` is ``(batch, positions, channels)``."""
    return _standardized_groups(x, groups, eps)[0] * gamma + beta


@accelerated
def group_norm_grad(
    x: Array, gy: Array, gamma: Array, groups: int, eps: float
) -> tuple[Array, Array, Array]:
    """Return the gradients of `x`, gamma and beta."""
    unit, inverse_std = _standardized_groups(x, groups, eps)
    g = gy * gamma
    gx = (g - _group_means(g, groups) - unit * _group_means(g * unit, groups)) * inverse_std
    return gx, *(terms.sum((0, 1), np.float64).astype(x.dtype) for terms in (gy * unit, gy))
