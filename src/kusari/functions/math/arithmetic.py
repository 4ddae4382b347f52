"""The arithmetic behind Variable's operators."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.checks import check_floats
from kusari.functions.elementwise import Elementwise
from kusari.kernels import activation, elementwise
from kusari.kernels.elementary import elementary
from kusari.utils import force_array
from kusari.utils.array import Array
from kusari.utils.dtypes import widened
from kusari.utils.type_check import InvalidType, expect_broadcast_shapes

__all__ = ["absolute", "add"]

Grads = Sequence[Any]


def _term(value: float) -> str:
    return f"({value})" if value < 0 else str(value)


def _with_number(operation: Callable[..., Array], x: Array, value: float) -> Array:
    """Return ``operation(x, value)``, also for a number that float16 would round to 0 or inf."""
    if x.itemsize == 2 and not 2**-14 <= abs(value) <= 65504:
        operation = widened(operation)
    return operation(x, value)


@widened
def _divided(x: Array, divisor: float) -> Array:
    return (
        elementwise.divide(x, np.array(divisor, x.dtype)) if type(x) is np.ndarray else x / divisor
    )


class Broadcasting(Op):
    """An operation on two arrays of one dtype, which broadcast together."""

    kernel: Callable[..., Array]
    retains_inputs = False

    def check(self, a: Array, b: Array) -> None:
        if a.dtype is not b.dtype and a.dtype != b.dtype:
            hint = " Apply a mask with F.where(mask, x, 0)." * ("b" in a.dtype.kind + b.dtype.kind)
            raise InvalidType(
                f"The operands must have one dtype, not {a.dtype} and {b.dtype}.{hint}"
            )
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


def scaled(x: Any, factor: float) -> Any:
    """Like `times`, by a number."""
    return x * factor if isinstance(x, Variable) else elementwise.scale(x, factor)


def _negated(x: Any) -> Any:
    return -x if isinstance(x, Variable) else elementwise.scale(x, -1)


class Add(Broadcasting):
    graph_op = "add"
    label = "_ + _"
    kernel = staticmethod(elementwise.add)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        a, b = self.inputs
        if a.shape == b.shape:
            return gy, gy
        return self.unbroadcast(gy if 0 in needs else None, gy if 1 in needs else None)


class Sub(Broadcasting):
    graph_op = "sub"
    label = "_ - _"
    kernel = staticmethod(elementwise.subtract)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        ga, gb = self.unbroadcast(gy if 0 in needs else None, gy if 1 in needs else None)
        return ga, None if gb is None else _negated(gb)


class Mul(Broadcasting):
    graph_op = "mul"
    label = "_ * _"
    kernel = staticmethod(elementwise.multiply)
    retains_inputs = fresh_grads = True

    def vjp(self, needs: Sequence[int], gy: Any, a: Any, b: Any) -> Grads:
        product = operator.mul if isinstance(gy, Variable) else elementwise.multiply
        ga, gb = product(gy, b) if 0 in needs else None, product(gy, a) if 1 in needs else None
        return (ga, gb) if a.shape == b.shape else self.unbroadcast(ga, gb)


class Div(Broadcasting):
    graph_op = "div"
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


class IntegerFloorDiv(Broadcasting):
    label = "_ // _"
    kernel: Any = staticmethod(operator.floordiv)

    def to_graph(self, g: Any, a: Any, b: Any) -> Any:
        # A file's division of integers rounds towards zero.
        return g("floor", g("div", g.cast(a, "float64"), g.cast(b, "float64")))


class _LogOrZero(Elementwise):
    """``log(x)``, but 0 at 0, where the derivative of ``x ** p`` in a positive p is 0."""

    retains = "x"

    def kernel(self, x: Array) -> Array:
        return elementary("log", force_array(x + (x == 0)))

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (gy / (x + force_array(peek(x) == 0)),)


class PowVarVar(Div):
    graph_op = "pow"
    label = "_ ** _"
    kernel: Any = staticmethod(functools.partial(elementary, "power"))

    def vjp(self, needs: Sequence[int], gy: Any, a: Any, b: Any) -> Grads:
        ga = None
        if 0 in needs:
            # a ** 0 is flat, but where a ** -1 overflows, the formula gives 0 times infinity.
            flat = force_array((peek(b) == 0) & (abs(peek(a)) < np.finfo(a.dtype).tiny))
            ga = times(times(gy, b), PowVarVar().on(a, b - 1 + flat))
        return self.unbroadcast(
            ga, times(times(gy, PowVarVar().on(a, b)), _LogOrZero().on(a)) if 1 in needs else None
        )


class MultiAdd(Op):
    def check(self, *xs: Array) -> None:
        if len({x.dtype for x in xs}) > 1:
            raise InvalidType("The operands must have one dtype.")
        expect_broadcast_shapes(*(x.shape for x in xs))

    def forward(self, inputs: Arrays) -> Arrays:
        if inputs[0].dtype != np.float16:
            return (functools.reduce(elementwise.add, inputs),)
        total = functools.reduce(elementwise.add, (x.astype(np.float32) for x in inputs))
        return (total.astype(np.float16),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return [reduced_to(gy, x.shape) if i in needs else None for i, x in enumerate(self.inputs)]

    def to_graph(self, g: Any, *xs: Any) -> Any:
        return functools.reduce(functools.partial(g, "add"), xs)


class _WithConstant(Elementwise):
    """An operation between an array and the Python number `value`."""

    pattern: str

    def __init__(self, value: float) -> None:
        self.value = value

    @property
    def label(self) -> str:
        return self.pattern.format(_term(self.value))

    def to_graph(self, g: Any, x: Any) -> Any:
        operands = (x, self.value) if self.pattern.startswith("_") else (self.value, x)
        return g(self.graph_op, *operands)


class _AlsoForIntegers(_WithConstant):
    operation: Callable[..., Array]

    def check(self, x: Array) -> None:
        if x.dtype.kind != "f" and not float(self.value).is_integer():
            check_floats(x)

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        if x.dtype.kind != "f":
            return (self.operation(x, int(self.value)),)
        return (_with_number(self.operation, x, self.value),)


class AddConstant(_AlsoForIntegers):
    graph_op = "add"
    pattern = "_ + {}"
    operation = staticmethod(elementwise.shift)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (gy,)


class SubFromConstant(_AlsoForIntegers):
    graph_op = "sub"
    pattern = "{} - _"
    operation = staticmethod(elementwise.subtract_from)
    fresh_grads = True

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (_negated(gy),)


class MulConstant(_AlsoForIntegers):
    """Also ``x / divisor``, as in Chainer. `value` is then the rounded reciprocal."""

    pattern = "_ * {}"
    operation = staticmethod(elementwise.scale)
    divisor: float | None = None
    _is_quotient = False

    @classmethod
    def dividing_by(cls, divisor: float) -> MulConstant:
        node = cls(1 / divisor)
        node._is_quotient = True
        if abs(math.frexp(divisor)[0]) != 0.5:  # a power of two has an exact reciprocal
            node.divisor = divisor
        return node

    def forward(self, inputs: Arrays) -> Arrays:
        if self.divisor is None or inputs[0].dtype.kind != "f":
            return _AlsoForIntegers.forward(self, inputs)
        return (_divided(inputs[0], self.divisor),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        node = MulConstant(self.value)
        node.divisor = self.divisor
        return (node.on(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        if self._is_quotient and x.dtype.kind == "f":  # whatever the divisor, which may be a length
            return g("div", x, self.divisor or 1 / self.value)
        return g("mul", x, self.value)


class DivFromConstant(_WithConstant):
    graph_op = "div"
    pattern = "{} / _"
    retains = "x"

    def kernel(self, x: Array) -> Array:
        return _with_number(lambda x, value: value / x, x, self.value)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (gy * DivFromConstant(-self.value).on(x) / x,)


class PowVarConst(_WithConstant):
    graph_op = "pow"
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
    graph_op = "pow"
    pattern = "{} ** _"
    retains = "y"

    def kernel(self, x: Array) -> Array:
        if type(x) is np.ndarray and x.dtype == np.float32:
            return elementary("power", np.array(self.value, x.dtype), x)
        return self.value**x

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        return (scaled(times(gy, y), math.log(self.value or 1) if self.value >= 0 else math.nan),)


class Neg(Op):
    label = "__neg__"
    fresh_grads = True

    def forward(self, inputs: Arrays) -> Arrays:
        return (elementwise.scale(inputs[0], -1),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (_negated(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("mul", x, -1)


class Absolute(Elementwise):
    graph_op = "absolute"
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
    """Return the absolute value, whose derivative at 0 is taken as 0. ``abs(x)`` calls this.

    Args:
        self: Floats of any shape.

    Returns:
        The result for each element, in the same shape and dtype.
    """
    return Absolute().apply((self,))[0]


def add(*xs: Any) -> Variable:
    """Return the sum of any number of arrays that broadcast together.

    Args:
        *xs: Arrays of one dtype.

    Returns:
        The sums, in the broadcast shape.
    """
    if len(xs) == 2:
        a, b = xs
        total: Variable = (a if isinstance(a, Variable) else Variable(a, requires_grad=False)) + b
        return total
    return MultiAdd().apply(xs)[0]
