"""Arithmetic, logic, activations and random numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Variable, peek
from kusari.graph import Value
from kusari.graph.operations.exact import exactly
from kusari.onnx.reading.folding import size_of
from kusari.onnx.reading.registry import CONVERTERS, reads, runs
from kusari.onnx.reading.tensors import dtype_of, is_plain
from kusari.onnx.reading.translation import Translator

_SAME_NAME = """Exp Expm1 Log Log1p Sqrt Erf Floor Ceil Round Sign Sin Cos Tan Sinh Cosh Sigmoid
    Tanh Softplus Add Sub Mul Div Equal Less Where"""
_RENAMED = {
    **{name: name.lower() for name in _SAME_NAME.split()},
    **{f"A{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tanh")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Not")},
    "Abs": "absolute",
    "LessOrEqual": "less_equal",
    "Xor": "not_equal",
}


def _direct(op: str) -> Any:
    return lambda g, *xs: g(op, *xs)


def _chained(op: str) -> Any:
    return lambda g, *xs: functools.reduce(functools.partial(g, op), xs)


def scaled(g: Translator, x: Value, factor: float) -> Any:
    if factor == 1:
        return x
    return g.cast(g("mul", x if x.dtype.kind == "f" else g.cast(x, float), factor), x.dtype)


def _hard_sigmoid(g: Translator, x: Value, alpha: float, beta: float) -> Any:
    return g("clip", g("add", g("mul", x, alpha), beta), low=0.0, high=1.0)


def _uniform(g: Translator, zeros: Value, low: float, high: float, seed: Any = None) -> Any:
    below_one = g("clip", g("ndtr", g("noisy", g.widened(zeros))), low=None, high=1 - 2**-24)
    return g.cast(g("add", g("mul", below_one, high - low), low), zeros.dtype)


def _normal(g: Translator, zeros: Value, mean: float, scale: float, seed: Any = None) -> Any:
    return g("add", scaled(g, g("noisy", zeros), scale), mean)


def filled(g: Translator, shape: Sequence[Any], number: Any, dtype: Any) -> Any:
    return g("broadcast", g.constant(number, dtype), shape=tuple(shape))


def _random(draw: Any) -> Any:
    def convert(
        g: Translator, x: Any = None, /, shape: Any = (), dtype: int = 0, **attrs: Any
    ) -> Any:
        zeros = filled(g, x.shape if x else shape, 0, dtype_of(dtype) if dtype else x.dtype)
        return draw(g, zeros, **attrs)

    return convert


CONVERTERS.update(
    {name: _direct(op) for name, op in _RENAMED.items()},
    Identity=lambda g, x: x,
    Sum=_chained("add"),
    Max=_chained("maximum"),
    Min=_chained("minimum"),
    Mean=lambda g, *xs: g("div", _chained("add")(g, *xs), len(xs)),
    Neg=lambda g, x: g("mul", x, -1),
    Reciprocal=lambda g, x: g("div", 1, x),
    Greater=lambda g, a, b: g("less", b, a),
    GreaterOrEqual=lambda g, a, b: g("less_equal", b, a),
    IsNaN=lambda g, x: g("not_equal", x, x),
    Relu=lambda g, x: g("relu", x) if x.dtype.kind == "f" else g("maximum", x, 0),
    LeakyRelu=lambda g, x, alpha: g("leaky_relu", x, slope=alpha),
    Elu=lambda g, x, alpha: g("elu", x, alpha=alpha),
    Selu=lambda g, x, alpha, gamma: g("mul", g("elu", x, alpha=alpha), gamma),
    Gelu=lambda g, x, approximate: g("gelu", x, approximate=approximate),
    HardSigmoid=_hard_sigmoid,
    HardSwish=lambda g, x: g("mul", x, _hard_sigmoid(g, x, 1 / 6, 0.5)),
    Softsign=lambda g, x: g("div", x, g("add", g("absolute", x), 1)),
    ThresholdedRelu=lambda g, x, alpha: g("where", g("less", alpha, x), x, 0),
    RandomNormal=_random(_normal),
    RandomNormalLike=_random(_normal),
    RandomUniform=_random(_uniform),
    RandomUniformLike=_random(_uniform),
)


@reads("Multinomial")
def _multinomial(g: Translator, x: Value, dtype: int, sample_size: int, seed: Any = None) -> Any:
    batch, classes = x.shape
    noise = _uniform(g, filled(g, (batch, sample_size, classes), 0, np.float32), 2**-30, 1)
    gumbel = g("log", g("mul", g("log", noise), -1))
    scores = g("sub", g.reshape(x, (batch, 1, classes)), gumbel)
    return g.cast(g("argmax", scores, axis=2), dtype_of(dtype))


def _cast(g: Translator, x: Value, dtype: Any) -> Any:
    return g.cast(x, dtype) if is_plain(x.dtype) else g.constant(x.array, dtype)


# The attributes saturate and round_mode concern 8-bit floats alone.
CONVERTERS.update(
    Cast=lambda g, x, to, **_: _cast(g, x, dtype_of(to)),
    CastLike=lambda g, x, like, **_: _cast(g, x, like.dtype),
)


@reads("Pow")
def _pow(g: Translator, x: Value, power: Value) -> Any:
    if x.dtype.kind != "f" and power.dtype.kind != "f":
        return g("pow", x, g.cast(power, x.dtype))
    if x.dtype.kind != "f":
        return g.cast(g("pow", g.cast(x, float), power), x.dtype)
    is_number = power.kind == "constant" and size_of(power) == 1 and power.ndim <= x.ndim
    if is_number and (n := g.number(power)) in (1, 2, 3):
        return x if n == 1 else g("square", x) if n == 2 else g("mul", g("square", x), x)
    return g("pow", x, g.cast(power, x.dtype))


@reads("Mod")
def _mod(g: Translator, a: Value, b: Value, fmod: int) -> Any:
    rest = g("fmod", a, b)
    if fmod or a.dtype.kind == "u":
        return rest
    is_opposite = g("not_equal", g("less", rest, 0), g("less", b, 0))
    is_off = g("logical_and", is_opposite, g("not_equal", rest, 0))
    return g("where", is_off, g("add", rest, b), rest)


@reads("Clip")
def _clip(g: Translator, x: Value, min: Any = None, max: Any = None) -> Any:
    are_numbers = all(not isinstance(n, Value) or n.kind == "constant" for n in (min, max))
    if are_numbers and x.dtype.kind == "f":
        largest = float(np.finfo(x.dtype).max)
        low, high = g.number(min, -math.inf), g.number(max, math.inf)
        if low < high:
            low, high = None if low <= -largest else low, None if high >= largest else high
            return x if low is high is None else g("clip", x, low=low, high=high)
    x = x if min is None else g("maximum", x, min)
    return x if max is None else g("minimum", x, max)


@reads("IsInf")
def _is_inf(g: Translator, x: Value, detect_negative: int, detect_positive: int) -> Any:
    if detect_negative and detect_positive:
        return g("equal", g("absolute", x), math.inf)
    return g(
        "equal", x, math.inf if detect_positive else -math.inf if detect_negative else math.nan
    )


@reads("PRelu")
def _prelu(g: Translator, x: Value, slope: Value) -> Any:
    aligned = (1,) * (x.ndim - slope.ndim) + slope.shape
    if x.dtype.kind == "f" and x.ndim > 1 and aligned == (1, x.shape[1], *(1,) * (x.ndim - 2)):
        return g("prelu", x, g.reshape(slope, aligned[1:2]))
    return g("where", g("less", x, 0), g("mul", x, slope), x)


@reads("Asinh")
def _asinh(g: Translator, x: Value) -> Any:
    # In float64 the square cannot overflow, and `where` has a slope at 0, which `absolute` lacks.
    sign = g("where", g("less", x, 0), g.constant(-1, float), 1)
    size = g("mul", x, sign)
    square = g("square", size)
    more = g("div", square, g("add", g("sqrt", g("add", square, 1)), 1))
    y = g("where", g("less", size, 1e150), g("add", size, more), g("mul", size, 2))
    return g.cast(g("mul", g("log1p", y), sign), x.dtype)


@reads("Acosh")
def _acosh(g: Translator, x: Value) -> Any:
    above = g("sub", g.cast(x, float), 1)
    root = g("mul", g("sqrt", above), g("sqrt", g("add", above, 2)))
    return g.cast(g("log1p", g("add", above, root)), x.dtype)


@reads("Dropout")
def _dropout(
    g: Translator, x: Value, ratio: Any = 0.5, training_mode: Any = None, seed: Any = None
) -> Any:
    ratio = g.number(ratio, 0.5) if g.number(training_mode) else 0
    if not ratio:
        return x, filled(g, x.shape, True, bool if g.version >= 10 else x.dtype)
    if not any(g.wanted[1:]):
        return g("dropout", x, ratio=ratio)
    factors = g("dropout", filled(g, x.shape, 1, x.dtype), ratio=ratio)
    return g("mul", x, factors), g("less", 0, factors)


for _name in "and", "or", "xor", "not":
    runs(f"Bitwise{_name.title()}")(exactly("invert" if _name == "not" else f"bitwise_{_name}"))


@runs("BitShift")
def _bit_shift(x: Variable, count: Variable, direction: str) -> Any:
    xp, bits, steps = x.xp, 8 * x.dtype.itemsize, peek(count)
    is_within = (steps >= 0) & (steps < bits)
    shift = xp.left_shift if direction == "LEFT" else xp.right_shift
    beyond = shift(shift(peek(x), bits - 1), 1)
    return xp.where(is_within, shift(peek(x), xp.where(is_within, steps, 0)), beyond)


@runs("BitCast")
def _bit_cast(x: Variable, to: int) -> Any:
    return peek(x).copy().view(dtype_of(to))
