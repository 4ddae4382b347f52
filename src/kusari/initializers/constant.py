"""Initializers that draw nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.backend import copyto, is_array
from kusari.initializers.base import Initializer
from kusari.utils.array import Array
from kusari.utils.docstrings import shares


@shares(Initializer)
class Constant(Initializer):
    """Fill with a number, or with an array that broadcasts to the shape.

    Args:
        fill_value: The number or the array.
    """

    def __init__(self, fill_value: Any, dtype: Any = None) -> None:
        if not (np.isscalar(fill_value) or is_array(fill_value)):
            raise ValueError(f"Constant takes a number or an array, not {fill_value!r}.")
        super().__init__(dtype)
        self.fill_value = fill_value

    def __call__(self, array: Array) -> None:
        self._check_dtype(array)
        if is_array(self.fill_value):
            copyto(array, self.fill_value)
        else:
            array.fill(self.fill_value)


class _Fixed(Constant):
    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype


@shares(Initializer)
class Zero(_Fixed):
    """Fill with 0."""

    fill_value = 0.0


@shares(Initializer)
class One(_Fixed):
    """Fill with 1."""

    fill_value = 1.0


@shares(Initializer)
class NaN(_Fixed):
    """Fill with NaN."""

    fill_value = np.nan


@shares(Initializer)
class Identity(Initializer):
    """Make a square matrix `scale` times the identity.

    Args:
        scale: The value on the diagonal.
    """

    def __init__(self, scale: float = 1.0, dtype: Any = None) -> None:
        super().__init__(dtype)
        self.scale = scale

    def __call__(self, array: Array) -> None:
        self._check_dtype(array)
        if array.ndim != 2 or array.shape[0] != array.shape[1]:
            raise ValueError(f"Identity fills square matrices, but the shape is {array.shape}.")
        copyto(array, np.eye(len(array)) * self.scale)
