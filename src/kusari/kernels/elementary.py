"""Elementary and special functions, under their names in NumPy or in `scipy.special`.

The native versions cover the usual arguments. They leave a NaN or an infinity at any other, and the
library then computes those elements, with its own special cases and warnings.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated_as_is
from kusari.kernels.special import check_available, special
from kusari.utils.array import Array
from kusari.utils.dtypes import at_least_float32, cast_like

_SPECIAL = [
    "erfc", "erfcx", "ndtr", "log_ndtr", "erfinv", "erfcinv", "ndtri", "gammaln", "digamma",
    "trigamma",
]  # fmt: skip
UNARY = [
    "exp", "log", "sqrt", "rsqrt", "sign", "expm1", "log1p", "log2", "log10", "sin", "cos", "tan",
    "arcsin", "arccos", "arctan", "sinh", "cosh", "arctanh", *_SPECIAL,
]  # fmt: skip
BINARY = ["power", "arctan2", "fmod", "zeta"]
_NUMBERS = {name: number for names in (UNARY, BINARY) for number, name in enumerate(names)}
_IN_SCIPY = frozenset([*_SPECIAL, "zeta"])


def _from_library(name: str, *xs: Array) -> Array:
    if name == "trigamma":
        return special("polygamma", 1, *xs)
    if name in _IN_SCIPY:
        return special(name, *xs)
    xp = get_array_module(*xs)
    return 1 / xp.sqrt(*xs) if name == "rsqrt" else getattr(xp, name)(*xs)


@accelerated_as_is
def unary(x: Array, function: int) -> tuple[Array, float]:
    """Return one of `UNARY` of `x`, and whether elements are left to the library."""
    return _from_library(UNARY[function], x), False


@accelerated_as_is
def binary(a: Array, b: Array, function: int) -> tuple[Array, float]:
    return _from_library(BINARY[function], a, b), False


def elementary(name: str, *xs: Array) -> Array:
    """Return the function of this name, which may be any that the array module has."""
    x = xs[-1]
    is_narrow = type(x) is np.ndarray and x.dtype.char in "ef" and x.dtype == xs[0].dtype
    if not (is_narrow and name in _NUMBERS):
        return _from_library(name, *xs)
    if x.dtype.char == "e":
        return cast_like(elementary(name, *at_least_float32(xs)), x)
    if name in _IN_SCIPY:
        check_available(name)  # whatever the values
    kernel: Callable[..., Any] = unary if len(xs) == 1 else binary
    y, is_unfinished = kernel(*xs, _NUMBERS[name])
    if is_unfinished:
        left = ~np.isfinite(y)
        y[left] = _from_library(name, *(np.broadcast_to(x, y.shape)[left] for x in xs))
    return y
