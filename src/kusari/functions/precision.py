"""Layers whose weights may be of another float dtype than their input."""

from __future__ import annotations

from typing import Any

from kusari.functions.array.shapes import Cast
from kusari.functions.checks import check_floats
from kusari.utils.array import Array


def check_weight_dtypes(x: Array, W: Array, b: Array | None) -> None:
    """Require floats, and a bias of the input's dtype. The weights are converted to that."""
    check_floats(W)
    check_floats(x) if b is None else check_floats(x, b)


def cast_like(value: Any, model: Any) -> Any:
    """Give an array or a Variable the dtype of `model`."""
    return value if value.dtype == model.dtype else Cast(model.dtype).on(value)
