"""Convolution, pooling, normalization, recurrence, attention and noise."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from kusari.configuration import config
from kusari.graph.builder import RULES, Builder, rule
from kusari.graph.rules.arrays import picked
from kusari.graph.structure import Value
from kusari.utils.conv import get_deconv_outsize

RULES.update(
    LinearFunction=lambda g, f, *xs: g.final("linear", *xs),
    LayerNormalization=lambda g, f, *xs: g.final("layer_norm", *xs, eps=f.eps),
    LocalResponseNormalization=lambda g, f, x: g(
        "lrn", x, n=f.n // 2 * 2 + 1, k=f.k, alpha=f.alpha, beta=f.beta
    ),
    ResizeImages=lambda g, f, x: g.final(
        "resize", x, size=(f.out_H, f.out_W), mode=f.mode, align_corners=bool(f.align_corners)
    ),
)


def _geometry(f: Any, *names: str) -> dict[str, Any]:
    return {name: tuple(map(int, getattr(f, name))) for name in names}


@rule("Convolution2DFunction", "ConvolutionND")
def _convolution(g: Builder, f: Any, x: Value, *weights: Value, groups: int = 0) -> Value:
    attrs = _geometry(f, "stride", "pad", "dilate")
    if f.cover_all and max(f.stride) > 1:
        x = g.pad(x, [(0, 0), (0, 0), *((0, s - 1) for s in attrs["stride"])])
    return g.final("conv", x, *weights, groups=groups or f.groups, **attrs)


def _transposed(g: Builder, out: Any, x: Value, *weights: Value, **attrs: Any) -> Value:
    """Add a deconvolution, and cut it down where `out` is less than its natural size."""
    geometry = x.shape[2:], weights[0].shape[2:], attrs["stride"], attrs["pad"], attrs["dilate"]
    natural = [get_deconv_outsize(*axis[:4], d=axis[4]) for axis in zip(*geometry, strict=True)]
    more = tuple(int(n - m) for n, m in zip(out[2:], natural, strict=True))
    shape = (*out[:2], *map(max, out[2:], natural))
    weights = tuple(g.cast(w, x.dtype) for w in weights)
    extra = tuple(max(n, 0) for n in more)
    y = g.shaped("deconv", shape, x, *weights, output_padding=extra, **attrs)
    return g.sliced(y, [(None, n if n < 0 else None, 1) for n in (0, 0, *more)])


@rule("Deconvolution2DFunction", "DeconvolutionND")
def _deconvolution(g: Builder, f: Any, *xs: Value) -> Value:
    attrs = _geometry(f, "stride", "pad", "dilate")
    return _transposed(g, g.shapes[0], *xs, groups=f.groups, **attrs)


@rule("Unpooling2D", "UnpoolingND")
def _unpooling(g: Builder, f: Any, x: Value) -> Value:
    out, channels = g.shapes[0], x.shape[1]
    size = tuple(n * int(k) for n, k in zip(x.shape[2:], f.ksize, strict=True))
    spare = [n - m for n, m in zip(size, out[2:], strict=True)]
    if f.ndim == 2 and f.ksize == f.stride and not any(f.pad) and min(spare) >= 0:
        y = g.shaped("resize", out[:2] + size, x, size=size, mode="nearest", align_corners=False)
        return g.sliced(y, [(None, -n or None, 1) for n in (0, 0, *spare)])
    ones = g.constant(np.ones((channels, 1, *f.ksize), x.dtype))
    attrs = _geometry(f, "stride", "pad")
    if not any(f.pad):
        return _transposed(g, out, x, ones, dilate=(1,) * f.ndim, groups=channels, **attrs)
    # With cover_all, the padding may be more than a deconvolution's result has to give up.
    padded = (*out[:2], *(n + p for n, p in zip(out[2:], attrs["pad"], strict=True)))
    options = {**attrs, "pad": (0,) * f.ndim, "dilate": (1,) * f.ndim, "groups": channels}
    y = _transposed(g, padded, x, ones, **options)
    return g.sliced(y, [(p or None, None, 1) for p in (0, 0, *attrs["pad"])])


@rule("MaxPoolingND")
def _max_pooling(g: Builder, f: Any, x: Value) -> Value:
    attrs = _geometry(f, "ksize", "stride", "pad")
    return g.final("max_pool", x, cover_all=bool(f.cover_all), **attrs)


@rule("AveragePooling2D", "AveragePoolingND")
def _average_pooling(g: Builder, f: Any, x: Value) -> Value | None:
    attrs = _geometry(f, "ksize", "stride", "pad")
    return None if f.cover_all else g.final("avg_pool", x, count_pad=f.pad_value == 0, **attrs)


@rule("Im2Col")
def _im2col(g: Builder, f: Any, x: Value) -> Value:
    channels, taps = x.shape[1], math.prod(f.ksize)
    filters = np.tile(np.eye(taps, dtype=x.dtype).reshape(taps, 1, *f.ksize), (channels, 1, 1, 1))
    return _convolution(g, f, x, g.constant(filters), groups=channels)


@rule("BatchNormalization", "FixedBatchNormalization")
def _batch_normalization(g: Builder, f: Any, x: Value, *vectors: Value) -> Value:
    if len(vectors) == 4 and f.key_axis == (1,):
        return g.final("batch_norm", x, *vectors, eps=f.eps)
    x = g.cast(x, np.promote_types(x.dtype, np.float32))
    shape = [n if axis in f.key_axis else 1 for axis, n in enumerate(x.shape)]
    gamma, beta, *moments = (g.reshape(vector, shape) for vector in vectors)
    centred = g("sub", x, moments[0] if moments else g.reduce("mean", x, f.axis))
    var = moments[1] if moments else g.reduce("mean", g("mul", centred, centred), f.axis)
    return g("add", g("mul", centred, g("div", gamma, g("sqrt", g("add", var, f.eps)))), beta)


@rule("GroupNormalization")
def _group_normalization(g: Builder, f: Any, x: Value, gamma: Value, beta: Value) -> Value:
    batch, channels, *space = x.shape
    split, wide = (f.groups, channels // f.groups), np.promote_types(x.dtype, np.float32)
    grouped = g.reshape(g.cast(x, wide), (batch, *split, *space))
    axes = range(2, grouped.ndim)
    centred = g("sub", grouped, g.reduce("mean", grouped, axes))
    deviation = g("sqrt", g("add", g.reduce("mean", g("mul", centred, centred), axes), f.eps))
    gamma, beta = (g.reshape(vector, split + (1,) * len(space)) for vector in (gamma, beta))
    return g.reshape(g("add", g("mul", centred, g("div", gamma, deviation)), beta), x.shape)


@rule("NormalizeL2")
def _normalize(g: Builder, f: Any, x: Value) -> Value:
    x = g.cast(x, np.promote_types(x.dtype, np.float32))
    squares = g.reduce("sum", g("mul", x, x), range(x.ndim) if f.axis is None else f.axis)
    return g("div", x, g("add", g("sqrt", squares), f.eps))


@rule("EmbedIDFunction")
def _embed(g: Builder, f: Any, ids: Value, W: Value) -> Value:
    if f.ignore_label is None:
        return g.gather(W, ids, 0)
    ignored = g("equal", ids, f.ignore_label)
    rows = g.gather(W, g("where", ignored, 0, ids), 0)
    return g("where", g.reshape(ignored, (*ids.shape, 1)), 0, rows)


@rule("SoftmaxCrossEntropy")
def _cross_entropy(g: Builder, f: Any, x: Value, t: Value) -> Value:
    count, classes = math.prod(t.shape), x.shape[1]
    rows = g.reshape(g.moveaxis(g("log_softmax", x, axis=1), 1, -1), (count, classes))
    labels = g.reshape(g.cast(t, np.int64), (count,))
    ignored = g("equal", labels, -1 if f.ignore_label is None else f.ignore_label)
    labels = g("where", ignored, 0, labels)
    losses = g("mul", picked(g, rows, [g.arange(count), labels], 0), -1)
    if f.class_weight is not None:
        losses = g("mul", losses, g.gather(g.cast(g.value(f.class_weight), x.dtype), labels, 0))
    losses = g("where", ignored, 0, losses)
    if f.reduce == "no":
        return g.reshape(losses, t.shape)
    counted = g.reduce("sum", g("sub", 1, g.cast(ignored, x.dtype)), (0,), False)
    divisor = g("maximum", counted, 1) if f.normalize else max(x.shape[0], 1)
    return g("div", g.reduce("sum", losses, (0,), False), divisor)


def _first_rows(g: Builder, x: Value, count: int) -> Value:
    return x if x.shape[0] == count else g.cut(x, 0, None, count)


def _with_idle_rows(g: Builder, new: Value, old: Value) -> Value:
    count = new.shape[0]
    return new if count == old.shape[0] else g.concat([new, g.cut(old, 0, count, None)], 0)


@rule("LSTM")
def _lstm_cell(g: Builder, f: Any, c_prev: Value, x: Value) -> tuple[Value, Value]:
    a, i, forget, o = (g.cut(x, 1, k, None, 4) for k in range(4))
    kept = g("mul", g("sigmoid", forget), _first_rows(g, c_prev, x.shape[0]))
    c = g("add", g("mul", g("tanh", a), g("sigmoid", i)), kept)
    return _with_idle_rows(g, c, c_prev), g("mul", g("sigmoid", o), g("tanh", c))


@rule("RecurrentLayer")
def _recurrent(g: Builder, f: Any, *inputs: Value) -> list[Value]:
    x, states, ws, bs = f._parts([g.cast(value, inputs[0].dtype) for value in inputs])
    spans, start = [], 0  # of steps that the same sequences reach
    for batch, group in itertools.groupby(f.sizes):
        steps = len(list(group))
        if batch:
            spans.append((start, steps, batch))
        start += steps * batch
    ys, units = [], states[0].shape[1]
    for start, steps, batch in spans[::-1] if f.reverse else spans:
        rows = x if len(spans) == 1 else g.cut(x, 0, start, start + steps * batch)
        operands = [g.reshape(rows, (steps, batch, x.shape[1]))]
        operands += [_first_rows(g, state, batch) for state in states]
        shapes = [(steps, batch, units)] + [(batch, units)] * len(states)
        y, *last = outputs = [Value("", shape, x.dtype) for shape in shapes]
        g.append("rnn", [*operands, *ws, *bs], outputs, cell=f.cell, reverse=bool(f.reverse))
        states = [_with_idle_rows(g, *pair) for pair in zip(last, states, strict=True)]
        ys.append(g.reshape(y, (steps * batch, units)))
    return [g.concat(ys[::-1] if f.reverse else ys, 0), *states]


@rule("scaled_dot_product_attention")
def _attention(g: Builder, *arguments: Any) -> Value:
    *operands, mask, causal, dropout_ratio, scale = arguments
    q, k, v = (g.cast(x, np.promote_types(x.dtype, np.float32)) for x in operands)
    n_queries, n_keys = q.shape[-2], k.shape[-2]
    visible = None  # 1 or 0 for each query and key
    if causal and n_keys:
        last = g("add", g.arange(n_queries), n_keys - n_queries + 1)
        visible = g.cast(g("less", g.arange(n_keys), g.reshape(last, (n_queries, 1))), q.dtype)
    if mask is not None and n_keys:
        mask = mask if mask.ndim > 1 else g.reshape(mask, (1, 1, *mask.shape)[-2:])
        allowed = g.cast(mask if mask.dtype == bool else g("less", -math.inf, mask), q.dtype)
        visible = allowed if visible is None else g("mul", visible, allowed)
        # What no query sees may hold anything, NaN included.
        seen = g.moveaxis(g.reduce("max", visible, (-2,)), -1, -2)
        v = g("where", g("less", 0, seen), v, 0)
    q = g("mul", q, max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    scores = g.matmul(q, g.moveaxis(k, -1, -2))
    if mask is not None and mask.dtype != bool:
        scores = g("add", scores, g.cast(mask, q.dtype))
    if visible is not None:
        scores = g("where", g("less", 0, visible), scores, np.finfo(q.dtype).min)
    weights = g("softmax", scores, axis=scores.ndim - 1)
    if dropout_ratio and config.train:
        weights = g("dropout", weights, ratio=float(dropout_ratio))
    y = g.matmul(weights, v)
    return y if visible is None else g("where", g("less", 0, g.reduce("max", visible, (-1,))), y, 0)


@rule("Dropout")
def _dropout(g: Builder, f: Any, x: Value) -> Value:
    if g.before.mask is not None:
        return g("mul", x, g.value(f.mask))
    return g("dropout", x, ratio=float(f.dropout_ratio))


@rule("rrelu")
def _rrelu(g: Builder, x: Value, low: float, high: float, r: Any, return_r: bool) -> Value | None:
    if return_r or (config.train and r is None):
        return None
    if config.train:
        return g("where", g("less", x, 0), g("mul", x, r), x)
    return g("leaky_relu", x, slope=(low + high) / 2)


@rule("gaussian")
def _gaussian(g: Builder, mean: Value, ln_var: Value, eps: Any, return_eps: bool) -> list[Value]:
    if eps is None:
        eps = g("noisy", g.broadcast(g.constant(0, mean.dtype), mean.shape))
    y = g("add", g("mul", g("exp", g("mul", ln_var, 0.5)), eps), mean)
    return [y, eps] if return_eps else [y]
