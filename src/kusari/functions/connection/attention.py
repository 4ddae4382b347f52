"""Attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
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
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.array.selection import Masked
from kusari.functions.checks import check_floats
from kusari.functions.math.products import matmul
from kusari.functions.noise.dropping import check_ratio, dropout
from kusari.functions.rnn.fused import Fused
from kusari.kernels import attention as kernels
from kusari.kernels import native
from kusari.kernels.dropout import (
    from_global_stream,
    is_worth_drawing_natively,
    mark_stream,
    marked_survivors,
)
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
    q: Variable, k: Variable, v: Variable, offsets: Operand | None, scale: float,
    drop: Callable[[Variable], Variable],
) -> Variable:  # fmt: skip
    """Compute attention from differentiable parts, in at least float32."""
    q, k, v = map(at_least_float32, (q, k, v))
    scores = matmul(q * scale, k, transb=True)
    weights = softmax(scores if offsets is None else scores + cast_like(offsets, q), -1)
    return matmul(drop(weights), v)


class Attention(Fused):
    """Inputs: q, k and v, as `kusari.kernels.attention` takes them. It keeps no scores."""

    def __init__(self, offsets: Array | None, causal: bool, scale: float, ratio: float = 0) -> None:
        self.offsets, self.causal, self.scale, self.dropout_ratio = offsets, causal, scale, ratio
        self._dropout: tuple[Any, ...] = ()

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1, 2)
        if self.dropout_ratio and not self._dropout:
            shape = kernels.score_shape(*inputs)
            draws = math.prod(shape)
            count = -(-draws // max(16 * shape[-1], 4096))  # about as large as the queries
            self._dropout = from_global_stream(mark_stream, draws, count), self.dropout_ratio
        kernel: Any = kernels.dropping_attention if self._dropout else kernels.attention
        self._results: Any = kernel(*inputs, self.offsets, self.causal, self.scale, *self._dropout)
        return self._results[:1]

    def gradients(self, needs: Sequence[int], gys: Sequence[Array], inputs: Arrays) -> Arrays:
        kernel: Any = kernels.dropping_attention_grad if self._dropout else kernels.attention_grad
        saved = *inputs, self.offsets, *self._results
        grads = kernel(*saved, gys[0], self.causal, self.scale, *self._dropout)
        return tuple(reduced_to(grad, x.shape) for grad, x in zip(grads, inputs, strict=True))

    def composed(self, q: Variable, k: Variable, v: Variable) -> Sequence[Variable]:
        xp, offsets = q.xp, self.offsets
        if self.causal:
            offsets = xp.where(_causal_mask(q, k), 0 if offsets is None else offsets, -np.inf)
        if offsets is not None:
            sees = (offsets != -np.inf).any(-1)
            offsets = xp.where(sees[..., None], offsets, 0)

        def drop(weights: Variable) -> Variable:
            if not self._dropout:
                return weights
            marks, ratio = self._dropout
            kept = marked_survivors(marks, kernels.score_shape(q, k, v), ratio)
            return weights * (kept / (1 - ratio)).astype(weights.dtype)

        y = _weighted(q, k, v, offsets, self.scale, drop)
        return (cast_like(y if offsets is None else _zeroed(y, sees), q),)

    def unchain(self) -> None:
        super().unchain()
        self._results = None, None


def _suits_cudnn(q: Variable, k: Variable, v: Variable) -> bool:
    is_heads = q.ndim == 4 and q.shape[:2] == k.shape[:-2] == v.shape[:-2]
    return is_heads and q.dtype == np.float16 and k.size > 0 and is_gpu_array(peek(q))


def _suits_native(
    q: Variable, k: Variable, v: Variable, mask: Operand | None, ratio: float
) -> bool:
    """The kernel works in float32, and gives the mask no gradient."""
    is_learned = isinstance(mask, Variable) and mask.dtype != bool and mask.requires_grad
    return (
        native.module is not None
        and q.xp is np
        and q.dtype != np.float64
        and min(q.size, k.size, v.size) > 0
        and not (is_learned and config.enable_backprop)
        and (not ratio or is_worth_drawing_natively(math.prod(kernels.score_shape(q, k, v))))
    )


def _who_sees(allowed: Array, queries: int, keys: int, causal: bool) -> tuple[Array, Array]:
    """Tell which queries see some key and which keys are seen, without a matrix of all pairs."""
    sees, seen = np.asarray(allowed.any(-1)), np.asarray(allowed.any(-2))
    if not causal:
        return sees, seen
    last_keys = np.arange(keys - queries, keys)  # that each query may see
    first_key, last_query = allowed.argmax(-1), queries - 1 - allowed[..., ::-1, :].argmax(-2)
    return sees & (first_key <= last_keys), seen & (np.arange(keys) <= last_keys[last_query])


def _natively(
    q: Variable, k: Variable, v: Variable, mask: Array | None, causal: bool, scale: float,
    ratio: float,
) -> Variable:  # fmt: skip
    q, k, v = map(at_least_float32, (q, k, v))
    if mask is None and not (causal and q.shape[-2] > k.shape[-2]):
        return Attention(None, causal, scale, ratio).apply((q, k, v))[0]
    mask = np.atleast_2d(True if mask is None else mask)
    mask = mask[tuple(slice(None if stride else 1) for stride in mask.strides)]  # without repeats
    if mask.dtype == bool:
        allowed, offsets = mask, np.where(mask, np.float32(0), np.float32(-np.inf))
    else:  # a copy, since the caller may change the mask before the backward pass
        allowed, offsets = mask != -np.inf, mask.astype(np.float32)
    sees, seen = _who_sees(allowed, q.shape[-2], k.shape[-2], causal)
    inputs = _zeroed(q, sees), _zeroed(k, seen), _zeroed(v, seen)
    return _zeroed(Attention(offsets, causal, scale, ratio).apply(inputs)[0], sees)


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
    query may see has no effect, whatever it and its value hold. On the CPU, memory grows with the
    steps and not with their square, except in float64 and when the mask needs a gradient.

    Args:
        query: ``(..., queries, size)``.
        key: ``(..., keys, size)``.
        value: ``(..., keys, any)``.
        mask: Broadcasts to ``(..., queries, keys)``. If bool, it is true where the query may see
            the key. If float, it is added to the scores, and -inf hides a key.
        causal: Hide later keys. The last query is level with the last key, so that new queries can
            attend to a longer cache.
        dropout_ratio: Of the attention weights, in training.
        scale: By default ``1 / sqrt(size)``.

    Returns:
        ``(..., queries, any)``: for each query, the weighted mean of the values.

    >>> zeros, value = np.zeros((3, 4)), np.array([[2.0], [4.0], [9.0]])
    >>> scaled_dot_product_attention(zeros, zeros, value, causal=True)[:, 0]
    variable([2., 3., 5.])
    """
    _check(query, key, value, mask)
    q, k, v = map(as_variable, (query, key, value))
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    ratio = float(dropout_ratio) if config.train else 0.0
    check_ratio(ratio)
    if np.isscalar(scale) and _suits_native(q, k, v, mask, ratio):
        whole: Variable = cast_like(
            _natively(q, k, v, peek(mask), bool(causal), float(scale), ratio),  # type: ignore[arg-type]
            q,
        )
        return whole
    is_whole = _suits_cudnn(q, k, v) and not ratio and (mask is None or mask.dtype == bool)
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
        y = _weighted(q, k, v, offsets, scale, lambda w: dropout(w, ratio) if ratio else w)
    result: Variable = cast_like(y if visible is None else _zeroed(y, sees), query)
    return result


@graph_form(scaled_dot_product_attention)
def _scaled_dot_product_attention_in_graph(g: Any, *arguments: Any) -> Any:
    *operands, causal, ratio, scale = arguments
    operands, attrs = [x for x in operands if x is not None], {"causal": causal, "scale": scale}
    if ratio and config.train:
        return g("attention_with_dropout", *operands, ratio=float(ratio), **attrs)
    return g("attention", *operands, **attrs)
