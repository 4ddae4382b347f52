"""The loss of independent yes-or-no predictions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, as_variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module, is_array
from kusari.functions.activation import rectifiers
from kusari.functions.activation.squashing import Sigmoid
from kusari.functions.array.comparison import compare
from kusari.functions.array.selection import where
from kusari.functions.checks import check_choice, check_floats, check_integers, refuse_any
from kusari.functions.linear_map import Masked
from kusari.functions.loss.common import check_alike, check_labels, check_same_shape, counted_mean
from kusari.kernels.activation import softplus
from kusari.kernels.reduction import scaled_sum
from kusari.utils.array import Array
from kusari.utils.dtypes import widened

__all__ = ["sigmoid_cross_entropy"]


class SigmoidCrossEntropy(Op):
    """``softplus(x)`` for a label of 0 and ``softplus(-x)`` for 1, in which nothing cancels."""

    ignore_label = -1

    def __init__(self, normalize: bool = True, reduce: str = "mean") -> None:
        check_choice("reduce", reduce, "mean", "no")
        self.normalize, self.reduce = normalize, reduce

    def check(self, x: Array, t: Array) -> None:
        check_floats(x)
        check_integers("t", t)
        check_same_shape(x=x, t=t)

    def _counted(self, values: Any) -> Any:
        return values if self._all_count else Masked(self.ignore_mask).on(values)

    @widened
    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        x, t = inputs
        check_labels("sigmoid_cross_entropy", t, 2, self.ignore_label)
        self.ignore_mask = t != self.ignore_label
        xp = get_array_module(t)
        labelled = xp.count_nonzero(self.ignore_mask)  # stays on a GPU
        self._all_count = xp is np and labelled == t.size
        loss = self._counted(softplus(self._counted(x) * (1 - 2 * t.astype(x.dtype)), 1.0))
        if self.reduce == "no":
            return (loss,)
        self.count = xp.maximum(labelled if self.normalize or not x.ndim else len(x), 1)
        self._share = xp.asarray(1 / self.count, x.dtype)
        return (scaled_sum(loss, tuple(range(x.ndim)), 1.0).reshape(()) * self._share,)

    @widened
    def vjp(self, needs: Sequence[int], gy: Any, x: Any, t: Any) -> Sequence[Any]:
        sign = 1 - 2 * peek(t).astype(x.dtype)
        gy = self._counted(gy) if self.reduce == "no" else gy * self._share
        return self._counted(Sigmoid().on(self._counted(x) * sign) * sign) * gy, None


class Probabilities(Op):
    """The targets themselves, once they are checked. As a node, the check compiles too."""

    def forward(self, inputs: Arrays) -> Arrays:
        (t,) = inputs
        wrong = ~(((t >= 0) & (t <= 1)) | (t == SigmoidCrossEntropy.ignore_label))
        refuse_any(
            wrong,
            lambda: ValueError(
                f"sigmoid_cross_entropy: the target {float(t[wrong][0])} is no probability. "
                "A target is from 0 to 1, or -1 for a position to ignore."
            ),
        )
        return inputs

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        return (gy,)


@widened
def _with_soft_targets(x: Variable, t: Variable, normalize: bool, reduce: str) -> Variable:
    counted = compare(t, "!=", SigmoidCrossEntropy.ignore_label)
    x = where(counted, x, 0)
    losses = where(counted, t * rectifiers.softplus(-x) + (1 - t) * rectifiers.softplus(x), 0)
    return losses if reduce == "no" else counted_mean(losses, counted, normalize)


def sigmoid_cross_entropy(
    x: Operand, t: Operand, normalize: bool = True, reduce: str = "mean"
) -> Variable:
    """Return the negative log-likelihood of the labels `t` under ``sigmoid(x)``.

    Args:
        x: Logits, of any shape.
        t: Of that shape. Integer labels 0 and 1, or probabilities in the dtype of `x`. In both, -1
            marks a position to ignore.
        normalize: Divide the sum by the number of labelled positions; otherwise by ``len(x)``.
        reduce: "mean", or "no" for a loss per element.

    Returns:
        A scalar, or the shape of `x` with ``reduce="no"``.

    >>> sigmoid_cross_entropy(np.array([-500.0, np.nan]), np.array([1, -1]))
    variable(500.)
    """
    node = SigmoidCrossEntropy(normalize, reduce)
    if is_array(peek(t)) and t.dtype.kind == "f":
        check_alike(x=x, t=t)
        return _with_soft_targets(as_variable(x), Probabilities().apply((t,))[0], normalize, reduce)
    return node.apply((x, t))[0]
