"""Products, convolutions, pooling and resizing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable
from kusari.functions.composition import along
from kusari.nnp.functions.elementwise import signs
from kusari.nnp.functions.table import Compute, Context, axis_of, check_ranks, function
from kusari.utils.array import Shape

Map = Callable[[Variable], Variable]


def _shaped(x: Variable, shape: Shape) -> Any:
    return x if x.ndim == len(shape) and x.shape == shape else x.reshape(shape)


@function("Affine")
def _affine(x: Variable, W: Variable, b: Any = None, *, base_axis: int) -> Any:
    axis = axis_of(x, base_axis)
    features, units = math.prod(x.shape[axis:]), math.prod(W.shape[1:])
    if W.ndim < 2 or len(W) != features or (b is not None and b.shape != W.shape[1:]):
        raise ValueError(f"For {features} features, W must be ({features}, ...), and b the rest.")
    rows = _shaped(x, (math.prod(x.shape[:axis]), features))
    y = F.linear(rows, _shaped(W, (features, units)).T, b if b is None else _shaped(b, (units,)))
    return _shaped(y, x.shape[:axis] + W.shape[1:])


@function("BatchMatmul")
def _batch_matmul(
    a: Variable, b: Variable, *, transpose_a: bool, transpose_b: bool, context: Context
) -> Any:
    check_ranks(a, b)
    sides = a.shape[-1 if transpose_a else -2], b.shape[-2 if transpose_b else -1]
    context.allow(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + sides)
    return F.matmul(a, b, transpose_a, transpose_b)


def _on_images(x: Variable, rank: int, channel_last: bool, compute: Map) -> Any:
    """Apply `compute` to `x` as ``(batch, channels, *size)``, where size has `rank` axes."""
    if not 0 < rank <= x.ndim - channel_last:
        raise ValueError(f"It cannot act on {rank} spatial axes.")
    x = F.moveaxis(x, -1, -rank - 1) if channel_last else x
    front = x.shape[:-rank]
    y = compute(_shaped(x, (math.prod(front[:-1]), math.prod(front[-1:]), *x.shape[-rank:])))
    y = y if x.ndim == rank + 2 else y.reshape(front[:-1] + y.shape[1 + (not front) :])
    return F.moveaxis(y, -rank - 1, -1) if channel_last else y


def _on_planes(x: Variable, rank: int, channel_last: bool, compute: Map) -> Any:
    """Like `_on_images`, for what treats channels alike. A lone first axis is the batch."""
    if x.ndim == rank + 1 and not channel_last:
        return F.squeeze(compute(F.expand_dims(x, 1)), 1)
    return _on_images(x, rank, channel_last, compute)


def _per_axis(name: str, values: Shape, rank: int, default: int) -> Shape:
    if values and (len(values) != rank or min(values) < default):
        raise ValueError(f"{name} {values} must be {rank} numbers of at least {default}.")
    return values or (default,) * rank


def _sliding(
    x: Variable, W: Variable, base_axis: int, pad: Shape, stride: Shape, dilation: Shape
) -> dict[str, Shape]:
    rank = x.ndim - axis_of(x, base_axis) - 1
    if W.ndim != rank + 2:
        raise ValueError(f"With base_axis {base_axis}, the kernel must have {rank} spatial axes.")
    return {
        "pad": _per_axis("pad", pad, rank, 0),
        "stride": _per_axis("stride", stride, rank, 1),
        "dilate": _per_axis("dilation", dilation, rank, 1),
    }


def _allow_padded(context: Context, x: Variable, channels: int, pad: Shape) -> None:
    sizes = (n + 2 * p for n, p in zip(x.shape[2:], pad, strict=True))
    context.allow((len(x), channels, *sizes))


@function("Convolution")
def _convolution(
    x: Variable,
    W: Variable,
    b: Any = None,
    *,
    base_axis: int,
    pad: Shape,
    stride: Shape,
    dilation: Shape,
    group: int,
    channel_last: bool,
    context: Context,
) -> Any:
    window: Any = _sliding(x, W, base_axis, pad, stride, dilation)
    W = F.moveaxis(W, -1, 1) if channel_last else W

    def compute(x: Variable) -> Any:
        _allow_padded(context, x, max(len(W) // math.prod(window["stride"]), 1), window["pad"])
        return F.convolution_nd(x, W, b, groups=group or 1, **window)

    return _on_images(x, W.ndim - 2, channel_last, compute)


@function("DepthwiseConvolution", like=_convolution, but=("group", "channel_last"))
def _depthwise_convolution(x: Variable, W: Variable, b: Any = None, **window: Any) -> Any:
    channels = x.shape[axis_of(x, window["base_axis"])]
    W = F.expand_dims(W, 1)
    return _convolution(x, W, b, group=channels, channel_last=False, **window)


@function("BinaryConnectAffine", untrained=slice(2, 3))
def _binary_connect_affine(
    x: Variable, W: Variable, _: Variable, b: Any = None, *, base_axis: int, quantize_zero_to: float
) -> Any:
    return _affine(x, signs(W, quantize_zero_to), b, base_axis=base_axis)


@function(
    "BinaryConnectConvolution", untrained=slice(2, 3), like=_convolution, but=("channel_last",)
)
def _binary_connect_convolution(
    x: Variable, W: Variable, _: Variable, b: Any = None, *, quantize_zero_to: float, **window: Any
) -> Any:
    return _convolution(x, signs(W, quantize_zero_to), b, channel_last=False, **window)


@function("Deconvolution")
def _deconvolution(
    x: Variable,
    W: Variable,
    b: Any = None,
    *,
    base_axis: int,
    pad: Shape,
    stride: Shape,
    dilation: Shape,
    group: int,
    channel_last: bool,
    output_padding: Shape,
    context: Context,
) -> Any:
    window = _sliding(x, W, base_axis, pad, stride, dilation)
    W = F.moveaxis(W, -1, 1) if channel_last else W
    further = _per_axis("output_padding", output_padding, W.ndim - 2, 0)

    def compute(x: Variable) -> Any:
        axes = zip(x.shape[2:], W.shape[2:], further, *window.values(), strict=True)
        size = [s * (n - 1) + d * (k - 1) + 1 - 2 * p + more for n, k, more, p, s, d in axes]
        context.allow((len(x), W.shape[1], group or 1, *size))
        return F.deconvolution_nd(x, W, b, outsize=size, groups=group or 1, **window)

    return _on_images(x, W.ndim - 2, channel_last, compute)


def _pooled(
    x: Variable, kind: str, kernel: Shape, stride: Shape, pad: Shape, ignore_border: bool
) -> Any:
    """Pool images. `kind` is max, sum, or what a mean divides by: ``padded`` or ``real`` cells."""
    axes = list(zip(x.shape[2:], kernel, stride, pad, strict=True))
    inside = [(n + 2 * p - k) // s + 1 for n, k, s, p in axes]
    counts = inside if ignore_border else [(n + p - 1) // s + 1 for n, _, s, p in axes]
    if counts == inside and kind != "sum":
        if kind == "max":
            return F.max_pooling_nd(x, kernel, stride, pad, cover_all=False)
        return F.average_pooling_nd(x, kernel, stride, pad, 0 if kind == "padded" else None)
    widths, cells = [(0, 0), (0, 0)], []
    for (n, k, s, p), count in zip(axes, counts, strict=True):
        widths.append((p, max((count - 1) * s + k - n - p, 0)))
        starts, margin = np.arange(count) * s - p, p * (kind == "padded")
        cells.append(np.minimum(starts + k, n + margin) - np.maximum(starts, -margin))
    x = F.pad(x, widths, "constant", constant_values=-np.inf if kind == "max" else 0)
    if kind == "max":
        return F.max_pooling_nd(x, kernel, stride, cover_all=False)
    total = F.average_pooling_nd(x, kernel, stride) * math.prod(kernel)
    divisor = functools.reduce(np.multiply.outer, cells)
    return total if kind == "sum" else total / x.xp.asarray(divisor, x.dtype)


def _pooling(
    x: Variable,
    kind: str,
    *,
    kernel: Shape,
    stride: Shape,
    ignore_border: bool,
    pad: Shape,
    channel_last: bool,
    context: Context,
) -> Any:
    rank = len(kernel)
    kernel, pad = _per_axis("kernel", kernel, rank, 1), _per_axis("pad", pad, rank, 0)
    stride = _per_axis("stride", stride or kernel, rank, 1)

    def compute(x: Variable) -> Any:
        margins = pad if ignore_border else tuple(map(max, pad, kernel))
        _allow_padded(context, x, x.shape[1], margins)
        return _pooled(x, kind, kernel, stride, pad, ignore_border)

    return _on_planes(x, rank, channel_last, compute)


function("MaxPooling", like=_pooling)(lambda x, **window: _pooling(x, "max", **window))
function("SumPooling", like=_pooling)(lambda x, **window: _pooling(x, "sum", **window))


@function("AveragePooling", like=_pooling)
def _average_pooling(x: Variable, *, including_pad: bool, **window: Any) -> Any:
    return _pooling(x, "padded" if including_pad else "real", **window)


@function("GlobalAveragePooling")
def _global_average_pooling(x: Variable) -> Any:
    if x.ndim < 2:
        raise ValueError("It needs a batch and channels.")
    return _shaped(F.mean(x, tuple(range(2, x.ndim)), keepdims=True), (*x.shape[:2], 1, 1))


@function("Unpooling")
def _unpooling(x: Variable, *, kernel: Shape, channel_last: bool, context: Context) -> Any:
    context.allow(x.shape + _per_axis("kernel", kernel, len(kernel), 1))
    repeat: Compute = functools.partial(F.unpooling_nd, ksize=kernel, cover_all=False)
    return _on_planes(x, len(kernel), channel_last, repeat)


def sampled(x: Variable, axis: int, positions: np.ndarray[Any, Any]) -> Any:
    """Interpolate linearly along an axis. Positions beyond its ends take the values there."""
    positions = positions.clip(0, x.shape[axis] - 1)
    low = positions.astype(np.int64)
    share = (positions - low).astype(np.float32).reshape(-1, *(1,) * (x.ndim - axis - 1))
    first = x[along(axis, x.xp.asarray(low))]
    if not share.any():
        return first
    second = x[along(axis, x.xp.asarray(np.minimum(low + 1, x.shape[axis] - 1)))]
    return first * x.xp.asarray(1 - share) + second * x.xp.asarray(share)


@function("Interpolate")
def _interpolate(
    x: Variable,
    *,
    output_size: Shape,
    mode: str,
    align_corners: bool,
    half_pixel: bool,
    half_pixel_for_nn: bool,
    channel_last: bool,
    context: Context,
) -> Any:
    if mode not in ("linear", "nearest"):
        raise ValueError(f"mode is {mode!r}, not linear or nearest.")
    size = _per_axis("output_size", output_size, len(output_size), 1)

    def positions(n: int, out: int) -> Any:
        """In float32, since rounding decides which cell is the nearest."""
        i, half = np.arange(out, dtype=np.float32), np.float32(0.5)
        if mode == "nearest" and half_pixel_for_nn:
            return np.floor(np.float32(n / out) * (i + half))
        scale = np.float32(0 if out == 1 else (n - 1) / (out - 1) if align_corners else n / out)
        found = scale * (i + half) - half if half_pixel else scale * i
        return np.floor(found) if mode == "nearest" else found

    def compute(x: Variable) -> Any:
        context.allow((*x.shape[:2], *map(max, size, x.shape[2:])))
        if mode == "linear" and len(size) == 2 and min(size) > 1 and align_corners != half_pixel:
            return F.resize_images(x, size, align_corners=align_corners)
        for axis, out in enumerate(size, 2):
            x = sampled(x, axis, positions(x.shape[axis], out))
        return x

    return _on_planes(x, len(size), channel_last, compute)
