"""Attention."""

from __future__ import annotations

import numpy as np

from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.autograd.hook_table import recorded_whole
from kusari.functions.activation.probabilities import softmax
from kusari.functions.array.selection import Masked
from kusari.functions.checks import check_floats
from kusari.functions.composition import at_least_float32
from kusari.functions.math.products import matmul
from kusari.functions.noise.dropping import dropout
from kusari.functions.precision import cast_like
from kusari.utils.array import Array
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
    q, k, v = (at_least_float32(as_variable(x)) for x in (query, key, value))
    xp, n_queries, n_keys = q.xp, q.shape[-2], k.shape[-2]
    visible = xp.tri(n_queries, n_keys, n_keys - n_queries, dtype=bool) if causal else None
    if mask is not None:
        allowed = peek(mask) if mask.dtype == bool else peek(mask) != -np.inf
        visible = xp.atleast_2d(allowed if visible is None else visible & allowed)
    if visible is not None:
        sees, seen = visible.any(-1), visible.any(-2)
        q, k, v = _zeroed(q, sees), _zeroed(k, seen), _zeroed(v, seen)

    scores = matmul(q * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale), k, transb=True)
    if visible is not None:
        offsets = xp.where(visible | ~sees[..., None], 0, -np.inf).astype(q.dtype)
        if mask is not None and mask.dtype != bool:
            offsets = Masked(visible).on(cast_like(mask, q)) + offsets
        scores += offsets
    weights = softmax(scores, -1)
    y = matmul(dropout(weights, dropout_ratio) if dropout_ratio else weights, v)
    result: Variable = cast_like(y if visible is None else _zeroed(y, sees), query)
    return result
