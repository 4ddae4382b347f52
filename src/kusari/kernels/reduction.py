"""Sums whose error does not grow with the number of terms."""

from __future__ import annotations

import numpy as np

from kusari.kernels.dispatch import accelerated
from kusari.utils.array import Array


@accelerated
def scaled_sum(x: Array, axes: tuple[int, ...], factor: float) -> Array:
    """Sum over `axes`, which stay with length 1, and multiply by `factor`."""
    if x.dtype.kind != "f":
        return x.sum(axes, x.dtype, keepdims=True)
    return (x.sum(axes, np.float64, keepdims=True) * factor).astype(x.dtype)
