"""Maps that make each position of an axis a weighted sum of a few others.

Resizing and the pooling of regions are one such map along each axis of an image.
"""

from __future__ import annotations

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
