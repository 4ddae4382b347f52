"""Sums, extrema and sorting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable
from kusari.nnp.functions.table import Compute, axis_of, function
from kusari.utils.array import Shape


def _sorted_axes(x: Variable, axes: Shape) -> Shape:
    return tuple(sorted(axis_of(x, axis) for axis in axes))


def _reduction(reduce: Compute) -> Compute:
    def compute(x: Variable, *, axes: Shape, keep_dims: bool) -> Any:
        return reduce(x, _sorted_axes(x, axes), keepdims=keep_dims) if axes else F.identity(x)

    return compute


def _with_positions(values: Variable, positions: Variable, only_index: bool) -> Any:
    positions = F.cast(positions, np.float32)
    return positions if only_index else (values, positions)


def _extremum(reduce: Compute, locate: Compute) -> Compute:
    plain = _reduction(reduce)

    def compute(
        x: Variable, *, axes: Shape, keep_dims: bool, with_index: bool, only_index: bool
    ) -> Any:
        y = plain(x, axes=axes, keep_dims=keep_dims)
        if not (with_index or only_index):
            return y
        axes = _sorted_axes(x, axes)
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        rows = x.transpose(*kept, *axes).reshape(y.size, math.prod(x.shape[a] for a in axes))
        return _with_positions(y, locate(rows, 1).reshape(y.shape), only_index)

    return compute


function("Sum")(_reduction(F.sum))
function("Mean")(_reduction(F.mean))
function("Prod")(_reduction(F.prod))
function("Max")(_extremum(F.max, F.argmax))
function("Min")(_extremum(F.min, F.argmin))


@function("CumSum")
def _cumsum(x: Variable, *, axis: int, exclusive: bool, reverse: bool) -> Any:
    axis = axis_of(x, axis)
    x = F.flip(x, axis) if reverse else x
    if exclusive:
        x = F.pad(x, [(int(i == axis), 0) for i in range(x.ndim)], "constant")
        x = x[(*(slice(None),) * axis, slice(-1))]
    return F.flip(F.cumsum(x, axis), axis) if reverse else F.cumsum(x, axis)


@function("Sort")
def _sort(x: Variable, *, axis: int, reverse: bool, with_index: bool, only_index: bool) -> Any:
    values, positions = F.topk(x, x.shape[axis_of(x, axis)], axis, reverse)
    return _with_positions(values, positions, only_index) if with_index or only_index else values
