"""The array type, and conversions that NumPy's scalars make necessary."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

__all__ = ["Array", "Axes", "Shape", "Sizes", "force_array", "size_of_shape"]

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
"""A NumPy array; or a CuPy array, which passes because CuPy has no annotations."""

GpuArray: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
"""One integer for all the spatial axes, or one for each."""


def force_array(x: Any, dtype: Any = None) -> Array:
    """Return `x` as an array; NumPy turns 0-d results into scalars, which Variables refuse.

    >>> force_array(np.float32(2)).shape
    ()
    """
    if np.isscalar(x):
        return np.array(x, dtype)
    return x if dtype is None else x.astype(dtype, copy=False)


def size_of_shape(shape: Sequence[int]) -> int:
    """Return the number of elements in an array of this shape."""
    return math.prod(shape)
