"""Multi-head attention."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.autograd.hook_table import recorded_whole, thread_hooks
from kusari.backend import get_array_module
from kusari.configuration import no_backprop_mode
from kusari.functions.array.selection import Masked
from kusari.functions.checks import check_ndim, check_shape
from kusari.functions.noise.dropping import check_ratio
from kusari.initializers.generate import InitializerSpec
from kusari.links.chain import Chain
from kusari.links.connection.dense import Linear
from kusari.utils.type_check import InvalidType

__all__ = ["MultiHeadAttention"]


class MultiHeadAttention(Chain):
    """Attention in several heads, between the `Linear` layers query, key, value and output.

    Args:
        size: The number of features of the queries and of the result.
        n_heads: Must divide `size`.
        key_size: The number of features of the keys; by default `size`.
        value_size: That of the values; by default that of the keys.
        dropout_ratio: Of the attention weights.
        nobias: Leave the biases out of the four layers.
        initialW: The initializer of their weights.

    Call:
        ``layer(query)`` takes ``(batch, steps, size)``, and returns the same shape. `forward`
        describes the keys, values and masks.

    >>> MultiHeadAttention(8, 2)(np.ones((3, 5, 8), np.float32), causal=True).shape
    (3, 5, 8)
    """

    def __init__(
        self,
        size: int,
        n_heads: int,
        *,
        key_size: int | None = None,
        value_size: int | None = None,
        dropout_ratio: float = 0.0,
        nobias: bool = False,
        initialW: InitializerSpec = None,
    ) -> None:
        super().__init__()
        if n_heads < 1 or size % n_heads:
            raise ValueError(f"size={size} does not divide into n_heads={n_heads} equal parts.")
        check_ratio(dropout_ratio)
        self.size, self.n_heads, self.dropout_ratio = size, n_heads, dropout_ratio
        with self.init_scope():
            self.query = Linear(size, size, nobias, initialW)
            self.key = Linear(key_size or size, size, nobias, initialW)
            self.value = Linear(value_size or key_size or size, size, nobias, initialW)
            self.output = Linear(size, size, nobias, initialW)

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        yield from {"size": self.size, "n_heads": self.n_heads}.items()

    def _heads(self, name: str, x: Operand) -> Variable:
        """Project ``(batch, steps, features)`` to ``(batch, heads, steps, size of a head)``."""
        check_ndim(name, x, 3, "(batch, steps, features)")
        shape = *x.shape[:2], self.n_heads, self.size // self.n_heads
        return F.swapaxes(F.reshape(self[name](x, n_batch_axes=2), shape), 1, 2)

    def forward(
        self,
        query: Operand,
        key: Operand | None = None,
        value: Operand | None = None,
        *,
        mask: Operand | None = None,
        key_mask: Operand | None = None,
        causal: bool = False,
    ) -> Variable:
        """Return an array of the shape of `query`.

        Args:
            query: ``(batch, queries, size)``.
            key: ``(batch, keys, key_size)``; by default `query`.
            value: ``(batch, keys, value_size)``; by default `key`.
            mask: As in `scaled_dot_product_attention`: ``(queries, keys)``,
                ``(batch, queries, keys)`` or ``(batch, heads, queries, keys)``.
            key_mask: Bool ``(batch, keys)``, false at padding, which no query then sees.
            causal: Hide later keys from each query.
        """
        key = query if key is None else key
        if mask is not None and mask.ndim == 3:
            mask = as_variable(mask)[:, None]
        if key_mask is not None:
            present = as_variable(key_mask)  # so that graph capture follows the indexing
            check_shape("key_mask", present, key.shape[:2])
            if present.dtype != bool:
                raise InvalidType(f"key_mask is {present.dtype}, but must be bool.")
            # Cleared before the projections, or NaN in the padding would reach their gradients.
            rows = peek(present[..., None])
            query = _without_undefined_padding(query, key, present)
            key = Masked(rows).on(as_variable(key))
            value = None if value is None else Masked(rows).on(as_variable(value))
            mask = _hiding(mask, present[:, None, None])
        heads = F.scaled_dot_product_attention(
            self._heads("query", query),
            self._heads("key", key),
            self._heads("value", key if value is None else value),
            mask,
            causal=causal,
            dropout_ratio=self.dropout_ratio,
        )
        joined = F.reshape(F.swapaxes(heads, 1, 2), (*heads.shape[:3:2], self.size))
        y: Variable = self.output(joined, n_batch_axes=2)
        return y


@recorded_whole
def _both(a: Operand, b: Operand) -> Operand:
    return peek(a) & peek(b)


def _undefined(x: Operand) -> Variable:
    """Tell which steps hold a NaN or an infinity, by operations that a captured graph has."""
    with np.errstate(invalid="ignore"):
        return F.cast(F.sum(as_variable(x) * 0, -1), bool)


def _without_undefined_padding(query: Operand, key: Operand, present: Variable) -> Operand:
    """Clear the queries that share a padded key's NaN or infinity, as in self-attention.

    Any other query is kept, since it may belong to another sequence of the same length.
    """
    # A captured graph may get other lengths, so there equal shapes prove nothing.
    if query.ndim != 3 or query.shape != key.shape or (thread_hooks.recorder and query is not key):
        return query
    xp = present.xp
    with no_backprop_mode():
        absent = F.cast(1 - F.cast(present, query.dtype), bool)
        cleared = _both(_both(_undefined(query), _undefined(key)), absent)
    if xp is np and not (thread_hooks.recorder or thread_hooks.tracer) and not peek(cleared).any():
        return query
    return F.where(as_variable(cleared)[..., None], xp.zeros((), query.dtype), query)


def _hiding(mask: Operand | None, present: Operand) -> Operand:
    """Return `mask`, changed to hide the keys that are not `present` too."""
    if mask is None:
        return present
    if mask.dtype.kind != "f":
        return _both(mask, present)
    return F.where(present, mask, get_array_module(mask).asarray(-math.inf, mask.dtype))
