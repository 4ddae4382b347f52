"""Batch norm and sums, over the columns of a matrix."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from kusari.kernels.gpu.launch import (
    BLOCK,
    by_value,
    dense,
    empty,
    fused,
    launch,
    memory_order,
    threads_for,
)
from kusari.utils.array import GpuArray as Array

_ENOUGH_BLOCKS = 1024  # to fill a large GPU
_FLOAT64 = np.dtype(np.float64)


class _Tiling(NamedTuple):
    grid: tuple[int, int]
    matrix: np.ndarray  # the source's Matrix


@functools.lru_cache(maxsize=1024)
def _tiles(rows: int, width: int, lanes: int) -> _Tiling:
    across = min(32, 1 << (width // lanes - 1).bit_length())
    tiles = -(-width // (across * lanes))
    chunks = min(-(-rows // (4 * BLOCK // across)), -(-_ENOUGH_BLOCKS // tiles))
    return _Tiling((tiles, chunks), by_value(rows, width, lanes, across))


def _tiling(x: Array, *others: Array) -> _Tiling:
    """Four columns go to a thread, if they begin on a multiple of 16 bytes in every array."""
    rows, width = x.shape
    misfit = x.data.ptr | 4 * width
    for other in others:
        if other is not None:
            misfit |= other.data.ptr
    return _tiles(rows, width, 1 if misfit % 16 else 4)


def fit(x: Array, *vectors: Array) -> bool:
    """Tell whether each vector has an entry for each column; the plain kernels also broadcast."""
    columns = x.shape[1:]
    return all(vector.shape == columns for vector in vectors)


def _reduce(partial: str, inputs: tuple[Array, ...], finish: str, *args: Any) -> None:
    """Sum chunks of rows with one kernel, and give their sums and `args` to a second."""
    (grid, matrix), width = _tiling(*inputs), inputs[0].shape[1]
    sums = empty(width, grid[1], 2, dtype=_FLOAT64)
    launch("columns", partial, grid, BLOCK, *inputs, sums, matrix)
    launch("columns", finish, (width,), threads_for(grid[1]), sums, *args, grid[1])


def _affine(x: Array, *others: Array) -> Array:
    y, (grid, matrix) = empty(*x.shape), _tiling(x, *others)
    launch("columns", "column_affine", grid, BLOCK, x, *others, y, matrix)
    return y


def _vectors(x: Array, count: int) -> list[Array]:
    width = x.shape[1]
    return [empty(width) for _ in range(count)]


def sums_with(gy: Array, x: Array, mean: Array) -> tuple[Array, ...]:
    """Return the column sums of `gy` and of ``gy * (x - mean)``. `mean` may be None."""
    _reduce("partial_sums", (gy, x, mean), "finish_sums", *(sums := _vectors(gy, 2)), 1.0)
    return tuple(sums)


@fused
def column_moments(x: Array) -> Any:
    x, moments = dense(x), _vectors(x, 2)
    _reduce("partial_moments", (x,), "finish_moments", x, *moments, *[None] * 5, 0.0, 0.0, len(x))
    return tuple(moments)


@fused
def column_grad_sums(x: Array, gy: Array, mean: Array) -> Any:
    return sums_with(dense(gy), dense(x), dense(mean)) if fit(x, mean) else NotImplemented


@fused
def column_affine(x: Array, mean: Array, scale: Array, offset: Array) -> Any:
    if not fit(x, mean, scale, offset):
        return NotImplemented
    return _affine(dense(x), None, dense(mean), None, dense(scale), dense(offset))


@fused
def column_affine_grad(x: Array, gy: Array, *vectors: Array) -> Any:
    return _affine(*map(dense, (x, gy, *vectors))) if fit(x, *vectors) else NotImplemented


@fused
def batch_norm(
    x: Array, gamma: Array, beta: Array, running: tuple[Array, Array], eps: float, decay: float
) -> Any:
    for statistic in running:
        if statistic is not None and not (
            isinstance(statistic, type(x))
            and (statistic.dtype, statistic.size) == (x.dtype, x.shape[1])
            and statistic.flags.c_contiguous
            and statistic.data.device_id == x.data.device_id
        ):
            return NotImplemented
    if not fit(x, gamma, beta):
        return NotImplemented
    x, (mean, var, inv_std, scale) = dense(x), _vectors(x, 4)
    results = mean, var, dense(gamma), inv_std, scale, *running
    _reduce("partial_moments", (x,), "finish_moments", x, *results, eps, decay, len(x))
    return _affine(x, None, mean, None, scale, dense(beta)), mean, var, inv_std


@fused
def batch_norm_grad(
    x: Array, gy: Array, gamma: Array, mean: Array, inv_std: Array, with_x: bool
) -> Any:
    if not fit(x, gamma, mean, inv_std):
        return NotImplemented
    x, gy, gamma, mean, inv_std = map(dense, (x, gy, gamma, mean, inv_std))
    ggamma, gbeta, *terms = _vectors(x, 5)
    results = ggamma, gbeta, *terms
    _reduce("partial_sums", (gy, x, mean), "finish_slopes", gamma, inv_std, *results, len(x))
    return _affine(x, gy, mean, *terms) if with_x else None, ggamma, gbeta


@fused
def scaled_sum(x: Array, axes: tuple[int, ...], factor: float) -> Any:
    """Sum over the axes that come first in memory, as the gradient of a bias does."""
    shape, order = x.shape, memory_order(x.strides)[0]
    kept = tuple(axis for axis in range(x.ndim) if axis not in axes and axis - x.ndim not in axes)
    if kept and order[-len(kept) :] != kept:
        return NotImplemented
    total = empty(*[n if axis in kept else 1 for axis, n in enumerate(shape)])
    matrix = dense(x.transpose(order)).reshape(math.prod(shape) // total.size, total.size)
    _reduce("partial_sums", (matrix, None, None), "finish_sums", total, None, float(factor))
    return total
