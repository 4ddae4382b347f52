"""Initializers whose elements depend on each other."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from kusari.backend import copyto
from kusari.initializers.base import Initializer
from kusari.initializers.random import _Random
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares

_ORTHONORMAL = {
    "auto": (),
    "projection": ("rows",),
    "embedding": ("columns",),
    "basis": ("rows", "columns"),
}


@shares(Initializer)
class Orthogonal(_Random):
    """A random matrix with orthonormal rows or columns. Each index of the first axis is a row.

    Args:
        scale: Multiplies every value.
        mode: What must be orthonormal: the rows for "projection", the columns for "embedding", both
            for "basis", and the fewer for "auto".
        rng: A ``numpy.random.RandomState`` to draw from, in place of the global stream.
    """

    def __init__(
        self, scale: float = 1.1, dtype: Any = None, mode: str = "auto", *, rng: Any = None
    ) -> None:
        if mode not in _ORTHONORMAL:
            raise ValueError(f"mode is {mode!r}; use one of {list(_ORTHONORMAL)}.")
        super().__init__(scale, dtype, rng=rng)
        self.mode = mode

    def _draw(self, rng: Any, shape: Shape) -> Array:
        if not shape:
            return np.array(self.scale * (-1.0 if rng.randint(2) == 0 else 1.0))
        if 0 in shape:
            raise ValueError(f"Orthogonal cannot fill an empty array of shape {shape}.")
        matrix = rng.normal(size=shape).reshape(shape[0], -1)
        rows, columns = matrix.shape
        if rows != columns and ("rows" if rows > columns else "columns") in _ORTHONORMAL[self.mode]:
            raise ValueError(
                f"No {rows} by {columns} matrix (shape {shape}) is an orthogonal {self.mode}. "
                "Use mode='auto'."
            )
        is_wide = columns > rows
        q, r = np.linalg.qr(matrix.T if is_wide else matrix)
        q *= self.scale * np.sign(np.diag(r))  # makes the draw uniform over all such matrices
        return (q.T if is_wide else q).reshape(shape)


class _SamplingFilter(Initializer):
    _sums_to_one: bool

    def __init__(self, interpolation: str = "linear", dtype: Any = None) -> None:
        if interpolation != "linear":
            raise ValueError(f"interpolation is {interpolation!r}, but only 'linear' exists.")
        super().__init__(dtype)

    def __call__(self, array: Array) -> None:
        self._check_dtype(array)
        shape = array.shape
        if len(set(shape[2:])) != 1 or shape[1] not in (1, shape[0]):
            raise ValueError(
                f"{type(self).__name__} fills weights of shape (channels, channels or 1, k, ...) "
                f"with one size k on all further axes, not {shape}."
            )
        size = shape[2]
        tent = 1 - abs(np.arange(size) - (size - 1) / 2) / ((size + 1) // 2)
        if self._sums_to_one:
            tent /= tent.sum()
        weights, channels = np.zeros(shape), np.arange(shape[0])
        taps = functools.reduce(np.multiply.outer, [tent] * len(shape[2:]))
        weights[channels, 0 if shape[1] == 1 else channels] = taps
        copyto(array, weights)


@shares(Initializer)
class UpsamplingDeconvFilter(_SamplingFilter):
    """Makes a deconvolution interpolate each channel linearly, at stride ``(ksize + 1) // 2``.

    Args:
        interpolation: Must be "linear".
    """

    _sums_to_one = False


@shares(Initializer)
class DownsamplingConvFilter(_SamplingFilter):
    """Makes a convolution take a tent-weighted mean of each channel.

    Args:
        interpolation: Must be "linear".
    """

    _sums_to_one = True
