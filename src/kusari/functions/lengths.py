"""Euclidean lengths whose derivative at the origin is 0 instead of NaN."""

from __future__ import annotations

from typing import Any

from kusari.autograd import peek
from kusari.functions.linear_map import Masked
from kusari.utils import force_array


def root_or_zero(squares: Any, power: float = 0.5) -> Any:
    """Return ``squares ** power``, and 0 where `squares` is 0, for an array or a Variable."""
    zero = force_array(peek(squares) == 0)
    return Masked(~zero).on((squares + zero) ** power)
