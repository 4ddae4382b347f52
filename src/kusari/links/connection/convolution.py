"""Convolution and deconvolution layers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

from kusari import functions as F
from kusari.autograd import Operand, Parameter, Variable, as_array, peek
from kusari.functions.shared_docs import WINDOWS
from kusari.initializers import HeNormal, _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.links.link import Link
from kusari.links.shared_docs import FILTERS, WEIGHTS
from kusari.utils.array import Shape, Sizes
from kusari.utils.conv import as_tuple
from kusari.utils.docstrings import shares
from kusari.utils.spellings import hinting

__all__ = [
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionND",
    "Deconvolution1D",
    "Deconvolution2D",
    "Deconvolution3D",
    "DeconvolutionND",
    "DepthwiseConvolution2D",
    "DilatedConvolution2D",
]


class _Filters(Link):
    """Holds the geometry, the weights W and the bias b."""

    _transposed = False
    in_channels: int | None = None
    groups = 1

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: Any,
        ksize: Any,
        stride: Sizes,
        pad: Sizes,
        nobias: bool,
        initialW: InitializerSpec,
        initial_bias: InitializerSpec,
        dilate: Sizes,
        groups: int,
    ) -> None:
        super().__init__()
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, int(groups)
        self.ksize = ksize if ndim == 2 else as_tuple(ksize, ndim)
        self.stride, self.pad = as_tuple(stride, ndim), as_tuple(pad, ndim)
        self.dilate = as_tuple(dilate, ndim)
        with self.init_scope():
            self.W = Parameter(_get_initializer(initialW))
            if in_channels is not None:
                self._initialize_params(in_channels)
            bias = _get_initializer(0 if initial_bias is None else initial_bias)
            self.b = None if nobias else Parameter(bias, out_channels)

    def _initialize_params(self, in_channels: int) -> None:
        if in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"groups={self.groups} must divide both in_channels={in_channels} "
                f"and out_channels={self.out_channels}."
            )
        first, second = self.out_channels, in_channels
        if self._transposed:
            first, second = second, first
        self.W.initialize((first, second // self.groups, *as_tuple(self.ksize, len(self.dilate))))

    def _nearest_shape(self, name: str, stored: Shape) -> Shape:
        is_usual = type(self)._initialize_params is _Filters._initialize_params
        if name != "W" or not is_usual or self.out_channels is None:
            return stored
        first, second = (*stored, 1, 1)[:2]
        if self._transposed:
            second = self.out_channels // self.groups
        else:
            first = self.out_channels
        return first, second, *as_tuple(self.ksize, len(self.dilate))

    def _weights_for(self, x: Operand) -> Parameter:
        if peek(self.W) is None:
            self._initialize_params(x.shape[1])
        return self.W

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        for name in "in_channels", "out_channels", "ksize", "stride", "pad":
            yield name, getattr(self, name)
        yield from {"nobias": self.b is None, "dilate": self.dilate, "groups": self.groups}.items()


def _sizes_of(W: Operand, groups: int) -> tuple[int, int, Shape]:
    return W.shape[1] * groups, W.shape[0], W.shape[2:]


@shares(FILTERS, WINDOWS, WEIGHTS)
class Convolution2D(_Filters):
    """Correlates images with learnt filters, by `convolution_2d`.

    The weights ``W`` are ``(out_channels, in_channels / groups, *ksize)``, and the bias ``b`` is
    ``(out_channels,)``. Given two sizes alone, it takes them as `out_channels` and `ksize`.

    >>> Convolution2D(None, 8, 3, pad=1)(np.ones((2, 3, 5, 5), np.float32)).shape
    (2, 8, 5, 5)
    """

    @hinting
    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Sizes = 0,
        nobias: bool = False,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
        *,
        dilate: Sizes = 1,
        groups: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, ksize
        super().__init__(2, *sizes, stride, pad, nobias, initialW, initial_bias, dilate, groups)

    @classmethod
    def from_params(
        cls,
        W: Operand,
        b: Operand | None = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Make a layer with copies of these weights."""
        sizes = _sizes_of(W, kwargs.get("groups", 1))
        return cls(*sizes, stride, pad, nobias, as_array(W), as_array(b), **kwargs)

    def forward(self, x: Operand) -> Variable:
        W = self._weights_for(x)
        return F.convolution_2d(
            x, W, self.b, self.stride, self.pad, dilate=self.dilate, groups=self.groups
        )


@shares(Convolution2D)
class DilatedConvolution2D(_Filters):
    """`Convolution2D`, with `dilate` as a positional argument."""

    @hinting
    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Sizes = 0,
        dilate: Sizes = 1,
        nobias: bool = False,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
    ) -> None:
        sizes = in_channels, out_channels, ksize
        super().__init__(2, *sizes, stride, pad, nobias, initialW, initial_bias, dilate, 1)

    forward = Convolution2D.forward


@shares(Convolution2D)
class Deconvolution2D(_Filters):
    """Enlarges images with learnt filters, by `deconvolution_2d`.

    The weights ``W`` are ``(in_channels, out_channels / groups, *ksize)``.

    Args:
        stride: The step between the places in the result to which neighbouring pixels add.
        pad: What is cut off both sides of the result.
        outsize: The result's spatial lengths; by default the smallest that fit.

    >>> Deconvolution2D(None, 8, 4, stride=2, pad=1)(np.ones((2, 3, 5, 5), np.float32)).shape
    (2, 8, 10, 10)
    """

    _transposed = True

    @hinting
    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Sizes = 0,
        nobias: bool = False,
        outsize: Sizes | None = None,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
        *,
        dilate: Sizes = 1,
        groups: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, ksize
        super().__init__(2, *sizes, stride, pad, nobias, initialW, initial_bias, dilate, groups)
        self.outsize: Any = (None, None) if outsize is None else outsize

    def forward(self, x: Operand) -> Variable:
        W, geometry = self._weights_for(x), (self.stride, self.pad, self.outsize)
        return F.deconvolution_2d(x, W, self.b, *geometry, dilate=self.dilate, groups=self.groups)


@shares(FILTERS, WINDOWS, WEIGHTS)
class ConvolutionND(_Filters):
    """`Convolution2D` for `ndim` spatial axes.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, *size)``, and returns
        ``(batch, out_channels, *out_size)``.
    """

    @hinting
    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: Any,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Sizes = 0,
        nobias: bool = False,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
        cover_all: bool = False,
        dilate: Sizes = 1,
        groups: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, ksize
        super().__init__(ndim, *sizes, stride, pad, nobias, initialW, initial_bias, dilate, groups)
        self.cover_all = cover_all

    @classmethod
    def from_params(
        cls,
        W: Operand,
        b: Operand | None = None,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Make a layer with copies of these weights."""
        rank: Any = () if issubclass(cls, _FixedRank) else (W.ndim - 2,)
        sizes: Any = _sizes_of(W, kwargs.get("groups", 1))
        arguments: Any = *rank, *sizes, stride, pad, nobias, as_array(W), as_array(b)
        return cls(*arguments, **kwargs)

    def forward(self, x: Operand) -> Variable:
        geometry = self.stride, self.pad, self.cover_all, self.dilate, self.groups
        y: Variable = F.convolution_nd(x, self._weights_for(x), self.b, *geometry)
        return y


@shares(Deconvolution2D, FILTERS)
class DeconvolutionND(_Filters):
    """`Deconvolution2D` for `ndim` spatial axes.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, *size)``, and returns
        ``(batch, out_channels, *out_size)``.
    """

    _transposed = True

    @hinting
    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: Any,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Sizes = 0,
        nobias: bool = False,
        outsize: Sizes | None = None,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
        dilate: Sizes = 1,
        groups: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, ksize
        super().__init__(ndim, *sizes, stride, pad, nobias, initialW, initial_bias, dilate, groups)
        self.outsize = outsize

    def forward(self, x: Operand) -> Variable:
        geometry = self.stride, self.pad, self.outsize, self.dilate, self.groups
        y: Variable = F.deconvolution_nd(x, self._weights_for(x), self.b, *geometry)
        return y


class _FixedRank:
    """Supplies the first argument, `ndim`, of the class that follows it among the bases.

    Args:
        *args: `in_channels`, `out_channels`, `ksize` and the rest, as in the base after `ndim`.
        **kwargs: The same, by keyword.
    """

    _ndim: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self._ndim, *args, **kwargs)  # type: ignore[call-arg]


@shares(_FixedRank)
class Convolution1D(_FixedRank, ConvolutionND):
    """`ConvolutionND` for sequences.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, length)``, and returns
        ``(batch, out_channels, out length)``.
    """

    _ndim = 1


@shares(_FixedRank)
class Convolution3D(_FixedRank, ConvolutionND):
    """`ConvolutionND` for volumes.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, depth, height, width)``, and returns
        ``(batch, out_channels, out depth, out height, out width)``.
    """

    _ndim = 3


@shares(_FixedRank)
class Deconvolution1D(_FixedRank, DeconvolutionND):
    """`DeconvolutionND` for sequences.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, length)``, and returns
        ``(batch, out_channels, out length)``.
    """

    _ndim = 1


@shares(_FixedRank)
class Deconvolution3D(_FixedRank, DeconvolutionND):
    """`DeconvolutionND` for volumes.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, depth, height, width)``, and returns
        ``(batch, out_channels, out depth, out height, out width)``.
    """

    _ndim = 3


@shares(Convolution2D)
class DepthwiseConvolution2D(Link):
    """Filters each channel of the images alone, by `depthwise_convolution_2d`.

    Args:
        channel_multiplier: The number of filters for each channel.

    Call:
        ``layer(x)`` takes ``(batch, in_channels, height, width)``, and returns
        ``(batch, in_channels * channel_multiplier, rows, columns)``.
    """

    def __init__(
        self,
        in_channels: int | None,
        channel_multiplier: int,
        ksize: Sizes,
        stride: Sizes = 1,
        pad: Sizes = 0,
        nobias: bool = False,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
    ) -> None:
        super().__init__()
        self.channel_multiplier, self.ksize, self.nobias = channel_multiplier, ksize, nobias
        self.stride, self.pad = as_tuple(stride, 2), as_tuple(pad, 2)
        with self.init_scope():
            weights = HeNormal(math.sqrt(0.5)) if initialW is None else _get_initializer(initialW)
            self.W = Parameter(weights)
            bias = _get_initializer(0 if initial_bias is None else initial_bias)
            self.b = None if nobias else Parameter(bias)
        if in_channels is not None:
            self._initialize_params(in_channels)

    def _initialize_params(self, in_channels: int) -> None:
        self.W.initialize((self.channel_multiplier, in_channels, *as_tuple(self.ksize, 2)))
        if self.b is not None:
            self.b.initialize(self.channel_multiplier * in_channels)

    def forward(self, x: Operand) -> Variable:
        if peek(self.W) is None:
            self._initialize_params(x.shape[1])
        return F.depthwise_convolution_2d(x, self.W, self.b, self.stride, self.pad)
