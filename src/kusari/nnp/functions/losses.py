"""Losses and errors, which give a value for each element or label."""

from __future__ import annotations

from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable
from kusari.nnp.functions.arrays import as_indexes, one_hot
from kusari.nnp.functions.elementwise import compared
from kusari.nnp.functions.table import Compute, axis_of, check_ranks, function

_TINY = float(np.finfo(np.float32).tiny)


def _log(probability: Variable) -> Variable:
    return F.log(F.clip(probability, _TINY, None))


def _paired(loss: Compute) -> Compute:
    def compute(x: Variable, t: Variable) -> Any:
        check_ranks(x, t)
        return loss(x, t)

    return compute


function("SquaredError")(_paired(lambda x, t: F.square(x - t)))
function("AbsoluteError")(_paired(lambda x, t: F.absolute(x - t)))
function("BinaryCrossEntropy")(_paired(lambda x, t: -(t * _log(x) + (1 - t) * _log(1 - x))))
function("SigmoidCrossEntropy")(_paired(lambda x, t: t * F.softplus(-x) + (1 - t) * F.softplus(x)))


def _labels(x: Variable, t: Variable, axis: int) -> tuple[Variable, int]:
    axis = axis_of(x, axis)
    wanted = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if t.shape != wanted:
        raise ValueError(f"The labels must have the shape {wanted}.")
    return as_indexes(t, x.shape[axis], -1), axis


def _at_labels(x: Variable, t: Variable, axis: int) -> Variable:
    chosen = F.cast(one_hot(t, x.shape[axis], axis), bool)
    return F.sum(F.where(chosen, x, x.xp.zeros(x.shape, x.dtype)), axis, keepdims=True)


@function("SoftmaxCrossEntropy", indexes=(1,))
def _softmax_cross_entropy(x: Variable, t: Variable, *, axis: int) -> Any:
    t, axis = _labels(x, t, axis)
    rows = F.moveaxis(x, axis, -1).reshape(t.size, x.shape[axis])
    return F.softmax_cross_entropy(rows, t.reshape(t.size), reduce="no").reshape(t.shape)


@function("CategoricalCrossEntropy", indexes=(1,))
def _categorical_cross_entropy(x: Variable, t: Variable, *, axis: int) -> Any:
    t, axis = _labels(x, t, axis)
    return -_log(_at_labels(x, t, axis) + compared("less", t, 0))


@function("TopNError", indexes=(1,))
def _top_n_error(x: Variable, t: Variable, *, axis: int, n: int) -> Any:
    t, axis = _labels(x, t, axis)
    rank = F.sum(1 - compared("less", x, _at_labels(x, t, axis)), axis, keepdims=True)
    return compared("less", float(n), rank) * compared("less", -1, t)
