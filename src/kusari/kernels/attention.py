"""Attention as a whole, on ``(..., steps, size)``; the leading axes broadcast.

`offsets` are added to the scores. With `causal`, the last query is level with the last key. A query
that sees no key gives zeros. The GPU's versions need four axes, and a key for every query.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated_as_is
from kusari.kernels.dropout import marked_survivors
from kusari.utils.array import Array
from kusari.utils.dtypes import working_dtype


def _wide(x: Array) -> Array:
    return x.astype(working_dtype(x.dtype), copy=False)


def _softmax(
    q: Array, k: Array, v: Array, offsets: Array | None, causal: bool, scale: float
) -> tuple[Array, Array]:
    xp, scores = get_array_module(q), scale * _wide(q) @ _wide(k).swapaxes(-1, -2)
    scores = xp.broadcast_to(scores, score_shape(q, k, v))
    if offsets is not None:
        scores = scores + offsets
    queries, keys = scores.shape[-2:]
    if causal:
        scores = xp.where(xp.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    peaks = scores.max(-1, keepdims=True)
    is_blind = peaks == -np.inf
    peaks = xp.where(is_blind, 0, peaks)
    weights = xp.exp(scores - peaks)
    totals = weights.sum(-1, keepdims=True) + is_blind
    return weights / totals, peaks + xp.log(totals)


def _grads(
    q: Array, k: Array, v: Array, y: Array, gy: Array, weights: Array, applied: Array, scale: float
) -> tuple[Array, ...]:
    g = _wide(gy)
    g_weights, dots = g @ _wide(v).swapaxes(-1, -2), (g * y).sum(-1, keepdims=True)
    g_scores = scale * (applied * g_weights - weights * dots)
    grads = g_scores @ _wide(k), g_scores.swapaxes(-1, -2) @ _wide(q), applied.swapaxes(-1, -2) @ g
    return tuple(grad.astype(q.dtype, copy=False) for grad in grads)


def _dropped(weights: Array, marks: Array, ratio: float) -> Array:
    return weights * marked_survivors(marks, weights.shape, ratio) / (1 - ratio)


def score_shape(q: Any, k: Any, v: Any) -> tuple[int, ...]:
    return *np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2]), q.shape[-2], k.shape[-2]


@accelerated_as_is
def attention(
    q: Array, k: Array, v: Array, offsets: Array | None, causal: bool, scale: float
) -> tuple[Array, Array]:
    """Return the result, and the logarithm of each softmax's denominator in at least float32."""
    weights, log_totals = _softmax(q, k, v, offsets, causal, scale)
    return (weights @ _wide(v)).astype(q.dtype, copy=False), log_totals


@accelerated_as_is
def attention_grad(
    q: Array, k: Array, v: Array, offsets: Array | None, y: Array, log_totals: Array, gy: Array,
    causal: bool, scale: float,
) -> tuple[Array, ...]:  # fmt: skip
    """Return the gradients of `q`, `k` and `v`, in their broadcast shapes."""
    weights = _softmax(q, k, v, offsets, causal, scale)[0]
    return _grads(q, k, v, y, gy, weights, weights, scale)


@accelerated_as_is
def dropping_attention(
    q: Array, k: Array, v: Array, offsets: Array | None, causal: bool, scale: float,
    marks: Array, ratio: float,
) -> tuple[Array, Array]:  # fmt: skip
    """Like `attention`, with dropout of the weights. `marks` has a draw for each, in C order."""
    weights, log_totals = _softmax(q, k, v, offsets, causal, scale)
    return _dropped(weights, marks, ratio) @ v, log_totals


@accelerated_as_is
def dropping_attention_grad(
    q: Array, k: Array, v: Array, offsets: Array | None, y: Array, log_totals: Array, gy: Array,
    causal: bool, scale: float, marks: Array, ratio: float,
) -> tuple[Array, ...]:  # fmt: skip
    weights = _softmax(q, k, v, offsets, causal, scale)[0]
    return _grads(q, k, v, y, gy, weights, _dropped(weights, marks, ratio), scale)
