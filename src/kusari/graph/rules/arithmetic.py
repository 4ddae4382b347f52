"""Elementwise functions, reductions and products."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from kusari.graph.builder import RULES, Builder, Rule, rule
from kusari.graph.structure import Value


def _direct(op: str, **sources: str) -> Rule:
    """The rule for a node that is `op`, whose attributes it holds under the names `sources`."""
    return lambda g, f, *xs: g(op, *xs, **{key: getattr(f, at) for key, at in sources.items()})


def _bound(value: Any) -> float | None:
    return None if value is None else float(value)


def _erfc(g: Builder, x: Value) -> Value:
    return g("sub", 1, g("erf", x))


def _square(g: Builder, x: Value) -> Value:
    return g("mul", x, x)


RULES.update(
    {
        name: _direct(name.lower())
        for names in (
            "Absolute Exp Log Sqrt Erf Sin Cos Tan Arcsin Arccos Arctan Sinh Cosh Arctanh",
            "ReLU Sigmoid Tanh SiLU Add Sub Mul Div Maximum Minimum Fmod",
        )
        for name in names.split()
    },
    PowVarVar=_direct("pow"),
    HardSigmoid=_direct("hard_sigmoid"),
    ELU=_direct("elu", alpha="alpha"),
    LeakyReLU=_direct("leaky_relu", slope="slope"),
    GELU=lambda g, f, x: g("gelu", x, approximate="none"),
    TanhGELU=lambda g, f, x: g("gelu", x, approximate="tanh"),
    ClippedReLU=lambda g, f, x: g("clip", x, low=0.0, high=f.cap),
    Clip=lambda g, f, x: g("clip", x, low=_bound(f.x_min), high=_bound(f.x_max)),
    PReLUFunction=lambda g, f, x, W: g.final("prelu", x, W),
    Neg=lambda g, f, x: g("mul", x, -1),
    AddConstant=lambda g, f, x: g("add", x, f.value),
    MulConstant=lambda g, f, x: g("mul", x, f.value),
    PowVarConst=lambda g, f, x: g("pow", x, f.value),
    SubFromConstant=lambda g, f, x: g("sub", f.value, x),
    DivFromConstant=lambda g, f, x: g("div", f.value, x),
    PowConstVar=lambda g, f, x: g("pow", f.value, x),
    MultiAdd=lambda g, f, *xs: functools.reduce(lambda a, b: g("add", a, b), xs),
    Square=lambda g, f, x: _square(g, x),
    Rsqrt=lambda g, f, x: g("div", 1, g("sqrt", x)),
    Log2=lambda g, f, x: g("mul", g("log", x), 1 / math.log(2)),
    Log10=lambda g, f, x: g("mul", g("log", x), 1 / math.log(10)),
    Log1p=lambda g, f, x: g("log", g("add", x, 1)),
    Expm1=lambda g, f, x: g("sub", g("exp", x), 1),
    Erfc=lambda g, f, x: _erfc(g, x),
    Ndtr=lambda g, f, x: g("mul", _erfc(g, g("mul", x, -math.sqrt(0.5))), 0.5),
    Where=lambda g, f, a, b: g("where", g.value(f.condition), a, b),
    Masked=lambda g, f, x: g("where", g.value(f.mask if hasattr(f, "mask") else f.keep), x, 0),
    SquaredError=lambda g, f, a, b: _square(g, g("sub", a, b)),
    AbsoluteError=lambda g, f, a, b: g("absolute", g("sub", a, b)),
    Softmax=lambda g, f, x: g("softmax", x, axis=f.axis % x.ndim),
    LogSoftmax=lambda g, f, x: g("log_softmax", x, axis=f.axis % x.ndim),
    _both=lambda g, a, b: g("less", 0, g("mul", g.cast(a, "float32"), g.cast(b, "float32"))),
    _floor=lambda g, x: g("floor", x),
)


@rule("MeanSquaredError", "MeanAbsoluteError")
def _mean_error(g: Builder, f: Any, a: Value, b: Value) -> Value:
    each = RULES["SquaredError" if "Squared" in f.label else "AbsoluteError"](g, f, a, b)
    return g.reduce("mean" if math.prod(a.shape) else "sum", each, range(each.ndim), False)


@rule("Softplus")
def _softplus(g: Builder, f: Any, x: Value) -> Value:
    if f.beta == 1:
        return g("softplus", x)
    return g("mul", g("softplus", g("mul", x, f.beta)), 1 / f.beta)


@rule("_constant")
def _rounding(g: Builder, name: str, x: Value) -> Value:
    if name == "trunc":
        return g("mul", g("sign", x), g("floor", g("absolute", x)))
    return g(name, x)


@rule("Arctan2")
def _arctan2(g: Builder, f: Any, y: Value, x: Value) -> Value:
    steep = g("less", g("absolute", x), g("absolute", y))
    divisor = g("where", steep, y, g("where", g("equal", x, 0), 1, x))
    angle = g("arctan", g("div", g("where", steep, x, y), divisor))
    half_turn = g("where", g("less", y, 0), g.constant(-math.pi, x.dtype), math.pi)
    flat = g("where", g("less", x, 0), g("add", angle, half_turn), angle)
    return g("where", steep, g("sub", g("mul", half_turn, 0.5), angle), flat)


def _reduction(op: str) -> Rule:
    return lambda g, f, x: g.reduce(op, x, f.axes(x.shape), f.keepdims)


RULES.update({name: _reduction(name.lower()) for name in ("Sum", "Mean", "Max", "Min", "Prod")})


@rule("LogSumExp")
def _logsumexp(g: Builder, f: Any, x: Value) -> Value:
    axes = f.axes(x.shape)
    peak = g.reduce("max", x, axes)
    peak = g("where", g("less", g("absolute", peak), math.inf), peak, 0)
    total = g.reduce("sum", g("exp", g("sub", x, peak)), axes)
    return g.reshape(g("add", g("log", total), peak), g.shapes[0])


@rule("SumTo")
def _sum_to(g: Builder, f: Any, x: Value) -> Value:
    padded = (1,) * (x.ndim - len(g.shapes[0])) + g.shapes[0]
    total = g.reduce("sum", x, [axis for axis, length in enumerate(padded) if length == 1])
    return g.reshape(total, g.shapes[0])


def _along_axis(op: str) -> Rule:
    def convert(g: Builder, f: Any, x: Value) -> Value:
        x = g.reshape(x, (math.prod(x.shape),)) if f.axis is None else x
        y = g.final(op, x, axis=(f.axis or 0) % x.ndim)
        y.dtype = x.dtype if op == "cumsum" else np.dtype(np.int32)
        return y

    return convert


RULES.update({name: _along_axis(name.lower()) for name in ("ArgMax", "ArgMin", "Cumsum")})


@rule("topk")
def _topk(g: Builder, x: Value, k: int, axis: int, largest: bool) -> list[Value]:
    ys = [Value("", g.shapes[0], dtype) for dtype in (x.dtype, np.dtype(np.int32))]
    g.append("topk", [x], ys, k=int(k), axis=axis % x.ndim, largest=bool(largest))
    return ys


@rule("MatMul")
def _matmul(g: Builder, f: Any, a: Value, b: Value) -> Value:
    def matrix(x: Value, transposed: bool, as_vector: tuple[int, int]) -> Value:
        x = g.cast(x, max(a.dtype, b.dtype))
        if x.ndim == 1:
            return g.reshape(x, as_vector)
        return g.moveaxis(x, -1, -2) if transposed else x

    y = g.matmul(matrix(a, f.transa, (1, a.shape[0])), matrix(b, f.transb, (b.shape[0], 1)))
    return y if min(a.ndim, b.ndim) > 1 else g.reshape(y, g.shapes[0])
