"""Operations that treat each element alone."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, peek
from kusari.functions.noise.dropping import Dropout
from kusari.graph.builder import Builder
from kusari.graph.lengths import broadcast, same
from kusari.graph.operations.exact import also_exact, exactly, power, quotient
from kusari.graph.schema import define
from kusari.graph.structure import Value


def _log1p(g: Builder, x: Value) -> Value:
    x = g.widened(x)
    rounded = g("add", x, 1)
    return _corrected(g, x, g("log", rounded), g("sub", rounded, 1))


def _expm1(g: Builder, x: Value) -> Value:
    x = g.widened(x)
    rounded = g("exp", x)
    return _corrected(g, x, g("sub", rounded, 1), g("log", g("maximum", rounded, 0.5)))


def _corrected(g: Builder, x: Value, y: Value, near_x: Value) -> Value:
    """Kahan's correction near 0: rounding has made `y` the result for `near_x`, so scale it."""
    is_small, is_lost = g("less", g("absolute", x), 0.5), g("equal", near_x, 0)
    slope = g("div", g("where", is_lost, 1, y), g("where", is_lost, 1, near_x))
    return g("where", is_small, g("mul", x, slope), y)


def _erfc(g: Builder, x: Value) -> Value:
    """``exp(-x * x)`` times a polynomial in ``1 / (|x| + 3)``, since ``1 - erf(x)`` has no tail."""
    x = g.widened(x)
    degree, far = (22, 26) if x.dtype == np.float64 else (10, 11)

    def smooth(u: float) -> float:
        z = 6 / (u + 1) - 3
        return math.erfc(z) * math.exp(z * z) * (z + 3)

    domain = 6 / (far + 3) - 1, 1
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth), degree, domain)
    *lower, total = fitted.convert(kind=np.polynomial.Polynomial).coef.tolist()
    shifted = g("add", g("absolute", x), 3)
    u = g("sub", g("div", 6, shifted), 1)
    for coefficient in reversed(lower):
        total = g("add", g("mul", u, total), coefficient)
    tail = g("mul", g("div", total, shifted), g("exp", g("mul", g("mul", x, x), -1)))
    return g("where", g("less", x, 0), g("sub", 2, tail), tail)


def _ndtr(g: Builder, x: Value) -> Value:
    return g("mul", g("erfc", g("mul", g.widened(x), -math.sqrt(0.5))), 0.5)


def _gelu(g: Builder, x: Value, approximate: str) -> Value:
    if approximate == "none":
        gate = g("erf", g("div", x, math.sqrt(2)))
    else:
        cubic = g("add", x, g("mul", g("mul", g("mul", x, x), x), 0.044715))
        gate = g("tanh", g("mul", cubic, math.sqrt(2 / math.pi)))
    return g("mul", g("mul", x, g("add", gate, 1)), 0.5)


def _arctan2(g: Builder, y: Value, x: Value) -> Value:
    steep = g("less", g("absolute", x), g("absolute", y))
    divisor = g("where", steep, y, g("where", g("equal", x, 0), 1, x))
    angle = g("arctan", g("div", g("where", steep, x, y), divisor))
    half_turn = g("where", g("less", y, 0), g.constant(-math.pi, x.dtype), math.pi)
    flat = g("where", g("less", x, 0), g("add", angle, half_turn), angle)
    return g("where", steep, g("sub", g("mul", half_turn, 0.5), angle), flat)


def _where(condition: Variable, a: Variable, b: Variable) -> Variable:
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    if a.dtype.kind != "f":
        return Variable(a.xp.where(*map(peek, (condition, a, b))), requires_grad=False)
    return F.where(*(F.broadcast_to(x, shape) for x in (condition, a, b)))


def _noisy(x: Variable) -> Any:
    return x + x.xp.asarray(x.xp.random.standard_normal(x.shape), x.dtype)


def _unary(name: str, attributes: str = "", parts: Any = None, compute: Any = None) -> None:
    define(name, "x", attributes, same, compute or getattr(F, name), parts, elementwise=True)


def _broadcasting(name: str, compute: Any, inputs: str = "a b", **options: Any) -> None:
    define(name, inputs, "", broadcast, compute, operands="promoted", elementwise=True, **options)


def _comparison(name: str, relation: str, parts: Any = None) -> None:
    _broadcasting(name, lambda a, b: F.compare(a, relation, b), parts=parts, dtypes=("bool",))


for _name in (
    *("identity", "exp", "log", "sqrt", "erf", "floor", "ceil", "sign"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arctanh"),
    *("relu", "sigmoid", "tanh", "softplus", "hard_sigmoid"),
):
    _unary(_name)
_unary("detach", parts=lambda g, x: x, compute=Variable.detach)
_unary("absolute", compute=also_exact(F.absolute, "absolute"))
_unary("round", compute=exactly("rint"))  # halves go to the even neighbour
_unary("logical_not", parts=lambda g, x: g("equal", x, False), compute=exactly("logical_not"))
_unary("elu", "alpha")
_unary("leaky_relu", "slope")
_unary("cast", "dtype", compute=lambda x, dtype: F.cast(x, dtype))
_unary("clip", "low high", compute=lambda x, low, high: F.clip(x, low, high))  # None: no bound
_unary("gelu", "approximate", _gelu)
_unary("silu", parts=lambda g, x: g("mul", x, g("sigmoid", x)))
_unary("square", parts=lambda g, x: g("mul", x, x))
_unary("rsqrt", parts=lambda g, x: g("div", 1, g("sqrt", x)))
_unary("log2", parts=lambda g, x: g("mul", g("log", x), 1 / math.log(2)))
_unary("log10", parts=lambda g, x: g("mul", g("log", x), 1 / math.log(10)))
_unary("log1p", parts=_log1p)
_unary("expm1", parts=_expm1)
_unary("erfc", parts=_erfc)
_unary("ndtr", parts=_ndtr)

_broadcasting("add", operator.add)
_broadcasting("sub", operator.sub)
_broadcasting("mul", operator.mul)
_broadcasting("div", also_exact(operator.truediv, quotient))  # integers round towards zero
_broadcasting("pow", also_exact(operator.pow, power))
_broadcasting("maximum", also_exact(F.maximum, "maximum"))
_broadcasting("minimum", also_exact(F.minimum, "minimum"))
_broadcasting("fmod", also_exact(F.fmod, "fmod"))
_broadcasting("arctan2", F.arctan2, parts=_arctan2)
_comparison("equal", "==")
_comparison("less", "<")
_comparison("not_equal", "!=", lambda g, a, b: g("equal", g("equal", a, b), False))
_comparison("less_equal", "<=", lambda g, a, b: g("not_equal", g("less", a, b), g("equal", a, b)))
_broadcasting("logical_and", exactly("logical_and"), parts=lambda g, a, b: g("where", a, b, False))
_broadcasting("logical_or", exactly("logical_or"), parts=lambda g, a, b: g("where", a, True, b))
_broadcasting("where", _where, "condition a b")

# The slopes have the shape of x's axes from 1 on.
define("prelu", "x slopes", "", same, F.prelu)

_NOISE: dict[str, Any] = {"effect": "noise", "pure": "identity"}
define("dropout", "x", "ratio", same, lambda x, ratio: Dropout(ratio).apply((x,)), **_NOISE)
define("noisy", "x", "", same, _noisy, **_NOISE)
