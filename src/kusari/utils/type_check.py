"""Checks of shapes and dtypes whose failures quote the condition that was broken.

>>> x_type, = get_types([np.zeros(3)], "in_types", False)
>>> try:
...     expect(x_type.ndim == 2)
... except InvalidType as error:
...     print(error)
Expect: in_types[0].ndim == 2
Actual: 1 != 2
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari.utils.array import Array
from kusari.utils.location import running_layer

__all__ = [
    "Expr",
    "InvalidType",
    "TypeInfo",
    "TypeInfoTuple",
    "Variable",
    "eval",
    "expect",
    "expect_broadcast_shapes",
    "get_types",
    "make_variable",
    "prod",
    "same_types",
]

_COMPARISON, _ATOM = 0, 9  # the loosest and the tightest binding, for placing parentheses


class InvalidType(Exception):
    """The shapes or dtypes of an operation's inputs do not fit.

    Give a whole message, or what was expected and what was found.
    The message ends with the path of the layer that was running.
    """

    def __init__(self, expect: str, actual: str | None = None, msg: str | None = None) -> None:
        self.expect, self.actual = expect, actual
        if msg is None:
            msg = expect if actual is None else f"Expect: {expect}\nActual: {actual}"
        super().__init__(msg)
        self.layer = running_layer()

    def __str__(self) -> str:
        return f"{self.args[0]}\nLayer: {self.layer}" if self.layer else str(self.args[0])


class Expr:
    """A value together with the source text that gave it. Both are worked out on demand."""

    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # so that NumPy scalars defer to the reflected operators

    def __init__(self, priority: int) -> None:
        self.priority = priority

    def eval(self) -> Any:
        """Return the value."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Expr:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Derived(_ATOM, f"{{}}.{name}", lambda value: getattr(value, name), self)

    def __getitem__(self, key: Any) -> Expr:
        return _Derived(_ATOM, "{}[{}]", operator.getitem, self, key, enclosed=True)

    def __call__(self, *args: Any) -> Expr:
        template = "{}(" + ", ".join(["{}"] * len(args)) + ")"
        return _Derived(_ATOM, template, operator.call, self, *args, enclosed=True)

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self.eval())))

    def __bool__(self) -> bool:
        raise RuntimeError(f"'{self}' is an expression, not a truth value. Pass it to eval first.")

    def __neg__(self) -> Expr:
        return _Derived(7, "-{}", operator.neg, self)

    if TYPE_CHECKING:

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...


class Variable(Expr):
    """A value with a name."""

    def __init__(self, value: Any, name: str) -> None:
        super().__init__(_ATOM)
        self._value, self.name = value, name

    def eval(self) -> Any:
        return self._value

    def __str__(self) -> str:
        return self.name


class _Derived(Expr):
    def __init__(
        self,
        priority: int,
        template: str,
        compute: Callable[..., Any],
        *operands: Any,
        enclosed: bool = False,
    ) -> None:
        super().__init__(priority)
        self._template, self._compute = template, compute
        self._operands, self._enclosed = operands, enclosed

    def eval(self) -> Any:
        return self._compute(*map(eval, self._operands))

    def __str__(self) -> str:
        first, *rest = self._operands
        bound = _COMPARISON if self._enclosed else self.priority + 1
        return self._template.format(_text(first, self.priority), *(_text(x, bound) for x in rest))


class _Comparison(_Derived):
    _opposite: str

    def expect(self) -> None:
        left, right = map(eval, self._operands)
        if not self._compute(left, right):
            raise InvalidType(str(self), f"{left} {self._opposite} {right}")


def _text(operand: Any, priority: int = _COMPARISON) -> str:
    if isinstance(operand, slice):
        parts = [operand.start, operand.stop, operand.step][: 2 if operand.step is None else 3]
        return ":".join("" if part is None else _text(part) for part in parts)
    if isinstance(operand, tuple):
        return f"({', '.join(map(_text, operand))}{',' * (len(operand) == 1)})"
    if isinstance(operand, Expr) and operand.priority < priority:
        return f"({operand})"
    return repr(operand) if isinstance(operand, str) else str(operand)


def _add_arithmetic(name: str, symbol: str, priority: int) -> None:
    form = priority, f"{{}} {symbol} {{}}", getattr(operator, f"__{name}__")
    setattr(Expr, f"__{name}__", lambda self, other: _Derived(*form, self, other))
    setattr(Expr, f"__r{name}__", lambda self, other: _Derived(*form, other, self))


def _add_comparison(name: str, symbol: str, opposite: str) -> None:
    def compare(self: Expr, other: Any) -> Expr:
        test = _Comparison(_COMPARISON, f"{{}} {symbol} {{}}", getattr(operator, name), self, other)
        test._opposite = opposite
        return test

    setattr(Expr, f"__{name}__", compare)


for _arithmetic in (
    ("or", "|", 1), ("xor", "^", 2), ("and", "&", 3), ("lshift", "<<", 4), ("rshift", ">>", 4),
    ("add", "+", 5), ("sub", "-", 5), ("mul", "*", 6), ("truediv", "/", 6),
    ("floordiv", "//", 6), ("mod", "%", 6), ("pow", "**", 8),
):  # fmt: skip
    _add_arithmetic(*_arithmetic)
for _comparison in (
    ("eq", "==", "!="), ("ne", "!=", "=="), ("lt", "<", ">="),
    ("le", "<=", ">"), ("gt", ">", "<="), ("ge", ">=", "<"),
):  # fmt: skip
    _add_comparison(*_comparison)


class TypeInfo:
    """The shape and dtype of an array."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype, self.ndim = shape, dtype, len(shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class TypeInfoTuple(tuple[Any, ...]):
    """What `check_type_forward` receives: one expression for each input."""

    name = "in_types"

    def size(self) -> Expr:
        """Return the number of inputs."""
        return Variable(len(self), f"{self.name}.size")


def _info(x: Array) -> TypeInfo:
    return TypeInfo((), None) if x is None else TypeInfo(x.shape, x.dtype)


def get_types(data: Sequence[Array], name: str, accept_none: bool) -> TypeInfoTuple:
    """Describe arrays as expressions called ``name[0]``, ``name[1]`` and so on."""
    if not accept_none and any(x is None for x in data):
        raise TypeError(f"{name} must hold arrays, but holds None.")
    types = TypeInfoTuple(Variable(_info(x), f"{name}[{i}]") for i, x in enumerate(data))
    types.name = name
    return types


class _PlainTypes(tuple[TypeInfo, ...]):
    def size(self) -> int:
        return len(self)


def run(check: Callable[[Any], None], arrays: Sequence[Array]) -> None:
    """Call a ``check_type_forward`` on the types of `arrays`.

    It gets plain values, so any Python works in it. Only if it fails is it repeated on
    expressions, whose text makes the message.
    """
    try:
        check(_PlainTypes(_info(x) for x in arrays))
    except InvalidType as plain:
        try:
            check(get_types(arrays, "in_types", True))
        except InvalidType as worded:
            raise worded from None
        except Exception:  # it does something, such as `len`, that expressions cannot
            raise plain from None
        raise


def eval(exp: Any) -> Any:
    """Return the value of an expression, also inside tuples, lists and slices."""
    if isinstance(exp, Expr):
        return exp.eval()
    if type(exp) in (tuple, list):
        return type(exp)(map(eval, exp))
    if isinstance(exp, slice):
        return slice(eval(exp.start), eval(exp.stop), eval(exp.step))
    return exp


def expect(*bool_exprs: Any) -> None:
    """Raise `InvalidType` for the first condition that does not hold."""
    for position, condition in enumerate(bool_exprs):
        if isinstance(condition, _Comparison):
            condition.expect()
        elif not eval(condition):
            named = str(condition) if isinstance(condition, Expr) else f"condition {position}"
            raise InvalidType(named, "False")


def make_variable(value: Any, name: str) -> Expr:
    """Give `value` a name to appear under in messages."""
    return Variable(value, name)


def prod(xs: Any) -> Any:
    """Return the product of a sequence; of an expression, as an expression."""
    return Variable(math.prod, "prod")(xs) if isinstance(xs, Expr) else math.prod(xs)


def expect_broadcast_shapes(*shape_types: Any) -> None:
    """Raise `InvalidType` unless the shapes broadcast together."""
    shapes = [eval(shape) for shape in shape_types]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(map(str, shapes))
        raise InvalidType(
            f"cannot broadcast inputs of the shapes {listed}. Counted from the last axis, "
            "lengths must be equal or 1: reshape an input, or add an axis to it."
        ) from None


def same_types(*arrays: Array) -> bool:
    """Tell whether the arrays are all NumPy's or all a device's."""
    return len({isinstance(x, np.ndarray | np.generic) for x in arrays}) <= 1


def _argname(in_types: TypeInfoTuple, names: Sequence[str]) -> None:
    """Check the number of inputs, and name them in later messages."""
    if len(in_types) != len(names):
        raise InvalidType(f"{len(names)} argument(s)", f"{len(in_types)} argument(s)")
    for in_type, name in zip(in_types, names, strict=True):
        in_type.name = name
