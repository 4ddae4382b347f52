"""Normalizations."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from kusari.graph import Dim, Value
from kusari.onnx.reading.operators.elementwise import filled
from kusari.onnx.reading.operators.reductions import norm
from kusari.onnx.reading.operators.shapes import axis_of
from kusari.onnx.reading.registry import reads
from kusari.onnx.reading.tensors import dtype_of
from kusari.onnx.reading.translation import Translator


@reads("BatchNormalization")
def _batch_norm(
    g: Translator,
    x: Value,
    *vectors: Value,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if not spatial or x.ndim == 1:  # a statistic for each element of an example
        rows = g.reshape(x, (x.shape[0], g.product(x.shape[1:])))
        y = g("batch_norm", rows, *(g.reshape(each, (-1,)) for each in vectors), eps=epsilon)
        return g.reshape(y, x.shape)
    if not training_mode and not any(g.wanted[1:]):
        return g("batch_norm", x, *vectors, eps=epsilon)
    axes = 0, *range(2, x.ndim)
    found = g.reduce("mean", x, axes, False), g("var", x, axes=axes, keepdims=False, ddof=0)
    running = [
        g.cast(g("add", g("mul", old, momentum), g("mul", new, 1 - momentum)), old.dtype)
        for old, new in zip(vectors[2:], found, strict=True)
    ]
    if all(each.kind == "buffer" for each in vectors[2:]):
        y = g("batch_norm_training", x, *vectors, axes=axes, eps=epsilon, decay=momentum)
    else:
        y = g("batch_standardize", x, *vectors[:2], axes=axes, eps=epsilon)
    return y, *running, *found


@reads("InstanceNormalization")
def _instance_norm(g: Translator, x: Value, gamma: Value, beta: Value, epsilon: float) -> Any:
    return g("group_norm", x, gamma, beta, groups=gamma.shape[0], eps=epsilon)


@reads("GroupNormalization")
def _group_norm(
    g: Translator, x: Value, *vectors: Value, num_groups: int, epsilon: float, stash_type: int = 1
) -> Any:
    if g.version < 21:  # a number for each group
        (channels,) = g.fixed(x.shape[1])
        groups = np.arange(channels) // (channels // num_groups)
        vectors = tuple(g.take(each, groups, 0) for each in vectors)
    return g("group_norm", x, *vectors, groups=num_groups, eps=epsilon)


@reads("LayerNormalization")
def _layer_norm(
    g: Translator,
    x: Value,
    gamma: Value,
    beta: Any = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> Any:
    axis = axis_of(axis, x.ndim)
    shape, length = x.shape[axis:], g.product(x.shape[axis:])
    if any(g.wanted[1:]):
        wide, axes = g.cast(x, dtype_of(stash_type)), tuple(range(axis, x.ndim))
        variance = g("var", wide, axes=axes, keepdims=True, ddof=0)
        statistics = [g.reduce("mean", wide, axes), g("rsqrt", g("add", variance, epsilon))]
    else:
        statistics = []
    rows = x if len(shape) == 1 else g.reshape(x, (*x.shape[:axis], length))

    def fits(each: Value) -> bool:
        pairs = zip(each.shape, shape, strict=False)
        return each.ndim == len(shape) and all(
            n == m or (n != 1 and isinstance(m, Dim)) for n, m in pairs
        )

    if fits(gamma) and (beta is None or beta.shape == gamma.shape):
        beta = beta or filled(g, gamma.shape, 0, x.dtype)
        vectors = (each if each.ndim == 1 else g.reshape(each, (-1,)) for each in (gamma, beta))
        y = g("layer_norm", rows, *vectors, eps=epsilon)
        return y if rows is x else g.reshape(y, x.shape), *statistics
    y = g("layer_norm", rows, *(filled(g, (length,), n, x.dtype) for n in (1, 0)), eps=epsilon)
    y = g("mul", g.reshape(y, x.shape), gamma)
    return g("add", y, beta) if beta else y, *statistics


@reads("LpNormalization")
def _lp_normalization(g: Translator, x: Value, axis: int, p: int) -> Any:
    length = norm(g, g.widened(x), p, [axis_of(axis, x.ndim)])
    return g.cast(g("div", x, g("where", g("equal", length, 0), 1, length)), x.dtype)


@reads("LRN")
def _lrn(g: Translator, x: Value, size: int, alpha: float, beta: float, bias: float) -> Any:
    if size % 2:
        return g("lrn", x, n=size, k=bias, alpha=alpha / size, beta=beta)
    g.check_parts(size)
    widths = [(size // 2 - 1, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    squares = g.pad(g("square", x), widths)
    parts = (g.cut(squares, 1, i, i - size + 1 or None) for i in range(size))
    total = functools.reduce(functools.partial(g, "add"), parts)
    return g("mul", x, g("pow", g("add", g("mul", total, alpha / size), bias), -beta))
