"""Maps that make each position of an axis a weighted sum of a few others.

Resizing and the pooling of regions are one such map along each axis of an image.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated
from kusari.utils.array import Array

Taps = tuple[Array, Array]
"""Source positions and their weights, both ``(outputs, taps)``. A weight of 0 marks no tap."""


class AxisMap:
    """A sparse matrix: ``y[target] += weight * x[source]``, from arrays that broadcast together."""

    def __init__(self, target: Any, source: Any, weight: Any, out_size: int, in_size: int) -> None:
        target, source, weight = np.broadcast_arrays(target, source, weight)
        used = weight != 0
        self.target, self.source, self.weight = target[used], source[used], weight[used]
        self.out_size, self.in_size = out_size, in_size

    def _taps(self, rows: Array, columns: Array, length: int) -> Taps:
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
        shape = length, slots.max(initial=-1) + 1
        index, weight = np.zeros(shape, np.int32), np.zeros(shape)
        index[rows, slots], weight[rows, slots] = columns[order], self.weight[order]
        return index, weight

    @cached_property
    def forward(self) -> Taps:
        return self._taps(self.target, self.source, self.out_size)

    @cached_property
    def adjoint(self) -> Taps:
        return self._taps(self.source, self.target, self.in_size)


def linear_taps(position: Array, size: int) -> tuple[Array, Array]:
    """Return the two neighbours of each position and their weights, stacked on a last axis."""
    position = np.clip(position, 0, size - 1)
    below = position.astype(np.int64)
    fraction = position - below
    return np.stack([below, below + 1], -1), np.stack([1 - fraction, fraction], -1)


def _along(x: Array, axis: int, index: Array, weight: Array) -> Array:
    xp = get_array_module(x)
    total = None
    for sources, weights in zip(index.T, weight.T, strict=True):
        term = x.take(xp.asarray(sources), axis)
        if not weights.all():  # multiplying by 0 would let infinities through
            term[(slice(None),) * axis + (xp.asarray(np.flatnonzero(weights == 0)),)] = 0
        if (weights[weights != 0] != 1).any():
            term *= xp.asarray(weights, x.dtype).reshape((-1,) + (1,) * (x.ndim - 1 - axis))
        total = term if total is None else xp.add(total, term, out=total)
    if total is None:
        return xp.zeros((*x.shape[:axis], len(index), *x.shape[axis + 1 :]), x.dtype)
    return total


def resample(x: Array, rows: Taps, columns: Taps) -> Array:
    """Map the height and the width of a batch of images. Channels-last memory order is kept."""
    row_weight, column_weight = rows[1].astype(x.dtype), columns[1].astype(x.dtype)
    return resample_images(x, rows[0], row_weight, columns[0], column_weight)


@accelerated
def resample_images(
    x: Array, row_index: Array, row_weight: Array, column_index: Array, column_weight: Array
) -> Array:
    rows, columns = (row_index, row_weight), (column_index, column_weight)
    channels_last = x.shape[1] > 1 and abs(x.strides[1]) == x.itemsize
    steps = list(enumerate((rows, columns), 1 if channels_last else 2))
    if len(row_index) > x.shape[2]:
        steps.reverse()  # the width is the slower to gather along, so it goes while x is small
    if channels_last:
        x = x.transpose(0, 2, 3, 1)
    for axis, taps in steps:
        x = _along(x, axis, *taps)
    return x.transpose(0, 3, 1, 2) if channels_last else x


def _corners(x: Array, rows: Array, columns: Array) -> Iterator[tuple[Any, ...]]:
    """Yield each neighbour's index, whether it is inside, and its weights and their slopes."""
    sides = []
    for position, size in zip((rows, columns), x.shape[1:3], strict=True):
        position = position.clip(-2, size + 1)
        below = np.floor(np.nan_to_num(position))
        fraction, pixel = (position - below)[..., None], below.astype(np.int64)
        sides.append([(pixel, 1 - fraction, -1), (pixel + 1, fraction, 1)])
    for (row, a, a_slope), (column, b, b_slope) in itertools.product(*sides):
        inside = (row >= 0) & (row < x.shape[1]) & (column >= 0) & (column < x.shape[2])
        index = np.arange(len(x))[:, None], row * inside, column * inside
        yield index, inside[..., None], a * b, a_slope * b, a * b_slope


@accelerated
def sample_points(x: Array, rows: Array, columns: Array) -> Array:
    """Read ``(batch, height, width, channels)``, zero outside, at positions ``(batch, points)``."""
    corners = _corners(x, rows, columns)
    return np.sum([np.where(inside, x[at], 0) * w for at, inside, w, *_ in corners], 0)


@accelerated
def sample_points_grad(x: Array, rows: Array, columns: Array, gy: Array) -> tuple[Array, ...]:
    gx, g_rows, g_columns = map(np.zeros_like, (x, rows, columns))
    for at, inside, weight, row_slope, column_slope in _corners(x, rows, columns):
        np.add.at(gx, at, np.where(inside, gy * weight, 0))
        products = np.where(inside, gy * x[at], 0)
        g_rows += (products * row_slope).sum(2)
        g_columns += (products * column_slope).sum(2)
    return gx, g_rows, g_columns
