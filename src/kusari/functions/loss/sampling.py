"""Losses over a large vocabulary that score only a few of its words."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari.autograd import Operand, Variable, peek
from kusari.autograd.hook_table import replayed_whole
from kusari.backend import get_array_module
from kusari.backend.arrays import is_gpu_array
from kusari.functions.activation.probabilities import log_softmax
from kusari.functions.activation.rectifiers import softplus
from kusari.functions.checks import (
    check_choice,
    check_floats,
    check_integers,
    check_ndim,
    check_shape,
)
from kusari.functions.connection.embedding import embed_id
from kusari.functions.linear_map import Masked
from kusari.functions.loss.common import check_labels, reduced
from kusari.functions.math.exponential import exp, log1p, logsumexp
from kusari.functions.math.sums import sum
from kusari.functions.shared_docs import BATCH_LOSS
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import widened

__all__ = ["black_out", "negative_sampling"]


def check_word_inputs(x: Operand, t: Operand, W: Operand) -> None:
    check_floats(x, W)
    check_ndim("x", x, 2, "(batch, features)")
    check_ndim("W", W, 2, "(words, features)")
    check_shape("x", x, (len(x), W.shape[1]))
    check_integers("t", t)
    check_shape("t", t, x.shape[:1])


def _scores(x: Operand, rows: Variable) -> Variable:
    return sum(rows * x[:, None], 2)


@widened
def _logistic_loss(x: Operand, rows: Variable, signs: Array, reduce: str) -> Variable:
    used = signs != 0
    if is_gpu_array(used) or not used.all():
        x, rows = Masked(used.any(1, keepdims=True)).on(x), Masked(used[..., None]).on(rows)
    return reduced(sum(Masked(used).on(softplus(_scores(x, rows) * -signs)), 1), reduce)


def logistic_loss(x: Operand, W: Operand, rows: Array, signs: Array, reduce: str) -> Variable:
    """Sum ``-log sigmoid(sign * W[row] @ x)`` over each example's rows whose sign is not 0."""
    return _logistic_loss(x, embed_id(rows, W), signs, reduce)


def negative_sampling(
    x: Operand,
    t: Operand,
    W: Operand,
    sampler: Callable[[Shape], Array],
    sample_size: int,
    reduce: str = "sum",
    *,
    return_samples: bool = False,
) -> Any:
    """Return the logistic loss of telling the word `t` from `sample_size` random words.

    Args:
        x: ``(batch, features)``.
        t: ``(batch,)``: rows of `W`, or -1 for an example to ignore.
        W: ``(words, features)``.
        sampler: Gives random rows of `W`, in an array of the shape that it is passed.
        sample_size: The number of random words for each example.
        reduce: "sum", or "no" for a loss per example.
        return_samples: Also return the words, ``(batch, 1 + sample_size)``, with `t` first.

    Returns:
        A scalar, or ``(batch,)`` with ``reduce="no"``.
    """
    check_choice("reduce", reduce, "sum", "no")
    check_word_inputs(x, t, W)
    t, xp = peek(t), get_array_module(x)
    check_labels("negative_sampling", t, len(W), -1)
    samples = sampler((len(t), sample_size + 1)).copy()
    check_labels("negative_sampling's sampler", samples[:, 1:], len(W))
    samples[:, 0] = t
    signs = xp.where(xp.arange(sample_size + 1) == 0, 1, -1) * (t != -1)[:, None]
    loss = logistic_loss(x, W, samples, signs, reduce)
    return (loss, samples) if return_samples else loss


@widened
def _black_out(x: Operand, rows: Variable, reduce: str) -> Variable:
    log_p = log_softmax(_scores(x, rows))
    # 1 - p cancels only for the likeliest word; there it is the sum of the other probabilities.
    likeliest = peek(log_p).argmax(1)
    others = log_p - (likeliest[:, None] == log_p.xp.arange(log_p.shape[1])) * 1e30
    rejected = sum(log1p(-exp(others[:, 1:])), 1) + Masked(likeliest > 0).on(logsumexp(others, 1))
    return reduced(-(log_p[:, 0] + rejected), reduce)


@replayed_whole
@shares(BATCH_LOSS)
def black_out(
    x: Operand, t: Operand, W: Operand, samples: Operand, reduce: str = "mean"
) -> Variable:
    """Return ``-log p(t) - sum(log(1 - p(s)))``, with a softmax p over `t` and the samples s.

    Args:
        x: ``(batch, features)``.
        t: ``(batch,)``: rows of `W`.
        W: ``(words, features)``.
        samples: ``(batch, count)``: rows of `W`.
    """
    check_choice("reduce", reduce, "mean", "no")
    check_word_inputs(x, t, W)
    check_integers("samples", samples)
    check_shape("samples", samples, (len(x), *samples.shape[-1:]))
    words = get_array_module(x).concatenate([peek(t)[:, None], peek(samples)], 1)
    check_labels("black_out", words, len(W))
    return _black_out(x, embed_id(words, W), reduce)
