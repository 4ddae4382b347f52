"""Choosing elements by a condition or by their positions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.configuration import get_dtype
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.array.indexing import GetItemGrad
from kusari.functions.checks import (
    check_axis,
    check_indexes,
    check_integers,
    check_ndim,
    check_shape,
)
from kusari.functions.composition import Grads
from kusari.functions.literals import as_operand, is_number
from kusari.functions.math.arithmetic import Broadcasting
from kusari.kernels.along_axis import add_along, index_along, take_along
from kusari.kernels.selection import choose, masked
from kusari.utils import force_array
from kusari.utils.array import Array, Shape
from kusari.utils.type_check import InvalidType, expect_broadcast_shapes

__all__ = ["select_item", "take_along_axis", "where"]


class Masked(Op):
    """The input where `mask` is true and 0 elsewhere, even where the input is NaN or infinite."""

    fresh_grads = True

    def __init__(self, mask: Array) -> None:
        self.mask = mask

    def forward(self, inputs: Arrays) -> Arrays:
        return (masked(self.mask, *inputs),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (reduced_to(Masked(self.mask).on(gy), self.inputs[0].shape),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("where", g.value(self.mask), x, 0)


class Choice(Broadcasting):
    """Base of the operations that take each element from the first input or from the second."""

    condition: Array
    fresh_grads = True

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return self.unbroadcast(
            Masked(self.condition).on(gy) if 0 in needs else None,
            Masked(~self.condition).on(gy) if 1 in needs else None,
        )


class Where(Choice):
    def __init__(self, condition: Operand) -> None:
        self.condition = force_array(peek(condition))

    def check(self, x: Array, y: Array) -> None:
        if self.condition.dtype != bool:
            raise InvalidType(
                f"condition is {self.condition.dtype}, but must be bool. "
                'Compare it, as in F.compare(c, "!=", 0).'
            )
        super().check(x, y)
        expect_broadcast_shapes(self.condition.shape, x.shape, y.shape)

    def kernel(self, x: Array, y: Array) -> Array:
        return choose(self.condition, x, y)

    def unbroadcast(self, *grads: Any) -> Grads:
        pairs = zip(grads, self.inputs, strict=True)  # the condition may be larger than both
        return [None if g is None else reduced_to(g, x.shape) for g, x in pairs]

    def to_graph(self, g: Any, x: Any, y: Any) -> Any:
        if x.dtype == bool:  # runtimes do not choose between bools
            x, y = g.cast(x, np.int32), g.cast(y, np.int32)
        return g("where", g.value(self.condition), x, y)


class SelectItem(Op):
    fresh_grads = True

    def check(self, x: Array, t: Array) -> None:
        check_ndim("x", x, 2, "(batch, choices)")
        check_integers("t", t)
        check_shape("t", t, x.shape[:1])
        check_indexes("t", t, x.shape[1])

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (1,)
        x, t = inputs
        return (x[get_array_module(x).arange(len(t)), t],)

    def vjp(self, needs: Sequence[int], gy: Any, t: Any) -> Grads:
        index = get_array_module(t).arange(len(t)), peek(t)
        return GetItemGrad(index, self.inputs[0].shape).on(gy), None

    def to_graph(self, g: Any, x: Any, t: Any) -> Any:
        return g.index(x, (g.arange(x.shape[0]), t), t.shape)


class TakeAlongAxis(Op):
    graph_op = "take_along_axis"
    fresh_grads = True

    def __init__(self, axis: int) -> None:
        self.axis = operator.index(axis)

    def check(self, x: Array, indexes: Array) -> None:
        check_axis(x, self.axis)
        check_integers("indexes", indexes)
        check_ndim("indexes", indexes, x.ndim, f"like x {x.shape}")
        for axis, (n, m) in enumerate(zip(x.shape, indexes.shape, strict=True)):
            if axis != self.axis % x.ndim and n != m and 1 not in (n, m):
                raise InvalidType(
                    f"x {x.shape} and indexes {indexes.shape} may differ only on axis {self.axis}, "
                    f"or where a length is 1, but differ on axis {axis}."
                )
        check_indexes("indexes", indexes, x.shape[self.axis])

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (1,)
        x, indexes = inputs
        return (take_along(x, _narrowed(indexes, x.shape), self.axis % x.ndim),)

    def vjp(self, needs: Sequence[int], gy: Any, indexes: Any) -> Grads:
        shape, axis = self.inputs[0].shape, self.axis % gy.ndim
        is_broadcast = any(gy.shape[i] != n for i, n in enumerate(shape) if i != axis)
        if isinstance(gy, Variable) or is_broadcast:
            return GetItemGrad(index_along(shape, peek(indexes), axis), shape).on(gy), None
        return add_along(gy, _narrowed(indexes, shape), axis, shape[axis]), None


def _narrowed(indexes: Array, shape: Shape) -> Array:
    """Return checked indexes as int32, which the native kernels take."""
    fits = type(indexes) is np.ndarray and max(shape) < 2**31
    return indexes.astype(np.int32, copy=False) if fits else indexes


def where(condition: Operand, x: Operand | float, y: Operand | float) -> Variable:
    """Take from `x` where `condition` holds, and from `y` elsewhere. All three broadcast.

    Args:
        condition: Bools, such as `compare` gives.
        x: An array, or a number, which takes the dtype of `y`.
        y: Likewise. Two numbers give ``config.dtype``, and two bools give bools.

    Returns:
        The chosen elements. The others get a gradient of 0, even if they are NaN.

    >>> x = np.array([-1.0, 2.0])
    >>> where(F.compare(x, ">", 0), x, -np.inf)
    variable([-inf,   2.])
    """
    if is_number(x) or is_number(y):
        dtype = getattr(y if is_number(x) else x, "dtype", None)
        if is_number(x) and is_number(y):
            dtype = bool if {type(x), type(y)} <= {bool, np.bool_} else get_dtype()
        x, y = as_operand(x, dtype, condition), as_operand(y, dtype, condition)
    return Where(condition).apply((x, y))[0]  # type: ignore[arg-type]


def take_along_axis(x: Operand, indexes: Operand, axis: int = -1) -> Variable:
    """Gather along one axis: for a matrix and ``axis=1``, ``y[i, j] = x[i, indexes[i, j]]``.

    This is NumPy's function of that name, and PyTorch's ``gather``.

    Args:
        x: An array of any dtype, with at least one axis.
        indexes: Integers with as many axes. Negative ones count from the end. On the other axes,
            its lengths are those of `x`, or one of the two is 1 and broadcasts.
        axis: The axis that `indexes` points into.

    Returns:
        The elements, with the length of `indexes` on `axis`. The gradients of an element that is
        taken several times add up.

    >>> take_along_axis(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[1], [0]]), axis=1)
    variable([[2.],
              [3.]])
    """
    return TakeAlongAxis(axis).apply((x, indexes))[0]


def select_item(x: Operand, t: Operand) -> Variable:
    """Return ``x[i, t[i]]`` for each row ``i`` of a matrix.

    Args:
        x: ``(batch, choices)``.
        t: Integers, ``(batch,)``.

    Returns:
        ``(batch,)``.

    >>> select_item(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1, 0]))
    variable([2., 3.])
    """
    return SelectItem().apply((x, t))[0]
