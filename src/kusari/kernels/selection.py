"""Choosing by a mask. NumPy's `where` stalls on every irregular step, so large arrays use bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.backend import get_array_module
from kusari.utils.array import Array

_SMALL = 2048  # elements


def _suits_bits(mask: Array, x: Array) -> bool:
    return mask.size > _SMALL and type(x) is np.ndarray and x.dtype.char in "efd"


def _bits(x: Array) -> Any:
    return x.view(f"u{x.itemsize}")


def masked(mask: Array, x: Array) -> Array:
    """Return `x` where `mask` is true, and 0 elsewhere."""
    if _suits_bits(mask, x):
        return (_bits(x) * mask).view(x.dtype)
    return get_array_module(x).where(mask, x, x.dtype.type(0))


def choose(mask: Array, a: Array, b: Array) -> Array:
    """Return `a` where `mask` is true, and `b` elsewhere."""
    if _suits_bits(mask, a) and a.dtype == b.dtype:
        result = (_bits(a) ^ _bits(b)) * mask
        result ^= _bits(b)
        return result.view(a.dtype)
    return get_array_module(a).where(mask, a, b)
