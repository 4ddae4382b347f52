"""Softmax, cross-entropy, normalizations and sums, over the rows or the columns of a matrix."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kusari.kernels.gpu.launch import (
    BLOCK,
    dense,
    empty,
    fused,
    launch,
    memory_order,
    threads_for,
)
from kusari.utils.array import Array

_ENOUGH_BLOCKS = 1024  # to fill a large GPU


def _fit(x: Array, *vectors: Array) -> bool:
    """Tell whether each vector has an entry for each column; the plain kernels also broadcast."""
    return all(vector.shape == x.shape[1:] for vector in vectors)


def _by_rows(name: str, inputs: tuple[Array, ...], *rest: Any) -> Any:
    """Launch a block for each row of the first input, and return the first of `rest`."""
    rows, width = inputs[0].shape
    launch("rows", name, (rows,), threads_for(width), *map(dense, inputs), *rest, width)
    return rest[0]


@fused
def softmax(x: Array) -> Any:
    return _by_rows("softmax", (x,), empty(*x.shape))


@fused
def softmax_grad(y: Array, gy: Array) -> Any:
    return _by_rows("softmax_grad", (y, gy), empty(*y.shape))


@fused
def log_softmax(x: Array) -> Any:
    return _by_rows("log_softmax", (x,), empty(*x.shape))


@fused
def log_softmax_grad(y: Array, gy: Array) -> Any:
    return _by_rows("log_softmax_grad", (y, gy), empty(*y.shape))


@fused
def cross_entropy(x: Array, labels: Array) -> Any:
    return _by_rows("cross_entropy", (x, labels), empty(len(x)))


@fused
def cross_entropy_grad(x: Array, labels: Array, gy: Array) -> Any:
    return _by_rows("cross_entropy_grad", (x, labels, gy), empty(*x.shape))


@fused
def layer_norm(x: Array, gamma: Array, beta: Array, eps: float) -> Any:
    if not _fit(x, gamma, beta):
        return NotImplemented
    return _by_rows("layer_norm", (x, gamma, beta), empty(*x.shape), float(eps))


@fused
def layer_norm_grad(x: Array, gy: Array, gamma: Array, eps: float) -> Any:
    if not _fit(x, gamma):
        return NotImplemented
    gy, units = dense(gy), empty(*x.shape)
    gx = _by_rows("layer_norm_grad", (x, gy, gamma), empty(*x.shape), units, float(eps))
    gbeta, ggamma = _column_sums(gy, units, None)
    return gx, ggamma, gbeta


def _grid(rows: int, width: int) -> tuple[int, int]:
    tiles = -(-width // 32)
    return tiles, min(-(-rows // 32), -(-_ENOUGH_BLOCKS // tiles))


def _column_sums(gy: Array, x: Array, mean: Array, factor: float = 1.0) -> tuple[Array, Array]:
    tiles, chunks = grid = _grid(*gy.shape)
    width = gy.shape[1]
    partial, sums = empty(chunks, width, 2, dtype=np.float64), (empty(width), empty(width))
    launch("columns", "partial_sums", grid, BLOCK, gy, x, mean, partial, *gy.shape)
    launch("columns", "finish_sums", (tiles,), BLOCK, partial, *sums, factor, chunks, width)
    return sums


@fused
def column_moments(x: Array) -> Any:
    x, (rows, width) = dense(x), x.shape
    tiles, chunks = grid = _grid(rows, width)
    partial, moments = empty(chunks, width, 2, dtype=np.float64), (empty(width), empty(width))
    launch("columns", "partial_moments", grid, BLOCK, x, partial, rows, width)
    launch("columns", "finish_moments", (tiles,), BLOCK, partial, x, *moments, rows, chunks, width)
    return moments


@fused
def column_grad_sums(x: Array, gy: Array, mean: Array) -> Any:
    return _column_sums(dense(gy), dense(x), dense(mean)) if _fit(x, mean) else NotImplemented


def _by_columns(name: str, *inputs: Array) -> Array:
    y = empty(*inputs[0].shape)
    launch("columns", name, _grid(*y.shape), BLOCK, *map(dense, inputs), y, *y.shape)
    return y


@fused
def column_affine(x: Array, *vectors: Array) -> Any:
    return _by_columns("column_affine", x, *vectors) if _fit(x, *vectors) else NotImplemented


@fused
def column_affine_grad(x: Array, gy: Array, *vectors: Array) -> Any:
    if not _fit(x, *vectors):
        return NotImplemented
    return _by_columns("column_affine_grad", x, gy, *vectors)


@fused
def scaled_sum(x: Array, axes: tuple[int, ...], factor: float) -> Any:
    """Sum over the axes that come first in memory, as the gradient of a bias does."""
    kept = [axis for axis in range(x.ndim) if axis not in axes and axis - x.ndim not in axes]
    order = memory_order(x)[0]
    if not kept or order[-len(kept) :] != kept:
        return NotImplemented
    matrix = dense(x.transpose(order)).reshape(-1, math.prod(x.shape[axis] for axis in kept))
    shape = [n if axis in kept else 1 for axis, n in enumerate(x.shape)]
    return _column_sums(matrix, None, None, float(factor))[0].reshape(shape)
