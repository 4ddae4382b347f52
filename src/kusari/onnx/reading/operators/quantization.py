"""Quantized arithmetic. No gradient passes through the integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.graph import Value
from kusari.onnx.reading.folding import size_of
from kusari.onnx.reading.operators.products import matmul
from kusari.onnx.reading.operators.shapes import axis_of
from kusari.onnx.reading.operators.windows import conv
from kusari.onnx.reading.registry import Unknown, reads
from kusari.onnx.reading.tensors import dtype_of, is_plain
from kusari.onnx.reading.translation import Translator


def _floats(g: Translator, x: Value, dtype: Any) -> Any:
    return g.cast(x, dtype) if is_plain(x.dtype) else g.constant(x.array, dtype)


def spread(g: Translator, setting: Value, x: Value, axis: int, block_size: int = 0) -> Any:
    """Shape a scale or a zero point so that it broadcasts to `x`."""
    if size_of(setting) == 1:
        return g.reshape(setting, ())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return g("gather", setting, g("div", g.arange(x.shape[axis]), block_size), axis=axis)
    return g.reshape(setting, (-1, *(1,) * (x.ndim - 1 - axis))) if setting.ndim == 1 else setting


def _centred(g: Translator, x: Value, zero: Value | None, dtype: Any, *where: int) -> Any:
    y = _floats(g, x, dtype)
    return g("sub", y, spread(g, _floats(g, zero, dtype), x, *where)) if zero else y


@reads("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    g: Translator,
    x: Value,
    scale: Value,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    factor = spread(g, _floats(g, scale, np.float32), x, axis, block_size)
    y = g("mul", _centred(g, x, zero, np.float32, axis, block_size), factor)
    return g.cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


def _saturated(g: Translator, steps: Value, zero: Any, dtype: Any) -> Any:
    limits, y = np.iinfo(dtype), g("round", g.widened(steps))
    y = g("add", y, zero) if zero else y
    return g.cast(g("clip", y, low=float(limits.min), high=float(limits.max)), dtype)


@reads("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(
    g: Translator,
    x: Value,
    scale: Value,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else np.uint8
    working = dtype_of(precision) if precision else scale.dtype
    steps = g("div", g.cast(x, working), spread(g, g.cast(scale, working), x, axis, block_size))
    return _saturated(g, steps, zero and spread(g, zero, x, axis, block_size), dtype)


@reads("DynamicQuantizeLinear")
def _dynamic_quantize(g: Translator, x: Value) -> Any:
    x, axes = g("detach", x), range(x.ndim)
    low = g("minimum", g.reduce("min", x, axes, False), 0)
    high = g("maximum", g.reduce("max", x, axes, False), 0)
    scale = g("where", g("equal", low, high), 1, g("div", g("sub", high, low), 255))
    zero = _saturated(g, g("div", g("mul", low, -1), scale), None, np.uint8)
    return _saturated(g, g("div", x, scale), zero, np.uint8), scale, zero


@reads("MatMulInteger")
def _matmul_integer(
    g: Translator, a: Value, b: Value, a_zero: Any = None, b_zero: Any = None
) -> Any:
    a, b = _centred(g, a, a_zero, np.float32, -2), _centred(g, b, b_zero, np.float32, -1)
    # float32 holds each partial sum exactly up to 2 ** 24.
    if b.kind == "constant" and b.ndim == 2 and 255 * np.abs(b.array).sum(0).max(initial=0) < 2**24:
        return g.cast(matmul(g, a, b), np.int32)
    return g.cast(matmul(g, g.cast(a, float), g.cast(b, float)), np.int32)


@reads("ConvInteger")
def _conv_integer(
    g: Translator, x: Value, W: Value, x_zero: Any = None, W_zero: Any = None, **attrs: Any
) -> Any:
    if not g.given:  # it takes float64 to be exact, for which runtimes have no convolution
        raise Unknown  # so the node stays as it is for an export
    x, W = _centred(g, x, x_zero, float, 1), _centred(g, W, W_zero, float, 0)
    return g.cast(conv(g, x, W, **attrs), np.int32)


def _requantized(g: Translator, total: Value, a: Value, b: Value, scale: Value, zero: Value) -> Any:
    factor = g("div", g("mul", g.widened(a), g.widened(b)), g.widened(scale))
    return _saturated(g, g("mul", g.cast(total, np.float32), factor), zero, zero.dtype)


@reads("QLinearMatMul")
def _quantized_matmul(g: Translator, *operands: Value) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, *result = operands
    total = _matmul_integer(g, a, b, a_zero, b_zero)
    return _requantized(g, total, spread(g, a_scale, a, -2), spread(g, b_scale, b, -1), *result)


@reads("QLinearConv")
def _quantized_conv(g: Translator, *operands: Value, **attrs: Any) -> Any:
    x, x_scale, x_zero, W, W_scale, W_zero, scale, zero, *b = operands
    total = _conv_integer(g, x, W, x_zero, W_zero, **attrs)
    total = g("add", total, spread(g, b[0], total, 1)) if b else total
    return _requantized(g, total, x_scale, spread(g, W_scale, total, 1), scale, zero)
