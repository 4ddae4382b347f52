"""What all initializers share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kusari.configuration import get_dtype
from kusari.utils.array import Array


class Initializer:
    """Fills an array in place. A layer takes one as ``initialW``, for example.

    Args:
        dtype: The dtype of the arrays that are made with it; by default ``config.dtype``.
    """

    dtype: Any = None

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype

    def __call__(self, array: Array) -> None:
        raise NotImplementedError

    def _check_dtype(self, array: Array) -> None:
        if self.dtype is not None and array.dtype != get_dtype(self.dtype):
            raise TypeError(
                f"{type(self).__name__} was made for {get_dtype(self.dtype)}, "
                f"but the array is {array.dtype}."
            )


def get_fans(shape: Sequence[int]) -> tuple[int, int]:
    """Count how many inputs feed an output, and how many outputs an input feeds.

    Args:
        shape: That of the weights, ``(out, in, ...)``.

    Returns:
        The two counts.
    """
    if len(shape) < 2:
        raise ValueError(
            f"This initializer scales by fan-in or fan-out, which needs at least two axes, "
            f"but the shape is {tuple(shape)}. Use Normal, Uniform or a constant."
        )
    taps = math.prod(shape[2:])
    return shape[1] * taps, shape[0] * taps
