"""Convolution, deconvolution and the weight gradient, which are each other's derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.configuration import config
from kusari.functions.array.shapes import reshape, transpose
from kusari.functions.checks import check_ndim, check_shape, check_weight_dtypes
from kusari.functions.math.sums import Sum
from kusari.functions.shared_docs import WINDOWS
from kusari.functions.sliding import (
    Planar,
    check_fits,
    check_images,
    component,
    convolution_in_graph,
    deconvolution_in_graph,
    of_rank,
    spatial_axes,
)
from kusari.kernels import convolution as kernels
from kusari.kernels.windows import Windows, windows_over
from kusari.utils.array import Array, Shape, Sizes
from kusari.utils.conv import as_tuple, get_deconv_outsize
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import cast_like
from kusari.utils.type_check import InvalidType

__all__ = [
    "convolution_1d",
    "convolution_2d",
    "convolution_3d",
    "convolution_nd",
    "deconvolution_1d",
    "deconvolution_2d",
    "deconvolution_3d",
    "deconvolution_nd",
    "depthwise_convolution_2d",
    "dilated_convolution_2d",
]

Grads = Sequence[Any]


class _Filtering(Op):
    """Inputs: x, W and optionally b."""

    fresh_grads = True
    windows: Windows

    def __init__(self, ndim: int, stride: Any, pad: Any, dilate: Any, groups: int) -> None:
        self.ndim, self.groups = ndim, int(groups)
        self.stride, self.pad = as_tuple(stride, ndim), as_tuple(pad, ndim)
        self.dilate = as_tuple(dilate, ndim)

    def _channels(self, W: Array) -> tuple[int, int]:
        """Return the numbers of input and output channels."""
        raise NotImplementedError

    def _windows(self, x: Array, W: Array) -> Windows:
        raise NotImplementedError

    def check(self, x: Array, W: Array, b: Array | None = None) -> None:
        check_weight_dtypes(x, W, b)
        check_images(x, self.ndim)
        check_ndim("W", W, self.ndim + 2)
        if self.groups < 1 or len(W) % self.groups:
            raise ValueError(f"groups={self.groups} must divide the first axis of W {W.shape}.")
        n_in, n_out = self._channels(W)
        if x.shape[1] != n_in:
            hint = f"Make the layer with in_channels={x.shape[1]}, or None to infer it."
            if x.shape[-1] == n_in:
                hint = "If x is channels-last, move its last axis to position 1."
            raise InvalidType(
                f"x {x.shape} has {x.shape[1]} channels, but W {W.shape} "
                f"with groups={self.groups} takes {n_in}. {hint}"
            )
        if b is not None:
            check_shape("b", b, (n_out,))

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        x, W, b = inputs[0], inputs[1], inputs[2] if len(inputs) == 3 else None
        self.windows = self._windows(x, W)
        W = W.astype(x.dtype, copy=False)
        return (self._kernel(x, W, b, self.windows, self.groups, bool(config.use_winograd)),)

    _kernel: Any

    def _bias_grad(self, gy: Any) -> Any:
        return Sum((0, *range(2, gy.ndim))).on(gy)


class _Adjoint(_Filtering):
    """A step of a backward pass, whose windows the forward pass has settled."""

    def __init__(self, windows: Windows, groups: int) -> None:
        self.windows, self.groups = windows, groups

    def check(self, *arrays: Array) -> None:
        pass

    def _windows(self, x: Array, W: Array) -> Windows:
        return self.windows


class _Gathering(_Filtering):
    _kernel = staticmethod(kernels.convolve)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any, W: Any) -> Grads:
        geometry = self.windows, self.groups
        return (
            ConvolutionGradX(*geometry).on(gy, W) if 0 in needs else None,
            cast_like(ConvolutionGradW(*geometry).on(x, gy), W) if 1 in needs else None,
            self._bias_grad(gy) if 2 in needs else None,
        )


class _Scattering(_Filtering):
    _kernel = staticmethod(kernels.convolve_transposed)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any, W: Any) -> Grads:
        geometry = self.windows, self.groups
        return (
            DeconvolutionGradX(*geometry).on(gy, W) if 0 in needs else None,
            cast_like(ConvolutionGradW(*geometry).on(gy, x), W) if 1 in needs else None,
            self._bias_grad(gy) if 2 in needs else None,
        )


class ConvolutionGradX(_Adjoint, _Scattering):
    pass


class DeconvolutionGradX(_Adjoint, _Gathering):
    pass


class ConvolutionGradW(_Adjoint):
    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        (x, gy), winograd = inputs, bool(config.use_winograd)
        return (kernels.convolve_weight_grad(x, gy, self.windows, self.groups, winograd),)

    def vjp(self, needs: Sequence[int], g: Any, x: Any, gy: Any) -> Grads:
        geometry = self.windows, self.groups
        return (
            ConvolutionGradX(*geometry).on(gy, g) if 0 in needs else None,
            DeconvolutionGradX(*geometry).on(x, g) if 1 in needs else None,
        )


class ConvolutionND(_Gathering):
    def __init__(
        self,
        ndim: int,
        stride: Any = 1,
        pad: Any = 0,
        cover_all: bool = False,
        dilate: Any = 1,
        groups: int = 1,
    ) -> None:
        super().__init__(ndim, stride, pad, dilate, groups)
        self.cover_all = cover_all

    def _channels(self, W: Array) -> tuple[int, int]:
        return W.shape[1] * self.groups, len(W)

    def _windows(self, x: Array, W: Array) -> Windows:
        geometry = W.shape[2:], self.stride, self.pad, self.dilate
        return windows_over(x.shape[2:], *geometry, self.cover_all)

    def check(self, x: Array, W: Array, b: Array | None = None) -> None:
        super().check(x, W, b)
        check_fits(x, self._windows(x, W))

    def multiply_adds(self, inputs: Arrays, y: Array) -> int:
        return y.size * math.prod(inputs[1].shape[1:])

    def to_graph(self, g: Any, *xs: Any) -> Any:
        return convolution_in_graph(g, self, self.groups, *xs)


class DeconvolutionND(_Scattering):
    def __init__(
        self,
        ndim: int,
        stride: Any = 1,
        pad: Any = 0,
        outsize: Any = None,
        dilate: Any = 1,
        groups: int = 1,
    ) -> None:
        super().__init__(ndim, stride, pad, dilate, groups)
        self.outs = (None,) * ndim if outsize is None else tuple(outsize)
        if len(self.outs) != ndim:
            raise ValueError(f"outsize must have {ndim} lengths, but is {outsize}.")

    def _channels(self, W: Array) -> tuple[int, int]:
        return len(W), W.shape[1] * self.groups

    def _output_size(self, x: Array, W: Array) -> Shape:
        axes = zip(
            self.outs, x.shape[2:], W.shape[2:], self.stride, self.pad, self.dilate, strict=True
        )
        return tuple(
            get_deconv_outsize(n, k, s, p, d=d) if given is None else int(given)
            for given, n, k, s, p, d in axes
        )

    def _windows(self, x: Array, W: Array) -> Windows:
        self.outs = self._output_size(x, W)
        windows = windows_over(self.outs, W.shape[2:], self.stride, self.pad, self.dilate)
        return windows._replace(out_size=x.shape[2:])

    def check(self, x: Array, W: Array, b: Array | None = None) -> None:
        super().check(x, W, b)
        size = self._output_size(x, W)
        geometry = size, W.shape[2:], self.stride, self.pad, self.dilate
        fewest, most = (windows_over(*geometry, cover).out_size for cover in (False, True))
        counts = zip(fewest, x.shape[2:], most, strict=True)
        if min(size) < 1 or not all(max(low, 1) <= n <= high for low, n, high in counts):
            raise InvalidType(
                f"x {x.shape} cannot be deconvolved to size {size} by W {W.shape} with stride="
                f"{self.stride} and pad={self.pad}. Leave out outsize, or use less padding."
            )

    def multiply_adds(self, inputs: Arrays, y: Array) -> int:
        return inputs[0].size * math.prod(inputs[1].shape[1:])

    def to_graph(self, g: Any, *xs: Any) -> Any:
        window = {"stride": self.stride, "pad": self.pad, "dilate": self.dilate}
        return deconvolution_in_graph(g, self.outs, *xs, groups=self.groups, **window)


class _PlanarFiltering(Planar):
    dy, dx = component("dilate", 0), component("dilate", 1)


class Convolution2DFunction(_PlanarFiltering, ConvolutionND):
    def __init__(
        self,
        stride: Any = 1,
        pad: Any = 0,
        cover_all: bool = False,
        *,
        dilate: Any = 1,
        groups: int = 1,
        cudnn_fast: bool = False,
    ) -> None:
        super().__init__(2, stride, pad, cover_all, dilate, groups)
        self.cudnn_fast = cudnn_fast


class Deconvolution2DFunction(_PlanarFiltering, DeconvolutionND):
    outh, outw = component("outs", 0), component("outs", 1)

    def __init__(
        self,
        stride: Any = 1,
        pad: Any = 0,
        outsize: Any = None,
        *,
        dilate: Any = 1,
        groups: int = 1,
    ) -> None:
        super().__init__(2, stride, pad, outsize, dilate, groups)


def _filtered(node: Op, x: Operand, W: Operand, b: Operand | None) -> Variable:
    return node.apply((x, W) if b is None else (x, W, b))[0]


@shares(WINDOWS)
def convolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    cover_all: bool = False,
    *,
    dilate: Sizes = 1,
    groups: int = 1,
    cudnn_fast: bool = False,
) -> Variable:
    """Correlate images with filters.

    Args:
        x: ``(batch, in_channels, height, width)``.
        W: ``(out_channels, in_channels / groups, kernel height, kernel width)``.
        b: ``(out_channels,)``.
        cudnn_fast: Is accepted for Chainer's programs, and has no effect.

    Returns:
        ``(batch, out_channels, rows, columns)``. Along an axis of length n, a kernel of k taps
        gives ``(n + 2 * pad - dilate * (k - 1) - 1) // stride + 1``.

    >>> convolution_2d(np.ones((1, 3, 8, 8)), np.ones((5, 3, 3, 3)), stride=2, pad=1).shape
    (1, 5, 4, 4)
    """
    node = Convolution2DFunction(
        stride, pad, cover_all, dilate=dilate, groups=groups, cudnn_fast=cudnn_fast
    )
    return _filtered(node, x, W, b)


@shares(convolution_2d)
def deconvolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    outsize: Sizes | None = None,
    *,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """Apply the transpose of `convolution_2d`, which enlarges images by `stride`.

    Args:
        W: ``(in_channels, out_channels / groups, kernel height, kernel width)``.
        stride: The step between the places in the result to which neighbouring pixels of `x` add.
        pad: What is cut off both sides of the result.
        outsize: The result's height and width; by default the smallest that convolve to `x`'s.

    Returns:
        ``(batch, out_channels, *outsize)``. By default an axis of length n and a kernel of k taps
        give ``stride * (n - 1) + dilate * (k - 1) + 1 - 2 * pad``.

    >>> deconvolution_2d(np.ones((1, 3, 4, 4)), np.ones((3, 5, 4, 4)), stride=2, pad=1).shape
    (1, 5, 8, 8)
    """
    node = Deconvolution2DFunction(stride, pad, outsize, dilate=dilate, groups=groups)
    return _filtered(node, x, W, b)


@shares(convolution_2d)
def convolution_nd(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    cover_all: bool = False,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """Correlate arrays with filters, as `convolution_2d` does images.

    Args:
        x: ``(batch, in_channels, *size)``.
        W: ``(out_channels, in_channels / groups, *ksize)``.

    Returns:
        ``(batch, out_channels, *out_size)``, with the lengths that `convolution_2d` gives.
    """
    node = ConvolutionND(spatial_axes("convolution_nd", x), stride, pad, cover_all, dilate, groups)
    return _filtered(node, x, W, b)


@shares(deconvolution_2d)
def deconvolution_nd(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    outsize: Sizes | None = None,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """Apply the transpose of a convolution, as `deconvolution_2d` does to images.

    Args:
        x: ``(batch, in_channels, *size)``.
        W: ``(in_channels, out_channels / groups, *ksize)``.
        outsize: The result's spatial lengths; by default the smallest that convolve to those of
            `x`.

    Returns:
        ``(batch, out_channels, *out_size)``, with the lengths that `deconvolution_2d` gives.
    """
    node = DeconvolutionND(
        spatial_axes("deconvolution_nd", x), stride, pad, outsize, dilate, groups
    )
    return _filtered(node, x, W, b)


convolution_1d = of_rank(convolution_nd, 1)
convolution_3d = of_rank(convolution_nd, 3)
deconvolution_1d = of_rank(deconvolution_nd, 1)
deconvolution_3d = of_rank(deconvolution_nd, 3)


@shares(convolution_2d)
def dilated_convolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    dilate: Sizes = 1,
    cover_all: bool = False,
) -> Variable:
    """Like `convolution_2d`, with `dilate` as a positional argument.

    Args:
        W: ``(out_channels, in_channels, kernel height, kernel width)``.
    """
    return convolution_2d(x, W, b, stride, pad, cover_all, dilate=dilate)


@shares(convolution_2d)
def depthwise_convolution_2d(
    x: Operand, W: Operand, b: Operand | None = None, stride: Sizes = 1, pad: Sizes = 0
) -> Variable:
    """Filter each channel of the images alone.

    Args:
        W: ``(multiplier, in_channels, kernel height, kernel width)``.
        b: ``(in_channels * multiplier,)``.

    Returns:
        ``(batch, in_channels * multiplier, rows, columns)``. The results of one input channel lie
        side by side.
    """
    check_ndim("W", W, 4, "(multiplier, channels, height, width)")
    filters = reshape(transpose(W, (1, 0, 2, 3)), (-1, 1, *W.shape[2:]))
    return convolution_2d(x, filters, b, stride, pad, groups=W.shape[1])
