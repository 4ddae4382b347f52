"""The linear-chain conditional random field."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.autograd.hook_table import replayed_whole
from kusari.backend import get_array_module
from kusari.functions.array.indexing import GetItemGrad
from kusari.functions.array.joining import concat
from kusari.functions.checks import (
    check_choice,
    check_floats,
    check_integers,
    check_shape,
    refuse_any,
)
from kusari.functions.loss.common import reduced
from kusari.functions.math.exponential import logsumexp
from kusari.functions.rnn.fused import first_rows, with_idle_rows
from kusari.functions.rnn.packing import step_sizes
from kusari.functions.shared_docs import BATCH_LOSS
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import at_least_float32, cast_like
from kusari.utils.type_check import InvalidType

__all__ = ["argmax_crf1d", "crf1d"]


def _checked_sizes(cost: Operand, xs: Sequence[Operand]) -> tuple[int, ...]:
    sizes = step_sizes("xs", xs)
    if cost.ndim != 2 or cost.shape[0] != cost.shape[1]:
        raise InvalidType(f"cost must have shape (labels, labels), but has {cost.shape}.")
    for t, x in enumerate(xs):
        check_floats(peek(cost), peek(x))
        check_shape(f"With cost {cost.shape}, xs[{t}]", peek(x), (sizes[t], len(cost)))
    return sizes


def _checked_labels(ys: Sequence[Operand], sizes: tuple[int, ...], count: int) -> Array:
    arrays = [peek(y) for y in ys]
    if (shapes := [y.shape for y in arrays]) != [(size,) for size in sizes]:
        raise InvalidType(f"xs has steps of {list(sizes)} rows, but ys has the shapes {shapes}.")
    labels = get_array_module(*arrays).concatenate(arrays)
    check_integers("ys", labels)
    wrong = (labels < 0) | (labels >= count)

    def error() -> Exception:
        row = int(wrong.argmax())
        t = int(np.searchsorted(np.cumsum(sizes), row, "right"))
        return ValueError(
            f"crf1d: ys[{t}][{row - sum(sizes[:t])}] is {int(labels[row])}, but the labels are 0 "
            f"to {count - 1}. For shorter sequences, shrink the batch instead of padding."
        )

    refuse_any(wrong, error)
    return labels


def _path_scores(
    cost: Operand, xs: Sequence[Operand], labels: Array, sizes: Sequence[int]
) -> Variable:
    """Sum the scores along one path for each sequence; `labels` is packed like `xs`."""
    xp, batch = get_array_module(labels), sizes[0]
    rows = np.arange(sum(sizes))
    sequence = xp.asarray(rows - np.repeat(np.cumsum(sizes) - sizes, sizes))
    before = xp.asarray(rows[batch:] - np.repeat(np.array(sizes[:-1], int), sizes[1:]))
    emitted = concat(xs, 0)[xp.asarray(rows), labels]
    moved = as_variable(cost)[labels[before], labels[batch:]]
    owners = xp.concatenate((sequence, sequence[batch:]))
    return GetItemGrad((owners,), (batch,)).apply((concat((emitted, moved), 0),))[0]


@replayed_whole
@shares(BATCH_LOSS)
def crf1d(
    cost: Operand, xs: Sequence[Operand], ys: Sequence[Operand], reduce: str = "mean"
) -> Variable:
    """Return the negative log-probability of the label sequences `ys`.

    A sequence's probability is proportional to the exponential of its score: the sum of
    ``xs[t][y[t]]`` and ``cost[y[t], y[t + 1]]``.

    Args:
        cost: ``(labels, labels)``: the score of going from one label to the next.
        xs: For each step the scores ``(batch, labels)``. The batch may shrink as sequences end.
        ys: For each step the labels ``(batch,)``.

    >>> xs, ys = [np.zeros((1, 2))] * 3, [np.zeros(1, int)] * 3
    >>> np.exp(crf1d(np.zeros((2, 2)), xs, ys).array).round(6).item()
    8.0
    """
    check_choice("reduce", reduce, "mean", "no")
    sizes = _checked_sizes(cost, xs)
    labels = _checked_labels(ys, sizes, len(cost))
    wide_cost, xs = (
        at_least_float32(as_variable(cost)),
        [at_least_float32(as_variable(x)) for x in xs],
    )
    mass = xs[0]
    for x in xs[1:]:
        arriving = first_rows(mass, len(x)).reshape(*x.shape, 1) + wide_cost
        mass = with_idle_rows(logsumexp(arriving, 1) + x, mass)
    loss = logsumexp(mass, 1) - _path_scores(wide_cost, xs, labels, sizes)
    return cast_like(reduced(loss, reduce), cost)


@shares(crf1d)
def argmax_crf1d(cost: Operand, xs: Sequence[Operand]) -> tuple[Variable, list[Array]]:
    """Find the label sequences that score highest under `crf1d`, by Viterbi's algorithm.

    Returns:
        The best scores, ``(batch,)``, and a list with an int32 array of labels for each step.
    """
    sizes = _checked_sizes(cost, xs)
    moves, best = peek(cost), at_least_float32(peek(xs[0])).copy()
    xp, sources = get_array_module(best), []
    for x in map(peek, xs[1:]):
        arriving = best[: len(x), :, None] + moves
        sources.append(arriving.argmax(1))
        best[: len(x)] = arriving.max(1) + x
    labels = best.argmax(1).astype(np.int32)
    path = [labels[: sizes[-1]].copy()]
    for source, size in zip(sources[::-1], sizes[-2::-1], strict=True):
        labels[: len(source)] = source[xp.arange(len(source)), labels[: len(source)]]
        path.append(labels[:size].copy())
    path.reverse()
    return _path_scores(cost, xs, xp.concatenate(path), sizes), path
