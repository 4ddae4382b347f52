"""Choosing elements by a condition or by their positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.array.indexing import GetItemGrad
from kusari.functions.checks import check_indexes, check_integers, check_ndim, check_shape
from kusari.functions.composition import Grads
from kusari.functions.math.arithmetic import Broadcasting
from kusari.kernels.selection import choose, masked
from kusari.utils import force_array
from kusari.utils.array import Array
from kusari.utils.type_check import InvalidType, expect_broadcast_shapes

__all__ = ["select_item", "where"]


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
                f"condition is {self.condition.dtype}, but must be bool. Compare it, as in c != 0."
            )
        super().check(x, y)
        expect_broadcast_shapes(self.condition.shape, x.shape, y.shape)

    def kernel(self, x: Array, y: Array) -> Array:
        return choose(self.condition, x, y)

    def unbroadcast(self, *grads: Any) -> Grads:
        pairs = zip(grads, self.inputs, strict=True)  # the condition may be larger than both
        return [None if g is None else reduced_to(g, x.shape) for g, x in pairs]

    def to_graph(self, g: Any, x: Any, y: Any) -> Any:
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


def where(condition: Operand, x: Operand, y: Operand) -> Variable:
    """Take from `x` where the bool `condition` holds, and from `y` elsewhere. All broadcast."""
    return Where(condition).apply((x, y))[0]


def select_item(x: Operand, t: Operand) -> Variable:
    """Return ``x[i, t[i]]`` for each row ``i`` of a matrix.

    >>> select_item(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1, 0]))
    variable([2., 3.])
    """
    return SelectItem().apply((x, t))[0]
