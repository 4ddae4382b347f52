"""Attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.autograd.function_node import Arrays
from kusari.autograd.hook_table import recorded_whole
from kusari.autograd.op import graph_form
from kusari.backend import get_array_module
from kusari.backend.arrays import is_gpu_array
from kusari.configuration import config
from kusari.functions.activation.probabilities import softmax
from kusari.functions.array.selection import Masked
from kusari.functions.checks import check_floats
from kusari.functions.math.products import matmul
from kusari.functions.noise.dropping import dropout
from kusari.functions.rnn.fused import Fused
from kusari.kernels import attention as kernels
from kusari.utils.array import Array
from kusari.utils.dtypes import at_least_float32, cast_like, working_dtype
from kusari.utils.type_check import InvalidType, expect_broadcast_shapes

__all__ = ["scaled_dot_product_attention"]


def _check(query: Operand, key: Operand, value: Operand, mask: Operand | None) -> None:
    check_floats(query, key, value)
    if (
        min(query.ndim, key.ndim, value.ndim) < 2
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
    ):
        raise InvalidType(
            "Attention takes query (..., queries, size), key (..., keys, size) and value "
            f"(..., keys, any), not {query.shape}, {key.shape} and {value.shape}."
        )
    expect_broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    if mask is None:
        return
    if mask.dtype.kind not in "bf":
        raise InvalidType(f"mask is {mask.dtype}, but must be bool or float. Pass mask != 0.")
    batch = np.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    pairs = *batch, query.shape[-2], key.shape[-2]
    lengths = zip(reversed(mask.shape), reversed(pairs), strict=False)
    if mask.ndim > len(pairs) or any(n not in (1, length) for n, length in lengths):
        raise InvalidType(f"mask {mask.shape} must broadcast to {pairs}, (..., queries, keys).")


def _zeroed(x: Variable, used: Array) -> Variable:
    """Clear the rows that are not used, since NaN there would survive a weight of 0."""
    return x if x.xp is np and used.all() else Masked(used[..., None]).apply((x,))[0]


def _causal_mask(q: Operand, k: Operand) -> Array:
    queries, keys = q.shape[-2], k.shape[-2]
    return get_array_module(q).tri(queries, keys, keys - queries, dtype=bool)


def _weighted(
    q: Variable, k: Variable, v: Variable, offsets: Operand | None, scale: float, ratio: float = 0
) -> Variable:
    """Compute attention from differentiable parts, in at least float32."""
    q, k, v = map(at_least_float32, (q, k, v))
    scores = matmul(q * scale, k, transb=True)
    weights = softmax(scores if offsets is None else scores + cast_like(offsets, q), -1)
    return matmul(dropout(weights, ratio) if ratio else weights, v)


class Attention(Fused):
    """Inputs: q, k and v, as `kusari.kernels.attention` takes them. It keeps no scores."""

    def __init__(self, offsets: Array | None, causal: bool, scale: float) -> None:
        self.offsets, self.causal, self.scale = offsets, causal, scale

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1, 2)
        q, k, v = inputs
        self._results: Any = kernels.attention(q, k, v, self.offsets, self.causal, self.scale)
        return self._results[:1]

    def gradients(self, needs: Sequence[int], gys: Sequence[Array], inputs: Arrays) -> Arrays:
        q, k, v = inputs
        y, log_totals = self._results
        saved = q, k, v, self.offsets, y, log_totals
        return kernels.attention_grad(*saved, gys[0], self.causal, self.scale)

    def composed(self, q: Variable, k: Variable, v: Variable) -> Sequence[Variable]:
        offsets = q.xp.where(_causal_mask(q, k), 0, -np.inf) if self.causal else self.offsets
        return (cast_like(_weighted(q, k, v, offsets, self.scale), q),)

    def unchain(self) -> None:
        super().unchain()
        self._results = None, None


def _has_a_kernel(q: Variable, k: Variable, v: Variable) -> bool:
    """Only cuDNN computes attention as a whole, and only for heads of float16."""
    is_heads = q.ndim == 4 and q.shape[:2] == k.shape[:-2] == v.shape[:-2]
    return is_heads and q.dtype == np.float16 and k.size > 0 and is_gpu_array(peek(q))


@recorded_whole
def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    *,
    causal: bool = False,
    dropout_ratio: float = 0.0,
    scale: float | None = None,
) -> Variable:
    """Return ``softmax(scale * query @ key.T) @ value``, over the last two axes.

    The axes before those broadcast. A query that may see no key gives zeros, and a key that no
    query may see has no effect, whatever it and its value hold.

    Args:
        query: ``(..., queries, size)``.
        key: ``(..., keys, size)``.
        value: ``(..., keys, any)``.
        mask: Broadcasts to ``(..., queries, keys)``. If bool, it is true where the query may see
            the key. If float, it is added to the scores, and -inf hides a key.
        causal: Hide later keys. The last query is level with the last key, so that new queries
            can attend to a longer cache.
        dropout_ratio: Of the attention weights, in training.
        scale: By default ``1 / sqrt(size)``.

    >>> zeros, value = np.zeros((3, 4)), np.array([[2.0], [4.0], [9.0]])
    >>> scaled_dot_product_attention(zeros, zeros, value, causal=True)[:, 0]
    variable([2., 3., 5.])
    """
    _check(query, key, value, mask)
    q, k, v = map(as_variable, (query, key, value))
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    is_dropping = dropout_ratio and config.train
    is_whole = _has_a_kernel(q, k, v) and not is_dropping and (mask is None or mask.dtype == bool)
    if is_whole and mask is None and not (causal and q.shape[-2] > k.shape[-2]):
        return Attention(None, causal, float(scale)).apply((q, k, v))[0]

    xp, visible, offsets = q.xp, _causal_mask(q, k) if causal else None, None
    if mask is not None:
        allowed = peek(mask) if mask.dtype == bool else peek(mask) != -np.inf
        visible = xp.atleast_2d(allowed if visible is None else visible & allowed)
    if visible is not None:
        sees, seen = xp.any(visible, -1), xp.any(visible, -2)
        q, k, v = _zeroed(q, sees), _zeroed(k, seen), _zeroed(v, seen)
        offsets = xp.where(visible | ~sees[..., None], 0, -np.inf)
        offsets = offsets.astype(q.dtype if is_whole else working_dtype(q.dtype))
        if mask is not None and mask.dtype != bool:
            offsets = Masked(visible).on(cast_like(mask, offsets)) + offsets
    if is_whole and offsets is not None:
        node = Attention(offsets[(None,) * (4 - offsets.ndim)], False, float(scale))
        (y,) = node.apply((q, k, v))
    else:
        y = _weighted(q, k, v, offsets, scale, dropout_ratio)
    result: Variable = cast_like(y if visible is None else _zeroed(y, sees), query)
    return result


@graph_form(scaled_dot_product_attention)
def _scaled_dot_product_attention_in_graph(g: Any, *arguments: Any) -> Any:
    *operands, causal, ratio, scale = arguments
    operands, attrs = [x for x in operands if x is not None], {"causal": causal, "scale": scale}
    if ratio and config.train:
        return g("attention_with_dropout", *operands, ratio=float(ratio), **attrs)
    return g("attention", *operands, **attrs)
