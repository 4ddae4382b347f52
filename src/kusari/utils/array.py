"""The array type, and conversions that NumPy's scalars make necessary."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

__all__ = ["Array", "Shape", "force_array", "size_of_shape"]

Array: TypeAlias = Any
"""A ``numpy.ndarray`` or a ``cupy.ndarray``; the two share no base class."""

Shape: TypeAlias = tuple[int, ...]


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
