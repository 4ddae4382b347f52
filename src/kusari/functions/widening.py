"""float16 formulas evaluated in float32, so that only their results are rounded."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from kusari.functions.array.shapes import Cast

Formula = TypeVar("Formula", bound=Callable[..., Any])


def _converted(value: Any, old: type, new: type) -> Any:
    if isinstance(value, tuple):
        return tuple(_converted(part, old, new) for part in value)
    return Cast(new).on(value) if getattr(value, "dtype", None) == old else value


def _first_float(values: Any) -> Any:
    for value in values:
        dtype = _first_float(value) if type(value) is tuple else getattr(value, "dtype", None)
        if dtype is not None and dtype.kind == "f":
            return dtype
    return None


def widened(formula: Formula) -> Formula:
    """Run `formula` in float32 if its first float operand is float16.

    It takes arrays or Variables, so it suits a `forward`, a `vjp` and a composed function alike.
    """

    @functools.wraps(formula)
    def run(*args: Any, **kwargs: Any) -> Any:
        if _first_float((*args, *kwargs.values())) != np.float16:
            return formula(*args, **kwargs)
        args = _converted(args, np.float16, np.float32)
        kwargs = {key: _converted(value, np.float16, np.float32) for key, value in kwargs.items()}
        return _converted(formula(*args, **kwargs), np.float32, np.float16)

    return cast(Formula, run)
