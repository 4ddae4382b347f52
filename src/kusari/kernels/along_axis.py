"""Running products, and indexing, along one axis, which is not negative."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated, accelerated_as_is
from kusari.kernels.embedding import add_at
from kusari.utils.array import Array, Shape


@accelerated
def running_product(x: Array, axis: int) -> Array:
    return x.cumprod(axis, np.float64).astype(x.dtype, copy=False)


@accelerated
def running_product_grad(x: Array, gy: Array, axis: int) -> Array:
    """It never divides, so zeros need no care."""
    totals, factors = (v.swapaxes(0, axis).astype(np.float64) for v in (gy, x))
    links, reach = factors[1:], 1
    while reach < len(totals):
        totals[:-reach] += links * totals[reach:]
        links, reach = links[:-reach] * links[reach:], 2 * reach
    totals[1:] *= factors[:-1].cumprod(0)
    return totals.swapaxes(0, axis).astype(x.dtype)


def index_along(shape: Shape, indexes: Array, axis: int) -> tuple[Any, ...]:
    """Return the index into an array of `shape` that takes `indexes` along `axis`."""
    xp, last = get_array_module(indexes), len(shape) - 1
    index = [xp.arange(n).reshape(n, *(1,) * (last - i)) for i, n in enumerate(shape)]
    index[axis] = indexes
    return tuple(index)


@accelerated_as_is
def take_along(x: Array, indexes: Array, axis: int) -> Array:
    return x[index_along(x.shape, indexes, axis)]


@accelerated
def add_along(gy: Array, indexes: Array, axis: int, length: int) -> Array:
    """The adjoint of `take_along`, for an `x` of this `length` along the axis."""
    gx = get_array_module(gy).zeros((*gy.shape[:axis], length, *gy.shape[axis + 1 :]), gy.dtype)
    add_at(gx, index_along(gx.shape, indexes, axis), gy)
    return gx
