"""The encoder layer that BERT and wav2vec 2.0 share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from kusari import functions as F
from kusari.autograd import Operand, Variable
from kusari.functions.checks import check_shape
from kusari.links import LayerNormalization, Linear, MultiHeadAttention
from kusari.links.chain import Chain
from kusari.models.settings import chosen

_ACTIVATIONS: dict[str, Callable[[Operand], Variable]] = {
    "gelu": F.gelu,
    "gelu_new": functools.partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
    "swish": F.silu,
}


def activation(config: Mapping[str, Any], key: str) -> Callable[[Operand], Variable]:
    return _ACTIVATIONS[chosen(config, key, *_ACTIVATIONS)]


def dropped(x: Variable, ratio: float) -> Variable:
    return F.dropout(x, ratio) if ratio else x


def as_bools(mask: Operand, shape: tuple[int, ...]) -> Variable:
    """Return a tokenizer's mask, of ones and zeros, as bools."""
    check_shape("mask", mask, shape)
    return F.compare(mask, "!=", 0)


class EncoderLayer(Chain):
    """Self-attention and a feed-forward network, each in a residual branch.

    Args:
        config: The sizes, under Hugging Face's names.
        dropouts: Of the attention weights, of the wide activations, and of each branch's result.
        normalizes_first: Normalize what enters a branch, in place of the sum that leaves it.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        initialW: Any,
        dropouts: tuple[float, float, float],
        normalizes_first: bool = False,
    ) -> None:
        super().__init__()
        size, width = config["hidden_size"], config["intermediate_size"]
        self.activation, self.normalizes_first = activation(config, "hidden_act"), normalizes_first
        _, self.wide_dropout, self.branch_dropout = dropouts
        with self.init_scope():
            self.attention = MultiHeadAttention(
                size, config["num_attention_heads"], dropout_ratio=dropouts[0], initialW=initialW
            )
            self.attention_norm = LayerNormalization(size, config["layer_norm_eps"])
            self.expand = Linear(size, width, initialW=initialW)
            self.contract = Linear(width, size, initialW=initialW)
            self.output_norm = LayerNormalization(size, config["layer_norm_eps"])

    def _feed_forward(self, x: Variable) -> Variable:
        wide = dropped(self.activation(self.expand(x, n_batch_axes=2)), self.wide_dropout)
        return self.contract(wide, n_batch_axes=2)

    def forward(self, x: Variable, visible: Variable | None = None) -> Variable:
        """`x` is ``(batch, steps, size)``, and `visible` bool ``(batch, 1, 1, steps)``."""
        attend = functools.partial(self.attention, mask=visible)
        for branch, norm in (attend, self.attention_norm), (self._feed_forward, self.output_norm):
            if self.normalizes_first:
                x = x + dropped(branch(norm(x)), self.branch_dropout)
            else:
                x = norm(x + dropped(branch(x), self.branch_dropout))
        return x
