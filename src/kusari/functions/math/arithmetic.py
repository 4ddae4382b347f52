"""The arithmetic behind Variable's operators."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.checks import check_floats
from kusari.functions.elementwise import Elementwise
from kusari.kernels import activation, elementwise
from kusari.utils.array import Array
from kusari.utils.type_check import InvalidType, expect_broadcast_shapes

__all__ = ["absolute", "add"]

Grads = Sequence[Any]


def _term(value: float) -> str:
    return f"({value})" if value < 0 else str(value)


class Broadcasting(Op):
    """An operation on two arrays of one dtype, which broadcast together."""

    kernel: Callable[..., Array]
    retains_inputs = False

    def check(self, a: Array, b: Array) -> None:
        if a.dtype is not b.dtype and a.dtype != b.dtype:
            raise InvalidType(f"The operands must have one dtype, not {a.dtype} and {b.dtype}.")
        if a.shape != b.shape:
            expect_broadcast_shapes(a.shape, b.shape)

    def forward(self, inputs: Arrays) -> Arrays:
        if self.retains_inputs:
            self._input_indexes_to_retain = (0, 1)
        return (self.kernel(*inputs),)

    def unbroadcast(self, ga: Any, gb: Any) -> Grads:
        """Sum each gradient over the axes along which its input was repeated."""
        a, b = self.inputs
        if a.shape == b.shape:
            return ga, gb
        return (
            None if ga is None else reduced_to(ga, a.shape),
            None if gb is None else reduced_to(gb, b.shape),
        )


def times(a: Any, b: Any) -> Any:
    """Multiply in a `vjp`: like ``a * b``, but large arrays take the threaded kernel."""
    return a * b if isinstance(a, Variable) else elementwise.multiply(a, b)


class Add(Broadcasting):
    label = "_ + _"
    kernel = staticmethod(elementwise.add)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        a, b = self.inputs
        if a.shape == b.shape:
            return gy, gy
        return self.unbroadcast(gy if 0 in needs else None, gy if 1 in needs else None)


class Sub(Broadcasting):
    label = "_ - _"
    kernel = staticmethod(elementwise.subtract)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        ga, gb = self.unbroadcast(gy if 0 in needs else None, gy if 1 in needs else None)
        return ga, None if gb is None else -gb


class Mul(Broadcasting):
    label = "_ * _"
    kernel = staticmethod(elementwise.multiply)
    retains_inputs = fresh_grads = True

    def vjp(self, needs: Sequence[int], gy: Any, a: Any, b: Any) -> Grads:
        product = operator.mul if isinstance(gy, Variable) else elementwise.multiply
        ga, gb = product(gy, b) if 0 in needs else None, product(gy, a) if 1 in needs else None
        return (ga, gb) if a.shape == b.shape else self.unbroadcast(ga, gb)


class Div(Broadcasting):
    label = "_ / _"
    kernel = staticmethod(elementwise.divide)
    retains_inputs = True

    def check(self, a: Array, b: Array) -> None:
        check_floats(a)
        super().check(a, b)

    def vjp(self, needs: Sequence[int], gy: Any, a: Any, b: Any) -> Grads:
        ga = Div().on(gy, b)
        return self.unbroadcast(
            ga if 0 in needs else None, Neg().on(times(ga, Div().on(a, b))) if 1 in needs else None
        )


class _LogOrZero(Elementwise):
    """``log(x)``, but 0 at 0, where the derivative of ``x ** p`` in a positive p is 0."""

    retains = "x"

    def kernel(self, x: Array) -> Array:
        return get_array_module(x).log(x + (x == 0))

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (gy / x,)


class PowVarVar(Div):
    label = "_ ** _"
    kernel: Any = staticmethod(operator.pow)

    def vjp(self, needs: Sequence[int], gy: Any, a: Any, b: Any) -> Grads:
        return self.unbroadcast(
            gy * b * a ** (b - 1) if 0 in needs else None,
            gy * a**b * _LogOrZero().on(a) if 1 in needs else None,
        )


class MultiAdd(Op):
    def check(self, *xs: Array) -> None:
        if len({x.dtype for x in xs}) > 1:
            raise InvalidType("The operands must have one dtype.")
        expect_broadcast_shapes(*(x.shape for x in xs))

    def forward(self, inputs: Arrays) -> Arrays:
        return (functools.reduce(elementwise.add, inputs),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return [reduced_to(gy, x.shape) if i in needs else None for i, x in enumerate(self.inputs)]


class _WithConstant(Elementwise):
    """An operation between an array and the Python number `value`."""

    pattern: str

    def __init__(self, value: float) -> None:
        self.value = value

    @property
    def label(self) -> str:
        return self.pattern.format(_term(self.value))


class _AlsoForIntegers(_WithConstant):
    operation: Callable[..., Array]

    def check(self, x: Array) -> None:
        if x.dtype.kind != "f" and not float(self.value).is_integer():
            check_floats(x)

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (self.operation(x, self.value if x.dtype.kind == "f" else int(self.value)),)


class AddConstant(_AlsoForIntegers):
    pattern = "_ + {}"
    operation = staticmethod(elementwise.shift)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (gy,)


class SubFromConstant(_AlsoForIntegers):
    pattern = "{} - _"
    operation = staticmethod(elementwise.subtract_from)
    fresh_grads = True

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (-gy,)


class MulConstant(_AlsoForIntegers):
    pattern = "_ * {}"
    operation = staticmethod(elementwise.scale)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (MulConstant(self.value).on(gy),)


class DivFromConstant(_WithConstant):
    pattern = "{} / _"
    retains = "x"

    def kernel(self, x: Array) -> Array:
        return self.value / x

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (gy * (-self.value / x) / x,)


class PowVarConst(_WithConstant):
    pattern = "_ ** {}"
    retains = "x"

    def kernel(self, x: Array) -> Array:
        return elementwise.power(x, self.value)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        if self.value == 0:
            return (gy * 0,)
        lowered = x if self.value == 2 else PowVarConst(self.value - 1).on(x)
        return (MulConstant(self.value).on(times(gy, lowered)),)


class PowConstVar(_WithConstant):
    pattern = "{} ** _"
    retains = "y"

    def kernel(self, x: Array) -> Array:
        return self.value**x

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        return (gy * y * (math.log(self.value or 1) if self.value >= 0 else math.nan),)


class Neg(Op):
    label = "__neg__"

    def forward(self, inputs: Arrays) -> Arrays:
        return (elementwise.scale(inputs[0], -1),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (-gy,)


class Absolute(Elementwise):
    label = "|_|"
    kernel = staticmethod(abs)
    retains = "x"

    @staticmethod
    def gradient(x: Any, gy: Any) -> Any:
        if isinstance(x, Variable):
            return gy * x.xp.sign(peek(x))
        return activation.absolute_grad(x, gy)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (self.gradient(x, gy),)


def absolute(self: Operand) -> Variable:
    """Return ``|x|``, whose derivative at 0 is taken as 0."""
    return Absolute().apply((self,))[0]


def add(*xs: Any) -> Variable:
    """Return the sum of any number of arrays that broadcast together."""
    if len(xs) == 2:
        a, b = xs
        total: Variable = (a if isinstance(a, Variable) else Variable(a, requires_grad=False)) + b
        return total
    return MultiAdd().apply(xs)[0]
