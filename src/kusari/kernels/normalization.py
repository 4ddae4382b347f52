"""Batch norm over the columns of a matrix, layer norm over its rows, and group norm.

Each pass of batch norm is made of sums and a map, so that ranks can pool the sums in between.
"""

from __future__ import annotations

from collections.abc import Sequence

from kusari.kernels.dispatch import accelerated, accelerated_as_is
from kusari.kernels.staging import wide_sum
from kusari.utils.array import Array

Running = tuple[Array | None, Array | None]
"""Batch norm's running mean and variance."""


def _sum(x: Array, axis: int) -> Array:
    total = wide_sum(x, (axis,)).astype(x.dtype)
    return total if axis else total[0]


def _mean(x: Array, axis: int) -> Array:
    mean = (wide_sum(x, (axis,)) / max(x.shape[axis], 1)).astype(x.dtype)
    return mean if axis else mean[0]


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


def move_statistics(running: Running, mean: Array, var: Array, count: int, decay: float) -> None:
    """Blend in the moments of `count` values, the variance without its bias."""
    for statistic, latest in zip(running, (mean, var * (count / max(count - 1, 1))), strict=True):
        if statistic is not None:
            kept = decay * statistic.astype(latest.dtype)
            statistic[...] = kept + (1 - decay) * latest.reshape(statistic.shape)


def normalized_by(
    x: Array, gamma: Array, beta: Array, mean: Array, var: Array, eps: float
) -> tuple[Array, Array, Array, Array]:
    """Return what `batch_norm` does, for moments that are given."""
    inv_std = (var + eps) ** -0.5
    return column_affine(x, mean, gamma * inv_std, beta), mean, var, inv_std


@accelerated_as_is
def batch_norm(
    x: Array, gamma: Array, beta: Array, running: Running, eps: float, decay: float
) -> tuple[Array, Array, Array, Array]:
    """Return the result, the mean, the variance and ``(var + eps) ** -0.5``, and move `running`."""
    mean, var = column_moments(x)
    if len(x):
        move_statistics(running, mean, var, len(x), decay)
    return normalized_by(x, gamma, beta, mean, var, eps)


def gradients_by(
    sums: Sequence[Array], count: int, x: Array, gy: Array, gamma: Array, mean: Array,
    inv_std: Array, with_x: bool,
) -> tuple[Array | None, Array, Array]:  # fmt: skip
    """Return what `batch_norm_grad` does, from the `column_grad_sums` of `count` rows."""
    gbeta, ggamma = sums[0], sums[1] * inv_std
    if not with_x:
        return None, ggamma, gbeta
    scale = gamma * inv_std
    share = scale / -max(count, 1)
    gx = column_affine_grad(x, gy, mean, scale, share * ggamma * inv_std, share * gbeta)
    return gx, ggamma, gbeta


@accelerated_as_is
def batch_norm_grad(
    x: Array, gy: Array, gamma: Array, mean: Array, inv_std: Array, with_x: bool
) -> tuple[Array | None, Array, Array]:
    """Return the gradients of `x`, gamma and beta."""
    return gradients_by(column_grad_sums(x, gy, mean), len(x), x, gy, gamma, mean, inv_std, with_x)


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


def _rows_of_unit_rms(x: Array, eps: float) -> tuple[Array, Array]:
    inverse_rms = (_mean(x * x, 1) + eps) ** -0.5
    return x * inverse_rms, inverse_rms


@accelerated
def rms_norm(x: Array, gamma: Array, eps: float) -> Array:
    return _rows_of_unit_rms(x, eps)[0] * gamma


@accelerated
def rms_norm_grad(x: Array, gy: Array, gamma: Array, eps: float) -> tuple[Array, Array]:
    """Return the gradients of `x` and gamma."""
    unit, inverse_rms = _rows_of_unit_rms(x, eps)
    g = gy * gamma
    return (g - unit * _mean(g * unit, 1)) * inverse_rms, _sum(gy * unit, 0)


def _group_means(x: Array, groups: int) -> Array:
    """Return, for each example and channel, the mean over the channel's group."""
    batch, positions, channels = x.shape
    sums = wide_sum(x, (1,)).reshape(batch, 1, groups, channels // groups).sum(3)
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
    return gx, *(wide_sum(terms, (0, 1))[0, 0].astype(x.dtype) for terms in (gy * unit, gy))
