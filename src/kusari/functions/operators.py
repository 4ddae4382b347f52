"""Gives Variable its operators and methods, which the tape below this layer cannot import."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.autograd import Op, Variable, computed, peek
from kusari.autograd.hook_table import recorded_whole
from kusari.autograd.op import graph_form
from kusari.backend import is_array
from kusari.functions.array.indexing import get_item
from kusari.functions.array.shapes import cast, detach, reshape, transpose
from kusari.functions.math import arithmetic as ops
from kusari.functions.math.products import matmul
from kusari.functions.math.sums import average, sum
from kusari.utils import force_array
from kusari.utils.dtypes import widened
from kusari.utils.spellings import hinting

_NUMBERS = (int, float)


def _operand(x: Variable, other: Any) -> Any:
    """Return `other` as a Python number, or as an array of `x`'s dtype."""
    if isinstance(other, np.generic):
        return other.item()  # as a NumPy scalar it would widen the result
    if isinstance(other, _NUMBERS):
        return other
    if not is_array(other):
        raise TypeError(
            f"A Variable combines with a number, an array or a Variable, "
            f"not with a {type(other).__name__}. Convert it with numpy.asarray."
        )
    if other.dtype.kind == "f" and x.dtype.kind != "f":
        return other  # the node refuses it; a cast would drop the fractions
    return other.astype(x.dtype, copy=False)


def _binary(
    between_arrays: type[Op], with_number: Callable[[Any], Op], reflected: bool = False
) -> Callable[[Variable, Any], Variable]:
    def method(self: Variable, rhs: Any) -> Variable:
        if not isinstance(rhs, Variable):
            kind = type(rhs)
            if kind not in _NUMBERS and not (kind is np.ndarray and rhs.dtype is self._node.dtype):
                rhs = _operand(self, rhs)
            if isinstance(rhs, _NUMBERS):
                return with_number(rhs).apply((self,))[0]
        return between_arrays().apply((rhs, self) if reflected else (self, rhs))[0]

    return method


def _divisor(x: Variable, other: Any) -> Any:
    # A NumPy zero gives infinities, as it does with arrays; only Python's own zero raises.
    return x.xp.asarray(other) if isinstance(other, np.generic) and not other else other


@recorded_whole
def _floor(x: Variable) -> Variable:
    return computed(force_array(x.xp.floor(peek(x))))


@graph_form(_floor)
def _floor_in_graph(g: Any, x: Any) -> Any:
    return g("floor", x)


@widened  # a float16 quotient may round up to the next whole number
def _floor_of_quotient(self: Variable, other: Any, reflected: bool) -> Variable:
    is_whole = self.dtype.kind != "f"
    if isinstance(other, _NUMBERS):
        if is_whole and other % 1:
            return _floor(other / self if reflected else self / other)
        if not (other or reflected):
            raise ZeroDivisionError("floor division by zero")
        other = self.xp.full((), other, self.dtype)
    operands = (other, self) if reflected else (self, other)
    (y,) = (ops.IntegerFloorDiv() if is_whole else ops.Div()).apply(operands)
    return y if is_whole else _floor(y)


def _floordiv(self: Variable, other: Any, reflected: bool = False) -> Variable:
    if not isinstance(other, Variable):
        other = _operand(self, _divisor(self, other))
    return _floor_of_quotient(self, other, reflected)


def _matmul(self: Variable, other: Any) -> Variable:
    return matmul(self, other if isinstance(other, Variable) else _operand(self, other))


def _reshape(self: Variable, *shape: Any) -> Variable:
    """Return the same elements in another shape, given as a tuple or as separate numbers."""
    return reshape(self, shape[0] if len(shape) == 1 and np.ndim(shape[0]) else shape)


def _transpose(self: Variable, *axes: Any) -> Variable:
    """Permute the axes, given as a tuple or as separate numbers; by default reverse them."""
    if len(axes) == 1 and not isinstance(axes[0], int | np.integer):
        return transpose(self, axes[0])
    return transpose(self, axes or None)


def _mean(
    self: Variable, axis: Any = None, *, weights: Any = None, keepdims: bool = False
) -> Variable:
    """Return the mean over `axis`, by default over all elements."""
    return average(self, axis, weights, keepdims)


_div = _binary(ops.Div, ops.MulConstant.dividing_by)
_add, _mul = _binary(ops.Add, ops.AddConstant), _binary(ops.Mul, ops.MulConstant)

for _name, _method in {
    "__getitem__": get_item,
    "__neg__": lambda self: ops.Neg().apply((self,))[0],
    "__pos__": lambda self: self,
    "__abs__": ops.absolute,
    "__add__": _add,
    "__radd__": _add,
    "__sub__": _binary(ops.Sub, lambda value: ops.AddConstant(-value)),
    "__rsub__": _binary(ops.Sub, ops.SubFromConstant, reflected=True),
    "__mul__": _mul,
    "__rmul__": _mul,
    "__truediv__": lambda self, other: _div(self, _divisor(self, other)),
    "__rtruediv__": _binary(ops.Div, ops.DivFromConstant, reflected=True),
    "__floordiv__": _floordiv,
    "__rfloordiv__": lambda self, other: _floordiv(self, other, reflected=True),
    "__pow__": _binary(ops.PowVarVar, ops.PowVarConst),
    "__rpow__": _binary(ops.PowVarVar, ops.PowConstVar, reflected=True),
    "__matmul__": _matmul,
    "__rmatmul__": lambda self, other: matmul(_operand(self, other), self),
    "detach": detach,
    "_cast": cast,  # for `kusari.utils.dtypes`
    "reshape": _reshape,
    "transpose": _transpose,
    "T": property(transpose, doc="The same elements, with the axes in reverse order."),
    "sum": hinting(sum),
    "mean": hinting(_mean),
}.items():
    setattr(Variable, _name, _method)
