"""The classification loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, as_variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module, get_device_from_array
from kusari.functions.activation.probabilities import Softmax, log_softmax
from kusari.functions.array.axes import expand_dims
from kusari.functions.array.comparison import compare
from kusari.functions.array.selection import where
from kusari.functions.array.shapes import Cast
from kusari.functions.checks import (
    check_axis,
    check_choice,
    check_floats,
    check_integers,
    check_shape,
)
from kusari.functions.linear_map import Masked
from kusari.functions.loss.common import counted_mean, reduced, refuse_labels
from kusari.functions.math.exponential import log
from kusari.functions.math.sums import Sum, mean
from kusari.kernels import softmax as kernels
from kusari.kernels.ids import rows_of
from kusari.kernels.layout import as_matrix
from kusari.utils.array import Array
from kusari.utils.dtypes import cast_like, widened, working_dtype
from kusari.utils.type_check import InvalidType

__all__ = ["softmax_cross_entropy"]


class SoftmaxCrossEntropy(Op):
    """Inputs: the scores x and the integer labels t."""

    fresh_grads = True

    def __init__(
        self,
        normalize: bool = True,
        cache_score: bool = True,
        class_weight: Array | None = None,
        ignore_label: int | None = -1,
        reduce: str = "mean",
    ) -> None:
        check_choice("reduce", reduce, "mean", "no")
        if class_weight is not None and (
            isinstance(class_weight, Variable)
            or class_weight.ndim != 1
            or class_weight.dtype.kind != "f"
        ):
            raise ValueError(f"class_weight must be a 1-d float array, not {class_weight!r}.")
        self.normalize, self.cache_score, self.class_weight = normalize, cache_score, class_weight
        self.ignore_label, self.reduce = ignore_label, reduce

    def check(self, x: Array, t: Array) -> None:
        check_floats(x)
        check_integers("t", t)
        if x.ndim < 2 or t.shape != x.shape[:1] + x.shape[2:]:
            raise InvalidType(
                f"x {x.shape} must be (batch, classes, ...), and t {t.shape} the same without the "
                "classes. Labels are class numbers: use t.ravel() for a column, or "
                "t.argmax(1) for one-hot rows."
            )
        if self.class_weight is not None:
            check_shape("class_weight", self.class_weight, x.shape[1:2])

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0,)
        x, t = inputs
        wide, classes = working_dtype(x.dtype), x.shape[1]
        labels, wrong = rows_of(t, 0, classes, self.ignore_label)
        refuse_labels("softmax_cross_entropy", t, wrong, classes, self.ignore_label)
        losses = kernels.cross_entropy(as_matrix(x.shape, (1,))(x).astype(wide, copy=False), labels)
        factors = get_device_from_array(x).send(self.class_weight)
        divisor = 1 if self.reduce == "no" else None if self.normalize else len(x)
        total, self._weights = kernels.weighted_total(losses, labels, factors, divisor)
        self._flat_labels = labels
        y = total if self.reduce == "mean" else (losses * self._weights).reshape(t.shape)
        return (y.astype(x.dtype, copy=False),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Sequence[Any]:
        rows, wide = as_matrix(x.shape, (1,)), self._weights.dtype
        g = Cast(wide).on(gy).reshape(-1) * self._weights
        if not isinstance(gy, Variable):
            scores = rows(x).astype(wide, copy=False)
            gx = kernels.cross_entropy_grad(scores, self._flat_labels, g)
        else:
            labels = self._flat_labels[:, None]
            scores = Cast(wide).on(x).transpose(rows.order).reshape(rows.shape)
            one_hot = labels == get_array_module(labels).arange(x.shape[1])
            gx = (Softmax().on(Masked(labels >= 0).on(scores)) - one_hot) * g[:, None]
        return cast_like(rows.restore(gx), x), None

    def to_graph(self, g: Any, x: Any, t: Any) -> Any:
        weight = [] if self.class_weight is None else [g.value(self.class_weight)]
        return g.like("cross_entropy", self, [x, t, *weight])


@widened
def _soft_cross_entropy(x: Operand, t: Operand, reduce: str, divergence: bool) -> Variable:
    target = peek(t)
    surprise = -log_softmax(x)
    if divergence:
        surprise = surprise + log(as_variable(t) + (target == 0))
    # 0 * infinity counts as 0: a class that is ruled out on both sides adds nothing.
    counted = (target != 0) | surprise.xp.isfinite(peek(surprise))
    return reduced(Sum(1).on(Masked(counted).on(surprise) * t), reduce)


@widened
def _smoothed(x: Operand, t: Operand, node: SoftmaxCrossEntropy, share: float) -> Variable:
    (hard,) = node.apply((x, t))
    counted = compare(t, "!=", -1 if node.ignore_label is None else node.ignore_label)
    scores = log_softmax(where(expand_dims(counted, 1), x, 0))
    if node.class_weight is not None:
        scores *= scores.device.send(node.class_weight).reshape(-1, *(1,) * (x.ndim - 2))
    uniform = where(counted, mean(scores, 1), 0)
    if node.reduce == "mean":
        uniform = counted_mean(uniform, counted, node.normalize)
    return hard * (1 - share) - uniform * share


def softmax_cross_entropy(
    x: Operand,
    t: Operand,
    normalize: bool = True,
    cache_score: bool = True,
    class_weight: Array | None = None,
    ignore_label: int | None = -1,
    reduce: str = "mean",
    enable_double_backprop: bool = False,
    soft_target_loss: str = "cross-entropy",
    *,
    label_smoothing: float = 0.0,
) -> Variable:
    """Return minus the log-probability that ``softmax(x)`` gives the labels.

    Args:
        x: Scores, ``(batch, classes, ...)``.
        t: Integer labels ``(batch, ...)``, or probabilities of `x`'s shape and dtype.
        normalize: Divide the sum by the number of counted labels; if false, by the batch size.
        cache_score: Has no effect.
        class_weight: ``(classes,)``: a factor for each class's integer labels.
        ignore_label: Positions with this label add nothing, whatever their scores.
        reduce: "mean", or "no" for one loss per label.
        enable_double_backprop: Has no effect: the second derivative is always there.
        soft_target_loss: For probabilities, "cross-entropy" or "kl-divergence".
        label_smoothing: The share of each target that is spread evenly over all classes.

    Returns:
        A scalar, or ``(batch, ...)`` with ``reduce="no"``.

    >>> softmax_cross_entropy(np.array([[0.0, 500.0]]), np.array([0]))
    variable(500.)
    """
    check_choice("soft_target_loss", soft_target_loss, "cross-entropy", "kl-divergence")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing is a share from 0 to 1, not {label_smoothing}.")
    node = SoftmaxCrossEntropy(normalize, cache_score, class_weight, ignore_label, reduce)
    target = peek(t)
    if getattr(target, "shape", None) == x.shape and target.dtype.kind == "f":
        check_floats(x, t)
        if class_weight is not None:
            raise ValueError("class_weight goes with integer labels, but t holds probabilities.")
        if label_smoothing:
            check_axis(x, 1)
            t = as_variable(t) * (1 - label_smoothing) + label_smoothing / x.shape[1]
        return _soft_cross_entropy(x, t, reduce, soft_target_loss == "kl-divergence")
    return _smoothed(x, t, node, label_smoothing) if label_smoothing else node.apply((x, t))[0]
