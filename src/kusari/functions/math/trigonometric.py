"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Operand, Variable, peek
from kusari.backend import get_array_module
from kusari.functions.composition import Grads
from kusari.functions.math.arithmetic import Add, AddConstant, Div, SubFromConstant, scaled, times
from kusari.functions.math.exponential import Rsqrt, Square
from kusari.functions.math.ufuncs import BinaryUfunc, Ufunc
from kusari.functions.shared_docs import ELEMENTWISE, PAIRWISE
from kusari.utils import force_array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import at_least_float32, cast_like

__all__ = ["arccos", "arcsin", "arctan", "arctan2", "arctanh", "cos", "cosh", "sin", "sinh", "tan"]


def _one_less_square(x: Any) -> Any:
    return times(SubFromConstant(1).on(x), AddConstant(1).on(x))


class Sin(Ufunc):
    graph_op = "sin"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (times(gy, Cos().on(x)),)


class Cos(Ufunc):
    graph_op = "cos"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (scaled(times(gy, Sin().on(x)), -1),)


class Tan(Ufunc):
    graph_op = "tan"
    retains = "y"

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        return (Add().on(gy, times(times(gy, y), y)),)


class Arcsin(Ufunc):
    graph_op = "arcsin"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (times(gy, Rsqrt().on(_one_less_square(x))),)


class Arccos(Ufunc):
    graph_op = "arccos"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (times(scaled(gy, -1), Rsqrt().on(_one_less_square(x))),)


class Arctan(Ufunc):
    graph_op = "arctan"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (
            cast_like(
                Div().on(at_least_float32(gy), AddConstant(1).on(Square().on(at_least_float32(x)))),
                x,
            ),
        )


class Sinh(Ufunc):
    graph_op = "sinh"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (times(gy, Cosh().on(x)),)


class Cosh(Ufunc):
    graph_op = "cosh"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (times(gy, Sinh().on(x)),)


class Arctanh(Ufunc):
    graph_op = "arctanh"

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (Div().on(gy, _one_less_square(x)),)


class Arctan2(BinaryUfunc):
    graph_op = "arctan2"
    name = "arctan2"

    def vjp(self, needs: Sequence[int], gy: Any, a: Any, b: Any) -> Grads:
        a, b = at_least_float32(a), at_least_float32(b)
        # In units of the longer side, so that the squares neither underflow nor overflow.
        unit = force_array(get_array_module(a).maximum(abs(peek(a)), abs(peek(b))))
        a, b = Div().on(a, unit), Div().on(b, unit)
        squares = Add().on(Square().on(a), Square().on(b))
        share = Div().on(Div().on(at_least_float32(gy), squares), unit)
        ga, gb = times(share, b), scaled(times(share, a), -1)
        return self.unbroadcast(cast_like(ga, gy), cast_like(gb, gy))


@shares(ELEMENTWISE)
def sin(x: Operand) -> Variable:
    """Return the sine of angles in radians."""
    return Sin().apply((x,))[0]


@shares(ELEMENTWISE)
def cos(x: Operand) -> Variable:
    """Return the cosine of angles in radians."""
    return Cos().apply((x,))[0]


@shares(ELEMENTWISE)
def tan(x: Operand) -> Variable:
    """Return the tangent of angles in radians."""
    return Tan().apply((x,))[0]


@shares(ELEMENTWISE)
def arcsin(x: Operand) -> Variable:
    """Return the inverse sine, from ``-pi / 2`` to ``pi / 2``."""
    return Arcsin().apply((x,))[0]


@shares(ELEMENTWISE)
def arccos(x: Operand) -> Variable:
    """Return the inverse cosine, from 0 to ``pi``."""
    return Arccos().apply((x,))[0]


@shares(ELEMENTWISE)
def arctan(x: Operand) -> Variable:
    """Return the inverse tangent, from ``-pi / 2`` to ``pi / 2``."""
    return Arctan().apply((x,))[0]


@shares(ELEMENTWISE)
def sinh(x: Operand) -> Variable:
    """Return the hyperbolic sine."""
    return Sinh().apply((x,))[0]


@shares(ELEMENTWISE)
def cosh(x: Operand) -> Variable:
    """Return the hyperbolic cosine."""
    return Cosh().apply((x,))[0]


@shares(ELEMENTWISE)
def arctanh(x: Operand) -> Variable:
    """Return the inverse hyperbolic tangent."""
    return Arctanh().apply((x,))[0]


@shares(PAIRWISE)
def arctan2(x1: Operand, x2: Operand) -> Variable:
    """Return the angle of the point ``(x2, x1)``, from ``-pi`` to ``pi``."""
    return Arctan2().apply((x1, x2))[0]
