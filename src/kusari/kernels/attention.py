"""Attention as a whole, on ``(batch, heads, steps, size)``. Every query must see some key.

`offsets` are added to the scores. With `causal`, the last query is level with the last key.
"""

from __future__ import annotations

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated_as_is
from kusari.utils.array import Array
from kusari.utils.dtypes import working_dtype


def _wide(x: Array) -> Array:
    return x.astype(working_dtype(x.dtype), copy=False)


def _scores(q: Array, k: Array, offsets: Array | None, causal: bool, scale: float) -> Array:
    xp, scores = get_array_module(q), scale * _wide(q) @ _wide(k).swapaxes(2, 3)
    if offsets is not None:
        scores += offsets
    queries, keys = scores.shape[2:]
    return (
        xp.where(xp.tri(queries, keys, keys - queries, bool), scores, -np.inf) if causal else scores
    )


@accelerated_as_is
def attention(
    q: Array, k: Array, v: Array, offsets: Array | None, causal: bool, scale: float
) -> tuple[Array, Array]:
    """Return the result, and the logarithm of each softmax's denominator in at least float32."""
    xp, scores = get_array_module(q), _scores(q, k, offsets, causal, scale)
    peaks = scores.max(3, keepdims=True)
    weights = xp.exp(scores - peaks)
    totals = weights.sum(3, keepdims=True)
    return (weights @ _wide(v) / totals).astype(q.dtype, copy=False), peaks + xp.log(totals)


@accelerated_as_is
def attention_grad(
    q: Array, k: Array, v: Array, offsets: Array | None, y: Array, log_totals: Array, gy: Array,
    causal: bool, scale: float,
) -> tuple[Array, ...]:  # fmt: skip
    """Return the gradients of `q`, `k` and `v`."""
    weights = get_array_module(q).exp(_scores(q, k, offsets, causal, scale) - log_totals)
    g = _wide(gy)
    g_scores = scale * weights * (g @ _wide(v).swapaxes(2, 3) - (g * y).sum(3, keepdims=True))
    grads = g_scores @ _wide(k), g_scores.swapaxes(2, 3) @ _wide(q), weights.swapaxes(2, 3) @ g
    return tuple(grad.astype(q.dtype, copy=False) for grad in grads)
