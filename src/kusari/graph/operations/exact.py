"""Computations without a gradient, which files apply to integers and booleans."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari.autograd import Variable, computed, peek
from kusari.backend import get_array_module
from kusari.utils import force_array
from kusari.utils.array import Array

Compute = Callable[..., Any]


def exactly(kernel: str | Compute) -> Compute:
    """Apply a function of arrays, or NumPy's of that name, and keep the first operand's dtype."""

    def compute(*xs: Variable, **attrs: Any) -> Variable:
        function = getattr(xs[0].xp, kernel) if isinstance(kernel, str) else kernel
        return computed(force_array(function(*map(peek, xs), **attrs), xs[0].dtype), False)

    return compute


def also_exact(function: Compute, kernel: str | Compute | None = None) -> Compute:
    """Extend a function of floats to other dtypes: by `kernel`, or by itself on bare arrays."""
    exact = exactly(kernel or function)
    return lambda x, *xs, **attrs: (function if x.dtype.kind == "f" else exact)(x, *xs, **attrs)


def quotient(a: Array, b: Array) -> Array:
    return (a - get_array_module(a).fmod(a, b)) // b


def power(a: Array, b: Array) -> Array:
    """A negative power of an integer is a fraction, which rounds towards zero."""
    return get_array_module(a).where((b < 0) & (abs(a) != 1), 0, a ** abs(b))
