"""Connectionist temporal classification, over characters or over grams of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.autograd.hook_table import replayed_whole
from kusari.backend import get_array_module
from kusari.configuration import config
from kusari.functions.checks import check_choice, check_shape
from kusari.functions.loss.ctc_inputs import (
    Frames,
    as_integers,
    as_logits,
    checked_blank,
    checked_ids,
    checked_labels,
    checked_lengths,
)
from kusari.functions.shared_docs import BATCH_LOSS
from kusari.kernels import elementwise
from kusari.kernels.lattice import lattice_loss
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import working_dtype

__all__ = ["connectionist_temporal_classification", "gram_ctc"]

IMPOSSIBLE_LOSS = 1e10


class ConnectionistTemporalClassification(Op):
    """Inputs: each sample's frames, each label's length, the table of grams, and the logits."""

    fresh_grads = True
    _with_grad = True
    _grad: Any

    def __init__(self, blank_symbol: int, reduce: str = "mean", zero_infinity: bool = False):
        check_choice("reduce", reduce, "mean", "no")
        self.blank_symbol, self.reduce, self.zero_infinity = blank_symbol, reduce, zero_infinity

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (3,)
        frames, lengths, grams, x = inputs
        xp = get_array_module(x)
        logits = x.astype(working_dtype(x.dtype), copy=False)
        # The gradient is found at once, so that the lattices need not outlive this call.
        loss, self._grad = lattice_loss(
            logits, xp.atleast_3d(grams), frames, lengths, self.blank_symbol,
            self._with_grad and config.enable_backprop,
        )  # fmt: skip
        xp.copyto(loss, 0 if self.zero_infinity else IMPOSSIBLE_LOSS, where=loss == np.inf)
        if self.reduce == "mean":
            loss = loss.sum(dtype=np.float64) / max(len(loss), 1)
        with np.errstate(over="ignore"):  # float16 has no room for IMPOSSIBLE_LOSS
            return (loss.astype(x.dtype),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Sequence[Any]:
        return None, None, None, CTCGrad(self._grad).on(gy, x)

    def unchain(self) -> None:
        super().unchain()
        self._grad = None


class CTCGrad(Op):
    """Inputs: the gradient of the mean loss or of each loss, and the logits."""

    def __init__(self, grad: Array) -> None:
        self._grad = grad

    def forward(self, inputs: Arrays) -> Arrays:
        gy, x = inputs
        weights = gy.astype(self._grad.dtype).reshape(1, gy.size, 1)
        if gy.ndim == 0:
            weights /= max(x.shape[1], 1)
        return (elementwise.multiply(self._grad, weights).astype(x.dtype, copy=False),)

    def vjp(self, needs: Sequence[int], g: Any) -> Sequence[Any]:
        raise NotImplementedError("The CTC and Gram-CTC losses have no second derivative.")


def loss_on_grams(
    x: Operand,
    grams: Array,
    lengths: Array,
    blank: int,
    input_length: Any,
    reduce: str,
    zero_infinity: bool,
) -> Variable:
    """Apply the loss to a checked table of grams, laid out as `kusari.kernels.lattice` says."""
    frames = checked_lengths("input_length", input_length, peek(x), len(x))
    node = ConnectionistTemporalClassification(blank, reduce, zero_infinity)
    node._with_grad = isinstance(x, Variable) and x.requires_grad
    return node.apply((frames, lengths, grams, x))[0]


@replayed_whole
@shares(BATCH_LOSS)
def connectionist_temporal_classification(
    x: Frames,
    t: Any,
    blank_symbol: int,
    input_length: Any = None,
    label_length: Any = None,
    reduce: str = "mean",
    *,
    zero_infinity: bool = False,
) -> Variable:
    """Return the CTC loss: minus the log-probability of all paths that spell the label.

    A path has a symbol for each frame. It spells what is left after merging repeated symbols and
    dropping blanks. A sample that no path spells has the loss 1e10 and no gradient.

    Args:
        x: Logits: an array ``(batch, symbols)`` for each frame, or one ``(time, batch, symbols)``.
        t: Labels ``(batch, length)``, of any integer type.
        blank_symbol: The id of the blank.
        input_length: ``(batch,)``: the frames of each sample, if not all. The rest may hold
            anything.
        label_length: ``(batch,)``: the length of each label, if not the whole row.
        zero_infinity: Give impossible samples the loss 0.

    >>> loss = connectionist_temporal_classification(np.zeros((2, 1, 2)), [[1]], 0)
    >>> np.exp(-loss.array).round(6).item()  # of the four paths, 01, 10 and 11 spell the label
    0.75
    """
    x = as_logits(x)
    blank = checked_blank(blank_symbol, x.shape[2])
    labels, lengths = checked_labels(("t", "label_length"), t, label_length, peek(x), blank)
    return loss_on_grams(x, labels, lengths, blank, input_length, reduce, zero_infinity)


@replayed_whole
@shares(connectionist_temporal_classification)
def gram_ctc(
    xs: Frames,
    label_unigram: Any,
    label_bigram: Any,
    blank_symbol: int,
    input_length: Any = None,
    length_unigram: Any = None,
    reduce: str = "mean",
    *,
    zero_infinity: bool = False,
) -> Variable:
    """Return the Gram-CTC loss, in which a symbol may stand for two characters.

    `kusari.ctc.gram_ctc_loss` takes plain text, and grams of any length.

    Args:
        xs: Logits: an array ``(batch, symbols)`` for each frame, or one ``(time, batch, symbols)``.
        label_unigram: ``(batch, length)``: the id of each character.
        label_bigram: Likewise, the id of the gram made of the character before and this one, or -1
            if there is none. The first column is not read.
        length_unigram: ``(batch,)``: the characters of each label, if not the whole row.

    >>> loss = gram_ctc(np.zeros((1, 1, 4)), [[1, 2]], [[-1, 3]], 0)
    >>> np.exp(-loss.array).round(6).item()  # one frame can spell both characters
    0.25
    """
    x = as_logits(xs)
    logits, xp = peek(x), get_array_module(x)
    blank = checked_blank(blank_symbol, x.shape[2])
    names = "label_unigram", "length_unigram"
    unigrams, lengths = checked_labels(names, label_unigram, length_unigram, logits, blank)
    bigrams = as_integers("label_bigram", label_bigram, logits, "batch, length")
    check_shape("Like label_unigram, label_bigram", bigrams, unigrams.shape)
    bigrams = bigrams.astype(np.int64 if bigrams.dtype.kind == "u" else bigrams.dtype)
    bigrams[:, :1] = -1
    bigrams = checked_ids("label_bigram", bigrams, lengths, -1, x.shape[2], blank)
    grams = xp.stack((unigrams, bigrams), 2)
    return loss_on_grams(x, grams, lengths, blank, input_length, reduce, zero_infinity)
