"""Undoing pooling."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from kusari.autograd import Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.functions.checks import check_floats, check_integers, check_shape, refuse_any
from kusari.functions.linear_map import LinearMap
from kusari.functions.pooling.windowed import Pooling2D, PoolingND
from kusari.functions.sliding import (
    check_images,
    component,
    deconvolution_in_graph,
    of_rank,
    spatial_axes,
)
from kusari.kernels import pooling
from kusari.kernels.windows import Windows, windows_over
from kusari.utils.array import Array, Shape, Sizes
from kusari.utils.conv import get_deconv_outsize
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType

__all__ = ["unpooling_1d", "unpooling_2d", "unpooling_3d", "unpooling_nd", "upsampling_2d"]


class _Unpooling(PoolingND, LinearMap):
    """Takes the arguments of the pooling that it undoes."""

    outs: Any = None
    outh, outw = component("outs", 0), component("outs", 1)

    def _pooling(self, sizes: Shape) -> Windows:
        outs = (None,) * self.ndim if self.outs is None else self.outs
        if len(outs) != self.ndim:
            raise ValueError(f"outsize must have {self.ndim} entries, but is {outs}.")
        window = self.ksize, self.stride, self.pad
        outs = tuple(
            get_deconv_outsize(n, k, s, p, self.cover_all) if out is None else operator.index(out)
            for out, n, k, s, p in zip(outs, sizes, *window, strict=True)
        )
        return windows_over(outs, *window, (1,) * self.ndim, self.cover_all)

    def check(self, x: Array) -> None:
        check_floats(x)
        check_images(x, self.ndim)
        windows = self._pooling(x.shape[2:])
        if min(windows.in_size) < 1 or windows.out_size != x.shape[2:]:
            raise InvalidType(
                f"x {x.shape} cannot unpool to {windows.in_size}, which pools to "
                f"{windows.out_size} with ksize={self.ksize}, stride={self.stride}, "
                f"pad={self.pad} and cover_all={self.cover_all}."
            )

    def forward(self, inputs: Arrays) -> Arrays:
        self.windows = self._pooling(inputs[0].shape[2:])
        self.outs = self.windows.in_size
        return LinearMap.forward(self, inputs)


class UnpoolingND(_Unpooling):
    """Adds each element to its whole window: the transpose of pooling by sums."""

    def __init__(
        self,
        ndim: int,
        ksize: Any,
        stride: Any = None,
        pad: Any = 0,
        outsize: Any = None,
        cover_all: bool = True,
    ) -> None:
        PoolingND.__init__(self, ndim, ksize, stride, pad, cover_all)
        self.outs = outsize

    def map(self, x: Array) -> Array:
        return pooling.sum_pool_transposed(x, self.windows, 1.0)

    def adjoint(self, gy: Array) -> Array:
        return pooling.sum_pool(gy, self.windows, 1.0)

    def to_graph(self, g: Any, x: Any) -> Any:
        size = tuple(n * k for n, k in zip(x.shape[2:], self.ksize, strict=True))
        spare = [n - out for n, out in zip(size, self.outs, strict=True)]
        if self.ndim == 2 and self.ksize == self.stride and not any(self.pad) and min(spare) >= 0:
            y = g("resize", x, size=size, mode="nearest", align_corners=False)
            return g.sliced(y, [(None, -n or None, 1) for n in (0, 0, *spare)])
        # With cover_all, the padding may be more than a deconvolution's result has to give up.
        padded = [n + p for n, p in zip(self.outs, self.pad, strict=True)]
        ones = g.constant(np.ones((x.shape[1], 1, *self.ksize), x.dtype))
        window = {"stride": self.stride, "pad": (0,) * self.ndim, "dilate": (1,) * self.ndim}
        y = deconvolution_in_graph(g, padded, x, ones, groups=x.shape[1], **window)
        return g.sliced(y, [(p or None, None, 1) for p in (0, 0, *self.pad)])


class Unpooling2D(UnpoolingND, Pooling2D):
    def __init__(
        self,
        ksize: Any,
        stride: Any = None,
        pad: Any = 0,
        outsize: Any = None,
        cover_all: bool = True,
    ) -> None:
        super().__init__(2, ksize, stride, pad, outsize, cover_all)


class Upsampling2D(Unpooling2D):
    """Adds each element to one place in its window: the transpose of max pooling."""

    def __init__(
        self,
        indexes: Operand,
        ksize: Any,
        stride: Any = None,
        pad: Any = 0,
        outsize: Any = None,
        cover_all: bool = True,
    ) -> None:
        super().__init__(ksize, stride, pad, outsize, cover_all)
        self.indexes = peek(indexes)

    def check(self, x: Array) -> None:
        super().check(x)
        check_integers("indexes", self.indexes)
        check_shape("indexes", self.indexes, x.shape)
        wrong = (self.indexes < 0) | (self.indexes >= self.kh * self.kw)
        refuse_any(
            wrong,
            lambda: IndexError(
                f"The index {self.indexes[wrong][0]} is outside a window of {self.ksize}."
            ),
        )

    def map(self, x: Array) -> Array:
        return pooling.add_to_taps(x, self.indexes.astype("int32", copy=False), self.windows)

    def adjoint(self, gy: Array) -> Array:
        return pooling.read_taps(gy, self.indexes, self.windows)


def unpooling_nd(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    outsize: Sizes | None = None,
    cover_all: bool = True,
) -> Variable:
    """Copy each element over a window; overlaps add up.

    Args:
        x: ``(batch, channels, *size)``.
        ksize: The size of a window: one integer, or one for each spatial axis.
        stride: The step between windows; by default `ksize`.
        pad: What is cut off both sides of the result.
        outsize: The size before the pooling. By default it is the smallest that fits, which with
            `cover_all` cuts the last window short.
        cover_all: That of the pooling to undo. Make it false to enlarge by exactly `ksize`.

    Returns:
        ``(batch, channels, *out_size)``.

    >>> unpooling_nd(np.array([[[1.0, 2.0]]]), 2, cover_all=False)
    variable([[[1., 1., 2., 2.]]])
    """
    ndim = spatial_axes("unpooling_nd", x)
    return UnpoolingND(ndim, ksize, stride, pad, outsize, cover_all).apply((x,))[0]


@shares(unpooling_nd)
def unpooling_2d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    outsize: Sizes | None = None,
    cover_all: bool = True,
) -> Variable:
    """Copy each pixel over a window; overlaps add up.

    Args:
        x: Images, ``(batch, channels, height, width)``.

    Returns:
        ``(batch, channels, *outsize)``.
    """
    return Unpooling2D(ksize, stride, pad, outsize, cover_all).apply((x,))[0]


unpooling_1d = of_rank(unpooling_nd, 1)
unpooling_3d = of_rank(unpooling_nd, 3)


@shares(unpooling_2d)
def upsampling_2d(
    x: Operand,
    indexes: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    outsize: Sizes | None = None,
    cover_all: bool = True,
) -> Variable:
    """Like `unpooling_2d`, but fill only the place in each window that `indexes` gives.

    Args:
        indexes: In the shape of `x`, from ``max_pooling_2d(..., return_indices=True)``.
    """
    return Upsampling2D(indexes, ksize, stride, pad, outsize, cover_all).apply((x,))[0]
