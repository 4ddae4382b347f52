"""Reductions that keep a whole GPU busy.

CuPy gives a reduction one block for up to 32 results, however many terms they have. So a large one
with few results goes in two stages, of which the first has many.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from kusari.backend import get_array_module
from kusari.utils.array import Array, Shape

_ENOUGH_RESULTS = 2**15
_LARGE = 2**18


def staged(x: Array, axes: Shape, reduce: Callable[[Array, Shape], Array]) -> Array:
    """Return ``reduce(x, axes)``, which must keep those axes and be indifferent to grouping."""
    if x.size < _LARGE or isinstance(x, np.ndarray):
        return reduce(x, axes)
    axes = tuple(sorted(axis % x.ndim for axis in axes))
    results = x.size // math.prod(x.shape[axis] for axis in axes)
    if 2 * results > _ENOUGH_RESULTS:
        return reduce(x, axes)
    # The first stage keeps whole axes, and then a part of one, until it has enough results.
    position = 0
    while results * x.shape[axes[position]] < _ENOUGH_RESULTS:
        results *= x.shape[axes[position]]
        position += 1
    axis, groups = axes[position], -(-_ENOUGH_RESULTS // results)
    length, before = x.shape[axis], (slice(None),) * axis
    whole = length - length % groups
    grouped = x[(*before, slice(whole))].reshape(*x.shape[:axis], -1, groups, *x.shape[axis + 1 :])
    later = axes[position + 1 :]
    partial = reduce(grouped, (axis, *(other + 1 for other in later))).squeeze(axis)
    if whole < length:
        rest = staged(x[(*before, slice(whole, None))], later, reduce)
        partial = get_array_module(x).concatenate((partial, rest), axis)
    return reduce(partial, axes)


def wide_sum(x: Array, axes: Shape) -> Array:
    """Sum in float64 over `axes`, which stay with length 1."""
    return staged(x, axes, lambda terms, over: terms.sum(over, np.float64, keepdims=True))
