"""Arithmetic on arrays that broadcast together. Results keep the operands' memory order."""

from __future__ import annotations

from kusari.kernels.dispatch import accelerated_as_is
from kusari.utils.array import Array


@accelerated_as_is
def add(a: Array, b: Array) -> Array:
    return a + b


@accelerated_as_is
def add_into(total: Array, addend: Array) -> None:
    total += addend


@accelerated_as_is
def subtract(a: Array, b: Array) -> Array:
    return a - b


@accelerated_as_is
def multiply(a: Array, b: Array) -> Array:
    return a * b


@accelerated_as_is
def divide(a: Array, b: Array) -> Array:
    return a / b


@accelerated_as_is
def scale(x: Array, factor: float) -> Array:
    return x * factor


@accelerated_as_is
def shift(x: Array, offset: float) -> Array:
    return x + offset


@accelerated_as_is
def subtract_from(x: Array, minuend: float) -> Array:
    return minuend - x


@accelerated_as_is
def power(x: Array, exponent: float) -> Array:
    return x**exponent
