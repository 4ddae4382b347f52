"""Sizes of the outputs of convolution and pooling."""

from __future__ import annotations

import operator
from typing import Any

__all__ = ["as_tuple", "get_conv_outsize", "get_deconv_outsize"]


def get_conv_outsize(size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1) -> int:
    """Count the windows of `k` taps, `d` apart, at stride `s` over an axis padded by `p`.

    With `cover_all`, a last window that hangs over the edge counts too.

    >>> get_conv_outsize(8, 3, 2, 0), get_conv_outsize(8, 3, 2, 0, cover_all=True)
    (3, 4)
    """
    travel = size + 2 * p - (d * (k - 1) + 1)
    return (travel + s - 1 if cover_all else travel) // s + 1


def get_deconv_outsize(
    size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1
) -> int:
    """Return the smallest length that `get_conv_outsize` maps to `size`."""
    span = s * (size - 1) + d * (k - 1) + 1 - 2 * p
    return span - s + 1 if cover_all else span


def as_tuple(x: Any, n: int) -> tuple[int, ...]:
    """Return one integer for each of `n` axes, from one integer or from `n`."""
    try:
        return (operator.index(x),) * n
    except TypeError:
        if not hasattr(x, "__iter__"):
            raise TypeError(f"Expected an integer or {n} integers, but got {x!r}.") from None
    values = tuple(map(operator.index, x))
    if len(values) != n:
        raise ValueError(f"Expected an integer or {n} integers, one per axis, but got {x!r}.")
    return values
