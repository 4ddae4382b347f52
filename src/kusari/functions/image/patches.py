"""Operations on the patches of images: im2col, local convolution and shift."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kusari.autograd import Operand, Variable
from kusari.backend import get_array_module
from kusari.functions.checks import check_floats, check_ndim, check_shape, check_weight_dtypes
from kusari.functions.linear_map import LinearMap
from kusari.functions.math.products import matmul
from kusari.functions.shared_docs import WINDOWS
from kusari.functions.sliding import (
    Planar,
    check_fits,
    check_images,
    component,
    convolution_in_graph,
)
from kusari.kernels.windows import Windows, patches, sum_patches, windows_over
from kusari.utils.array import Array, Shape, Sizes
from kusari.utils.conv import as_tuple
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import cast_like
from kusari.utils.type_check import InvalidType

__all__ = ["im2col", "local_convolution_2d", "shift"]


class Im2Col(Planar, LinearMap):
    fresh_grads = True
    kh, kw = component("ksize", 0), component("ksize", 1)
    dy, dx = component("dilate", 0), component("dilate", 1)

    def __init__(self, ksize: Any, stride: Any, pad: Any, cover_all: bool, dilate: Any) -> None:
        self.ksize, self.stride = as_tuple(ksize, 2), as_tuple(stride, 2)
        self.pad, self.dilate = as_tuple(pad, 2), as_tuple(dilate, 2)
        self.cover_all = cover_all

    def _windows(self, shape: Shape) -> Windows:
        geometry = self.ksize, self.stride, self.pad, self.dilate
        return windows_over(shape[2:], *geometry, self.cover_all)

    def check(self, x: Array) -> None:
        check_floats(x)
        check_images(x, 2)
        check_fits(x, self._windows(x.shape))

    def map(self, x: Array) -> Array:
        windows = self._windows(x.shape)
        return patches(x, windows).reshape(len(x), x.shape[1] * windows.taps, *windows.out_size)

    def adjoint(self, gy: Array) -> Array:
        windows = self._windows(self.in_shape)
        return sum_patches(gy.reshape(*self.in_shape[:2], windows.taps, *gy.shape[2:]), windows)

    def to_graph(self, g: Any, x: Any) -> Any:
        channels, taps = x.shape[1], math.prod(self.ksize)
        picks = np.eye(taps, dtype=x.dtype).reshape(taps, 1, *self.ksize)
        filters = g.constant(np.tile(picks, (channels, 1, 1, 1)))
        return convolution_in_graph(g, self, channels, x, filters)


class Shift(Im2Col):
    """Each run of channels reads one tap of the window."""

    def __init__(self, ksize: Any = 3, dilate: Any = 1) -> None:
        super().__init__(ksize, 1, 0, False, dilate)
        if self.kh % 2 == 0 or self.kw % 2 == 0:
            raise ValueError(f"ksize must be odd, so that it has a centre, but is {ksize}.")
        self.pad = self.kh // 2 * self.dy, self.kw // 2 * self.dx

    def check(self, x: Array) -> None:
        super().check(x)
        if x.shape[1] < self.kh * self.kw:
            raise InvalidType(f"x {x.shape} needs a channel for each tap of ksize {self.ksize}.")

    def _moves(self) -> Iterator[tuple[Any, Any]]:
        """Yield where each run lands and where it comes from. The last is longest, and stays."""
        taps = list(self._windows(self.in_shape).slices())[::-1]
        centre, run = len(taps) // 2, self.in_shape[1] // len(taps)
        taps[centre], taps[-1] = taps[-1], taps[centre]
        for i, (written, read) in enumerate(taps, 1):
            channels = slice(None), slice((i - 1) * run, i * run if i < len(taps) else None)
            yield channels + written[2:], channels + read[2:]

    def map(self, x: Array) -> Array:
        y = get_array_module(x).zeros_like(x)
        for written, read in self._moves():
            y[written] = x[read]
        return y

    def adjoint(self, gy: Array) -> Array:
        gx = get_array_module(gy).zeros_like(gy)
        for written, read in self._moves():
            gx[read] = gy[written]
        return gx


@shares(WINDOWS)
def im2col(
    x: Operand,
    ksize: Sizes,
    stride: Sizes = 1,
    pad: Sizes = 0,
    cover_all: bool = False,
    dilate: Sizes = 1,
) -> Variable:
    """Gather the pixels of each window, as a convolution sees them.

    Returns:
        ``(batch, channels * kernel height * kernel width, rows, columns)``.

    >>> im2col(np.ones((8, 3, 5, 5)), 2).shape
    (8, 12, 4, 4)
    """
    return Im2Col(ksize, stride, pad, cover_all, dilate).apply((x,))[0]


@shares(WINDOWS)
def shift(x: Operand, ksize: Sizes = 3, dilate: Sizes = 1) -> Variable:
    """Move equal runs of channels by each offset in a window, filling with 0 (Wu et al., 2018).

    The channels that are left over do not move.

    Args:
        ksize: The window's height and width, which are odd, or one integer for both.

    Returns:
        Images in the shape of `x`.
    """
    return Shift(ksize, dilate).apply((x,))[0]


@shares(WINDOWS)
def local_convolution_2d(
    x: Operand, W: Operand, b: Operand | None = None, stride: Sizes = 1
) -> Variable:
    """Convolve with separate weights at each position of the output.

    Args:
        x: ``(batch, channels, height, width)``.
        W: ``(outputs, out_height, out_width, channels, kh, kw)``.
        b: ``(outputs, out_height, out_width)``.

    Returns:
        ``(batch, outputs, out_height, out_width)``.
    """
    check_weight_dtypes(x, W, b)
    check_ndim("W", W, 6, "(outputs, out_height, out_width, channels, kh, kw)")
    columns = im2col(x, W.shape[4:], stride)
    _, features, *out = columns.shape
    check_shape("W", W, (len(W), *out, x.shape[1], *W.shape[4:]))
    weights = cast_like(W, x).reshape(len(W), *out, features).transpose(1, 2, 3, 0)
    y = matmul(columns.transpose(2, 3, 0, 1), weights).transpose(2, 3, 0, 1)
    if b is None:
        return y
    check_shape("b", b, W.shape[:3])
    return y + b
