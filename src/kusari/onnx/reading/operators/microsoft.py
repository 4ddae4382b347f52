"""Operators that onnxruntime's optimizer and quantizer put into published files."""

from __future__ import annotations

import functools
from typing import Any

from kusari.graph import Value
from kusari.onnx.reading.operators.elementwise import filled, scaled
from kusari.onnx.reading.operators.products import matmul
from kusari.onnx.reading.operators.quantization import dequantize
from kusari.onnx.reading.operators.recurrent import fused
from kusari.onnx.reading.registry import Refused, choice, reads
from kusari.onnx.reading.translation import Translator


def _total(g: Translator, *xs: Value | None) -> Any:
    return functools.reduce(functools.partial(g, "add"), filter(None, xs))


@reads("com.microsoft.SkipLayerNormalization")
def _skip_layer_norm(
    g: Translator,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Any = None,
    bias: Any = None,
    epsilon: float = 1e-12,
) -> Any:
    if any(g.wanted[1:3]):
        raise Refused("its outputs of statistics are not implemented")
    total, beta = _total(g, x, skip, bias), beta or filled(g, gamma.shape, 0, x.dtype)
    return g("layer_norm", total, gamma, beta, eps=epsilon), None, None, total


@reads("SimplifiedLayerNormalization")
def _rms_norm(
    g: Translator,
    x: Value,
    gamma: Value,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    wide = g.widened(x)
    power = g.reduce("mean", g("square", wide), range(axis % x.ndim, x.ndim))
    factor = g("rsqrt", g("add", power, epsilon))
    return g("mul", g.cast(g("mul", wide, factor), x.dtype), gamma), factor


@reads("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    g: Translator, x: Value, skip: Value, gamma: Value, bias: Any = None, epsilon: float = 1e-12
) -> Any:
    if any(g.wanted[1:3]):
        raise Refused("its outputs of statistics are not implemented")
    total = _total(g, x, skip, bias)
    return _rms_norm(g, total, gamma, epsilon=epsilon)[0], None, None, total


@reads("com.microsoft.FusedMatMul")
def _fused_matmul(g: Translator, *factors: Value, alpha: float = 1.0, **turns: int) -> Any:
    for name in "transBatchA", "transBatchB":
        choice(name, turns.get(name, 0), 0)
    a, b = (
        g.moveaxis(x, -1, -2) if turns.get(name) and x.ndim > 1 else x
        for x, name in zip(factors, ("transA", "transB"), strict=True)
    )
    return scaled(g, matmul(g, a, b), alpha)


@reads("com.microsoft.DynamicQuantizeLSTM")
def _quantized_lstm(g: Translator, x: Value, *operands: Any, **attrs: Any) -> Any:
    """The weights as floats. Unlike onnxruntime, it does not round the input and the state."""

    def floats(W: Value, *settings: Value) -> Any:
        scale, zero = (g.reshape(each, (W.shape[0], 1, -1)) for each in settings)
        return g.moveaxis(dequantize(g, W, scale, zero), 1, 2)

    W, R = floats(operands[0], *operands[7:9]), floats(operands[1], *operands[9:11])
    return fused("LSTM", g, x, W, R, *operands[2:7], **{"direction": "forward", **attrs})


@reads("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def _gelu(g: Translator, *terms: Value) -> Any:
    return g("gelu", _total(g, *terms), approximate="none")


@reads("com.microsoft.FastGelu")
def _fast_gelu(g: Translator, *terms: Value) -> Any:
    return g("gelu", _total(g, *terms), approximate="tanh")


@reads("com.microsoft.QuickGelu")
def _quick_gelu(g: Translator, x: Value, alpha: float = 1.702) -> Any:
    return g("mul", x, g("sigmoid", scaled(g, x, alpha)))
