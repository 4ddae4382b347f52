"""The dtype policy, for arrays and Variables alike.

A result has the dtype of the first float operand. Weights are converted to that. What would lose
digits in float16, such as a sum, is computed in float32, and only its result is rounded.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

Formula = TypeVar("Formula", bound=Callable[..., Any])

conversions: dict[tuple[str, str], Callable[[Any], Any]] = {}
"""Kernels that beat `astype`, by the `str` of the old and the new dtype. The kernels fill it."""
_SMALL = 256  # elements


def working_dtype(dtype: Any) -> np.dtype[Any]:
    """Return the dtype in which values of `dtype` are summed: at least float32."""
    return np.promote_types(dtype, np.float32)


def as_dtype(x: Any, dtype: Any) -> Any:
    """Return ``x.astype(dtype, copy=False)``."""
    if x.dtype == dtype:
        return x
    if x.size > _SMALL and (convert := conversions.get((x.dtype.str, np.dtype(dtype).str))):
        return convert(x)
    return x.astype(dtype)


def _converted(value: Any, old: Any, new: Any) -> Any:
    if type(value) is tuple:
        return tuple(_converted(part, old, new) for part in value)
    if getattr(value, "dtype", None) != old:
        return value
    return value._cast(new) if hasattr(value, "_cast") else as_dtype(value, new)


def at_least_float32(x: Any) -> Any:
    """Return `x` as float32 if it is float16, and otherwise as it is."""
    return _converted(x, np.float16, np.float32)


def cast_like(value: Any, model: Any) -> Any:
    """Give `value` the dtype of `model`."""
    return value if value.dtype == model.dtype else _converted(value, value.dtype, model.dtype)


def _first_float(values: Iterable[Any]) -> Any:
    for value in values:
        dtype = _first_float(value) if type(value) is tuple else getattr(value, "dtype", None)
        if dtype is not None and dtype.kind == "f":
            return dtype
    return None


def widened(formula: Formula) -> Formula:
    """Run `formula` in float32 if its first float operand is float16, and round its results once.

    It suits a kernel, a `forward`, a `vjp` and a composed function alike.

    >>> widened(lambda x: (x * x).sum() ** 0.5)(np.float16([300, 400]))
    np.float16(500.0)
    """

    @functools.wraps(formula)
    def run(*args: Any, **kwargs: Any) -> Any:
        if _first_float((*args, *kwargs.values())) != np.float16:
            return formula(*args, **kwargs)
        kwargs = {key: at_least_float32(value) for key, value in kwargs.items()}
        return _converted(formula(*at_least_float32(args), **kwargs), np.float32, np.float16)

    return cast(Formula, run)
