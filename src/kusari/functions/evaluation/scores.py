"""Accuracy, precision, recall and the coefficient of determination."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.checks import check_choice, check_floats, check_integers
from kusari.functions.loss.common import check_alike, check_labels, check_same_shape
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType

__all__ = [
    "accuracy",
    "binary_accuracy",
    "classification_summary",
    "f1_score",
    "precision",
    "r2_score",
    "recall",
]


def _share(hits: Array, counted: Array, dtype: Any) -> Array:
    xp = get_array_module(hits)
    return xp.asarray((hits & counted).sum() / xp.maximum(counted.sum(), 1), dtype)


class _ClassScore(Op):
    def check(self, y: Array, t: Array) -> None:
        check_floats(y)
        check_integers("t", t)
        examples = y.shape[:1] + y.shape[2:]
        if y.ndim < 2 or not t.ndim or examples != t.shape + (1,) * (len(examples) - t.ndim):
            raise InvalidType(
                f"y {y.shape} must be (batch, classes, ...), and t {t.shape} must be the same "
                "without the axis of classes."
            )


class Accuracy(_ClassScore):
    def __init__(self, ignore_label: int | None = None, *, strict: bool = True) -> None:
        self.ignore_label, self.strict = ignore_label, strict

    def forward(self, inputs: Arrays) -> Arrays:
        y, t = inputs
        if self.strict:
            check_labels("accuracy", t, y.shape[1], self.ignore_label, -1)
        hits = y.argmax(1).reshape(t.shape) == t
        if self.ignore_label is None:
            return (get_array_module(y).asarray(hits.sum() / max(t.size, 1), y.dtype),)
        return (_share(hits, t != self.ignore_label, y.dtype),)


class BinaryAccuracy(Op):
    ignore_label = -1

    def check(self, y: Array, t: Array) -> None:
        check_floats(y)
        check_integers("t", t)
        check_same_shape(y=y, t=t)

    def forward(self, inputs: Arrays) -> Arrays:
        y, t = inputs
        check_labels("binary_accuracy", t, 2, self.ignore_label)
        return (_share((y >= 0) == t, t != self.ignore_label, y.dtype),)


class ClassificationSummary(_ClassScore):
    def __init__(self, label_num: int | None, beta: float, ignore_label: int | None) -> None:
        self.label_num, self.beta, self.ignore_label = label_num, beta, ignore_label

    def forward(self, inputs: Arrays) -> Arrays:
        y, t = inputs
        xp = get_array_module(y)
        classes = y.shape[1] if self.label_num is None else self.label_num
        check_labels("classification_summary", t, classes, self.ignore_label)
        counted = t != self.ignore_label if self.ignore_label is not None else t == t
        predicted, t = y.argmax(1).reshape(t.shape)[counted], t[counted]
        if self.label_num is None:
            classes = int(t.max()) + 1 if t.size else 0
        support, claimed, right = (
            xp.bincount(labels, minlength=classes)[:classes]
            for labels in (t, predicted, t[predicted == t])
        )
        with np.errstate(invalid="ignore"):
            precision, recall, weight = right / claimed, right / support, self.beta**2
            f_score = (1 + weight) * right / (weight * support + claimed)
        return precision, recall, f_score, support


class R2_score(Op):
    def __init__(self, sample_weight: None, multioutput: str) -> None:
        if sample_weight is not None:
            raise NotImplementedError("r2_score takes no sample_weight.")
        check_choice("multioutput", multioutput, "uniform_average", "raw_values")
        self.sample_weight, self.multioutput = sample_weight, multioutput

    def check(self, pred: Array, true: Array) -> None:
        check_alike(pred=pred, true=true)

    def forward(self, inputs: Arrays) -> Arrays:
        xp = get_array_module(*inputs)
        pred, true = (x.astype(np.float64) for x in inputs)
        residual = ((pred - true) ** 2).sum(0)
        shifted = true - true[:1]  # exactly 0 for a constant target
        total = ((shifted - shifted.sum(0) / max(len(true), 1)) ** 2).sum(0)
        score = xp.where(total == 0, 0, 1 - residual / xp.where(total == 0, 1, total))
        score = score if self.multioutput == "raw_values" else score.mean()
        return (xp.asarray(score, inputs[0].dtype),)


def accuracy(y: Operand, t: Operand, ignore_label: int | None = None) -> Variable:
    """Return the share of labels that have the highest score; 0 if no label counts.

    Args:
        y: Scores, ``(batch, classes, ...)``.
        t: Integer labels, ``(batch, ...)``. Unless it is `ignore_label`, -1 counts as a miss.
        ignore_label: A label whose positions do not count.

    Returns:
        A scalar from 0 to 1, without a gradient.

    >>> accuracy(np.array([[0.1, 0.9], [0.8, 0.2]]), np.array([1, 1]))
    variable(0.5)
    """
    return Accuracy(ignore_label).apply((y, t))[0]


@shares(accuracy)
def binary_accuracy(y: Operand, t: Operand) -> Variable:
    """Return the share of labels, 0 or 1, that equal ``y >= 0``. Labels of -1 are ignored.

    Args:
        y: Logits, in any shape.
        t: Integers, in the same shape.
    """
    return BinaryAccuracy().apply((y, t))[0]


@shares(accuracy)
def classification_summary(
    y: Operand,
    t: Operand,
    label_num: int | None = None,
    beta: float = 1.0,
    ignore_label: int | None = -1,
) -> tuple[Variable, ...]:
    """Return the precision, recall, F-beta score and number of examples of each class.

    Precision is NaN for a class that is never predicted, and recall for one that never occurs.
    The F-score is NaN only if both hold; otherwise it is 0 for a class without hits.

    Args:
        y: Scores, ``(batch, classes, ...)``.
        t: Integer labels, ``(batch, ...)``.
        label_num: The number of classes; by default, up to the highest label in `t`.
        beta: How many times as much the F-score weighs recall as precision.

    Returns:
        Four vectors ``(label_num,)``, without gradients.
    """
    return ClassificationSummary(label_num, beta, ignore_label).apply((y, t))


@shares(classification_summary)
def precision(
    y: Operand, t: Operand, label_num: int | None = None, ignore_label: int | None = -1
) -> tuple[Variable, ...]:
    """Return the precisions and the numbers of examples from `classification_summary`.

    Returns:
        Two vectors ``(label_num,)``, without gradients.
    """
    return classification_summary(y, t, label_num, 1.0, ignore_label)[::3]


@shares(classification_summary)
def recall(
    y: Operand, t: Operand, label_num: int | None = None, ignore_label: int | None = -1
) -> tuple[Variable, ...]:
    """Return the recalls and the numbers of examples from `classification_summary`.

    Returns:
        Two vectors ``(label_num,)``, without gradients.
    """
    return classification_summary(y, t, label_num, 1.0, ignore_label)[1::2]


@shares(classification_summary)
def f1_score(
    y: Operand, t: Operand, label_num: int | None = None, ignore_label: int | None = -1
) -> tuple[Variable, ...]:
    """Return the F1 scores and the numbers of examples from `classification_summary`.

    Returns:
        Two vectors ``(label_num,)``, without gradients.
    """
    return classification_summary(y, t, label_num, 1.0, ignore_label)[2:]


def r2_score(
    pred: Operand, true: Operand, sample_weight: None = None, multioutput: str = "uniform_average"
) -> Variable:
    """Return the coefficient of determination along axis 0; 0 where `true` is constant.

    Args:
        pred: Predictions, ``(batch, ...)``.
        true: Targets, in the same shape and dtype.
        sample_weight: Must be None.
        multioutput: "uniform_average", or "raw_values" for a score per output.

    Returns:
        A scalar of at most 1, or ``pred.shape[1:]`` with "raw_values". It has no gradient.
    """
    return R2_score(sample_weight, multioutput).apply((pred, true))[0]
