"""Masks from comparisons, which Variable's operators refuse."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.functions.checks import check_choice
from kusari.functions.literals import as_operand, holds, is_number
from kusari.utils.array import Array
from kusari.utils.type_check import expect_broadcast_shapes

__all__ = ["compare"]

_RELATIONS = {
    "==": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "less"),
    ">=": (operator.ge, "less_equal"),
}


class Compare(Op):
    def __init__(self, relation: str) -> None:
        if not isinstance(relation, str):
            raise TypeError('The relation goes between the operands, as in compare(a, "<", b).')
        check_choice("relation", relation, *_RELATIONS)
        self.relation = relation

    def check(self, a: Array, b: Array) -> None:
        expect_broadcast_shapes(a.shape, b.shape)

    def forward(self, inputs: Arrays) -> Arrays:
        return (_RELATIONS[self.relation][0](*inputs),)

    def to_graph(self, g: Any, *operands: Any) -> Any:
        dtype = np.result_type(*(x.dtype for x in operands))
        if dtype.kind != "f":  # runtimes compare few kinds of integer
            dtype = np.promote_types(dtype, np.int32)
        ordered = operands[::-1] if ">" in self.relation else operands
        return g(_RELATIONS[self.relation][1], *(g.cast(x, dtype) for x in ordered))


def compare(a: Operand | float, relation: str, b: Operand | float) -> Variable:
    """Return the bool mask of where `a` stands in `relation` to `b`.

    Unlike a comparison of ``.array``, it is part of the graph, so it compiles and exports.

    Args:
        a: An array of any shape and dtype, or a number.
        relation: One of "==", "!=", "<", "<=", ">" and ">=". NaN satisfies only "!=".
        b: An array that broadcasts with `a`, or a number.

    Returns:
        Bools of the broadcast shape, without a gradient. `where` takes them, and also combines
        them: ``where(m, n, False)`` is "and", and ``where(m, True, n)`` is "or".

    >>> compare(np.array([7, 3, 0, 0]), "!=", 0)
    variable([ True,  True, False, False])
    """
    operands: Any = a, b
    if is_number(a) != is_number(b):
        number, array = operands if is_number(a) else operands[::-1]
        dtype: Any = getattr(array, "dtype", None)
        if dtype is not None and not holds(dtype, number):
            dtype = np.float64
        operands = [as_operand(x, dtype, array) for x in operands]
    (mask,) = Compare(relation).apply(operands)
    mask.unchain()
    mask.requires_grad = False
    return mask
