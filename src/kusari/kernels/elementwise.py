"""Arithmetic on arrays that broadcast together. Results keep the operands' memory order."""

from __future__ import annotations

import numpy as np

from kusari.kernels.dispatch import accelerated_as_is
from kusari.kernels.elementary import elementary
from kusari.utils.array import Array
from kusari.utils.dtypes import widened


def _are_many_halves(a: Array, b: Array) -> bool:
    """NumPy also computes float16 in float32, but converts one element at a time."""
    return type(a) is type(b) is np.ndarray and a.dtype == b.dtype == "e" and a.size + b.size > 4096


@accelerated_as_is
def add(a: Array, b: Array) -> Array:
    return widened(add)(a, b) if _are_many_halves(a, b) else a + b


@accelerated_as_is
def add_into(total: Array, addend: Array) -> None:
    if _are_many_halves(total, addend):
        total[...] = add(total, addend)
    else:
        total += addend


@accelerated_as_is
def subtract(a: Array, b: Array) -> Array:
    return widened(subtract)(a, b) if _are_many_halves(a, b) else a - b


@accelerated_as_is
def multiply(a: Array, b: Array) -> Array:
    return widened(multiply)(a, b) if _are_many_halves(a, b) else a * b


@accelerated_as_is
def divide(a: Array, b: Array) -> Array:
    return widened(divide)(a, b) if _are_many_halves(a, b) else a / b


@accelerated_as_is
def scale(x: Array, factor: float) -> Array:
    if _are_many_halves(x, x):
        return widened(scale)(x, float(np.float16(factor)))
    return x * factor


@accelerated_as_is
def shift(x: Array, offset: float) -> Array:
    return x + offset


@accelerated_as_is
def subtract_from(x: Array, minuend: float) -> Array:
    return minuend - x


@accelerated_as_is
def power(x: Array, exponent: float) -> Array:
    if type(x) is np.ndarray and x.dtype == np.float32 and x.size > 256:
        return elementary("power", x, np.array(exponent, x.dtype))
    return x**exponent
