"""Reductions along axes. The error of the sums does not grow with the number of terms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated
from kusari.kernels.selection import masked
from kusari.kernels.staging import staged, wide_sum
from kusari.utils.array import Array


@accelerated
def scaled_sum(x: Array, axes: tuple[int, ...], factor: float) -> Array:
    """Sum over `axes`, which stay with length 1, and multiply by `factor`."""
    if x.dtype.kind != "f":
        return x.sum(axes, x.dtype, keepdims=True)
    return (wide_sum(x, axes) * factor).astype(x.dtype)


def divided(summer: Callable[..., Array], x: Array, over: Any, divisor: float) -> Array:
    """Divide a kernel's sums. Its float64 reciprocal is good enough for narrower dtypes only."""
    is_enough = x.itemsize < 8 or divisor == 1
    return summer(x, over, 1 / divisor) if is_enough else summer(x, over, 1.0) / divisor


@accelerated
def running_sum(x: Array, axis: int, backwards: bool) -> Array:
    """Return the sum up to each element along `axis`; with `backwards`, from each element on."""
    turn = (*[slice(None)] * axis, slice(None, None, -1 if backwards else 1))
    return x[turn].cumsum(axis, np.float64)[turn].astype(x.dtype, copy=False)


@accelerated
def extreme(x: Array, axes: tuple[int, ...], largest: bool) -> Array:
    """Return the maximum or minimum over `axes`, which stay with length 1."""
    name = "max" if largest else "min"
    return staged(x, axes, lambda values, over: getattr(values, name)(over, keepdims=True))


@accelerated
def extreme_grad(x: Array, y: Array, gy: Array) -> Array:
    return masked(x == y, gy)


def count_ties(x: Array, y: Array, axes: tuple[int, ...]) -> Array:
    """Count the elements of `x` that equal their extreme in `y`; 1 where that is NaN."""
    xp = get_array_module(x)
    return xp.maximum(scaled_sum(extreme_grad(x, y, xp.ones_like(y)), axes, 1.0), 1)


def shared_extreme_grad(x: Array, y: Array, gy: Array, axes: tuple[int, ...]) -> Array:
    """Like `extreme_grad`, but equal extremes share their gradient."""
    if type(x) is np.ndarray:  # ties are rare, and on the host it is cheap to ask
        gx = extreme_grad(x, y, gy)
        if (scaled_sum(gx, axes, 1.0) == gy).all():
            return gx
    return extreme_grad(x, y, gy / count_ties(x, y, axes))
