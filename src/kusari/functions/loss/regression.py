"""Distances between a prediction and a target of the same shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.functions.checks import check_choice
from kusari.functions.linear_map import Masked
from kusari.functions.loss.common import check_alike
from kusari.functions.math.arithmetic import Absolute, MulConstant, Neg, Sub, times
from kusari.kernels import activation, elementwise
from kusari.kernels.reduction import divided, scaled_sum
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import widened
from kusari.utils.type_check import InvalidType

__all__ = [
    "absolute_error",
    "huber_loss",
    "mean_absolute_error",
    "mean_squared_error",
    "squared_difference",
    "squared_error",
]


class _Distance(Op):
    """A function of ``x0 - x1``, given by its `value` and the `gradient` of that."""

    def check(self, x0: Array, x1: Array) -> None:
        check_alike(x0=x0, x1=x1)

    def value(self, difference: Array) -> Array:
        raise NotImplementedError

    def gradient(self, difference: Any, gy: Any) -> Any:
        raise NotImplementedError

    @widened
    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        return (self.value(elementwise.subtract(*inputs)),)

    @widened
    def vjp(self, needs: Sequence[int], gy: Any, x0: Any, x1: Any) -> Sequence[Any]:
        gx = self.gradient(Sub().on(x0, x1), gy)
        return gx if 0 in needs else None, Neg().on(gx) if 1 in needs else None

    def to_graph(self, g: Any, a: Any, b: Any) -> Any:
        return g(self.graph_op, g("sub", a, b)) if self.graph_op else None


class SquaredError(_Distance):
    graph_op = "square"

    def value(self, difference: Array) -> Array:
        return elementwise.multiply(difference, difference)

    def gradient(self, difference: Any, gy: Any) -> Any:
        return times(difference, MulConstant(2).on(gy))


class AbsoluteError(_Distance):
    graph_op = "absolute"

    def value(self, difference: Array) -> Array:
        return activation.absolute_grad(difference, difference)

    def gradient(self, difference: Any, gy: Any) -> Any:
        return Absolute.gradient(difference, gy)


class _Averaged(_Distance):
    def value(self, difference: Array) -> Array:
        each = super().value(difference)
        return divided(scaled_sum, each, tuple(range(each.ndim)), max(each.size, 1)).reshape(())

    def gradient(self, difference: Any, gy: Any) -> Any:
        return super().gradient(difference, MulConstant(1 / max(difference.size, 1)).on(gy))

    def to_graph(self, g: Any, a: Any, b: Any) -> Any:
        each = super().to_graph(g, a, b)
        return g.reduce("sum" if 0 in a.shape else "mean", each, range(each.ndim), False)


class MeanSquaredError(_Averaged, SquaredError):
    pass


class MeanAbsoluteError(_Averaged, AbsoluteError):
    pass


class HuberLoss(_Distance):
    def __init__(self, delta: float, reduce: str = "sum_along_second_axis") -> None:
        check_choice("reduce", reduce, "sum_along_second_axis", "no")
        self.delta, self.reduce = float(delta), reduce

    def check(self, x: Array, t: Array) -> None:
        check_alike(x=x, t=t)
        if self.reduce != "no" and x.ndim < 2:
            raise InvalidType(f"x {x.shape} has no second axis to sum along. Pass reduce='no'.")

    def value(self, difference: Array) -> Array:
        slope = activation.clip(difference, -self.delta, self.delta)
        loss = times(slope, elementwise.subtract(difference, elementwise.scale(slope, 0.5)))
        return loss if self.reduce == "no" else scaled_sum(loss, (1,), 1.0)[:, 0]

    def gradient(self, difference: Any, gy: Any) -> Any:
        if self.reduce != "no":
            gy = gy[:, None]
        array = peek(difference)
        slope = activation.clip(array, -self.delta, self.delta)
        if isinstance(difference, Variable):
            inside = abs(array) <= self.delta
            slope = Masked(inside).on(difference) + slope * ~inside
        return times(gy, slope)


def squared_error(x0: Operand, x1: Operand) -> Variable:
    """Return ``(x0 - x1) ** 2``.

    Args:
        x0: Floats of any shape.
        x1: Floats of the same shape and dtype. They do not broadcast.

    Returns:
        The error of each element, in that shape.
    """
    return SquaredError().apply((x0, x1))[0]


@shares(squared_error)
def squared_difference(x1: Operand, x2: Operand) -> Variable:
    """Return ``(x1 - x2) ** 2``, as `squared_error` does.

    Args:
        x1: Floats of any shape.
        x2: Floats of the same shape and dtype.
    """
    return squared_error(x1, x2)


@shares(squared_error)
def absolute_error(x0: Operand, x1: Operand) -> Variable:
    """Return ``|x0 - x1|``."""
    return AbsoluteError().apply((x0, x1))[0]


@shares(squared_error)
def mean_squared_error(x0: Operand, x1: Operand) -> Variable:
    """Return the mean of ``(x0 - x1) ** 2`` over all elements; 0 if there are none.

    Returns:
        A scalar.

    >>> mean_squared_error(np.array([1.0, 5.0]), np.array([1.0, 2.0]))
    variable(4.5)
    """
    return MeanSquaredError().apply((x0, x1))[0]


@shares(squared_error)
def mean_absolute_error(x0: Operand, x1: Operand) -> Variable:
    """Return the mean of ``|x0 - x1|`` over all elements; 0 if there are none.

    Returns:
        A scalar.
    """
    return MeanAbsoluteError().apply((x0, x1))[0]


def huber_loss(
    x: Operand, t: Operand, delta: float, reduce: str = "sum_along_second_axis"
) -> Variable:
    """Return ``d ** 2 / 2`` where ``d = |x - t|`` is below `delta`, continued as a line beyond.

    Args:
        x: Predictions, ``(batch, features, ...)``, or of any shape with ``reduce="no"``.
        t: Targets, in the same shape and dtype.
        delta: The distance at which the parabola turns into a line.
        reduce: "sum_along_second_axis", or "no" for a loss per element.

    Returns:
        The losses: in the shape of `x` without axis 1, or with it if ``reduce="no"``.
    """
    return HuberLoss(delta, reduce).apply((x, t))[0]
