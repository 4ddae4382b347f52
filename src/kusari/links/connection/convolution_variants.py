"""Convolutions whose weights or taps differ from place to place."""

from __future__ import annotations

from typing import Any

from kusari import functions as F
from kusari.autograd import Operand, Parameter, Variable, peek
from kusari.initializers import _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.links.chain import Chain
from kusari.links.connection.convolution import Convolution2D
from kusari.links.link import Link
from kusari.utils.array import Sizes
from kusari.utils.conv import as_tuple, get_conv_outsize
from kusari.utils.docstrings import shares

__all__ = ["DeformableConvolution2D", "LocalConvolution2D"]


@shares(Convolution2D)
class LocalConvolution2D(Link):
    """A convolution with weights of its own at each position, by `local_convolution_2d`.

    Args:
        in_size: The input's height and width, or None to infer them at the first call.
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        in_size: Any = None,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        nobias: bool = False,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
    ) -> None:
        super().__init__()
        self.out_channels, self.nobias = out_channels, nobias
        self.ksize, self.stride = ksize, as_tuple(stride, 2)
        bias = _get_initializer(0 if initial_bias is None else initial_bias)
        with self.init_scope():
            self.W = Parameter(_get_initializer(initialW))
            self.b = None if nobias else Parameter(bias)
        if in_channels is not None and in_size is not None:
            self._initialize_params(in_channels, in_size)

    def _initialize_params(self, in_channels: int, in_size: Any) -> None:
        ksize = as_tuple(self.ksize, 2)
        positions = map(get_conv_outsize, as_tuple(in_size, 2), ksize, self.stride, (0, 0))
        outputs = self.out_channels, *positions
        self.W.initialize((*outputs, in_channels, *ksize))
        if self.b is not None:
            self.b.initialize(outputs)

    def forward(self, x: Operand) -> Variable:
        if peek(self.W) is None:
            self._initialize_params(x.shape[1], x.shape[2:])
        return F.local_convolution_2d(x, self.W, self.b, self.stride)


@shares(Convolution2D)
class DeformableConvolution2DSampler(Link):
    """A convolution whose taps are moved by given offsets, by `deformable_convolution_2d_sampler`.

    Args:
        initialW: How the weights start: an initializer, a number or an array. By default they are
            0.

    Call:
        ``layer(x, offset)`` takes ``(batch, in_channels, height, width)`` and
        ``(batch, 2 * taps, rows, columns)``, and returns ``(batch, out_channels, rows, columns)``.
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        ksize: Sizes,
        stride: Sizes = 1,
        pad: Sizes = 0,
        nobias: bool = False,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
    ) -> None:
        super().__init__()
        self.out_channels, self.ksize = out_channels, ksize
        self.stride, self.pad = as_tuple(stride, 2), as_tuple(pad, 2)
        weights, bias = (_get_initializer(0 if i is None else i) for i in (initialW, initial_bias))
        with self.init_scope():
            self.W = Parameter(weights)
            self.b = None if nobias else Parameter(bias)
        if in_channels is not None:
            self._initialize_params(in_channels)

    def _initialize_params(self, in_channels: int) -> None:
        self.W.initialize((self.out_channels, in_channels, *as_tuple(self.ksize, 2)))
        if self.b is not None:
            self.b.initialize(self.out_channels)

    def forward(self, x: Operand, offset: Operand) -> Variable:
        if peek(self.W) is None:
            self._initialize_params(x.shape[1])
        return F.deformable_convolution_2d_sampler(x, offset, self.W, self.b, self.stride, self.pad)


@shares(Convolution2D)
class DeformableConvolution2D(Chain):
    """A convolution, `deform_conv`, whose taps are moved by the output of `offset_conv`.

    Args:
        offset_nobias: Leave out the bias of `offset_conv`.
        offset_initialW: How its weights start, as in `Convolution2D`.
        offset_initial_bias: How its bias starts.
        deform_nobias: Leave out the bias of `deform_conv`.
        deform_initialW: How its weights start. By default they are 0.
        deform_initial_bias: How its bias starts.
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        ksize: Sizes,
        stride: Sizes = 1,
        pad: Sizes = 0,
        offset_nobias: bool = False,
        offset_initialW: InitializerSpec = None,
        offset_initial_bias: InitializerSpec = None,
        deform_nobias: bool = False,
        deform_initialW: InitializerSpec = None,
        deform_initial_bias: InitializerSpec = None,
    ) -> None:
        super().__init__()
        kh, kw = as_tuple(ksize, 2)
        offset = offset_nobias, offset_initialW, offset_initial_bias
        deform = deform_nobias, deform_initialW, deform_initial_bias
        with self.init_scope():
            self.offset_conv = Convolution2D(in_channels, 2 * kh * kw, ksize, stride, pad, *offset)
            self.deform_conv = DeformableConvolution2DSampler(
                in_channels, out_channels, ksize, stride, pad, *deform
            )

    def forward(self, x: Operand) -> Variable:
        return self.deform_conv(x, self.offset_conv(x))
