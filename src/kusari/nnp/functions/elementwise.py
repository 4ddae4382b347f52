"""Arithmetic, activations, comparisons and noise."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, as_variable, peek
from kusari.autograd.hook_table import recorded_whole
from kusari.autograd.op import graph_form
from kusari.functions.noise.dropping import Dropout
from kusari.graph.builder import Builder
from kusari.nnp.functions.table import Compute, Context, axis_of, check_ranks, function
from kusari.utils import force_array
from kusari.utils.array import Shape


@recorded_whole
def compared(how: str, a: Any, b: Any) -> Variable:
    """Return 1.0 where `a` is ``less`` than or ``equal`` to `b`, and 0.0 elsewhere."""
    test = operator.lt if how == "less" else operator.eq
    return as_variable(force_array(test(peek(a), peek(b)), np.float32))


@graph_form(compared)
def _compared_in_graph(g: Builder, how: str, a: Any, b: Any) -> Any:
    return g.cast(g(how, a, b), np.float32)


def passing_gradient(value: Variable, through: Variable) -> Variable:
    """Return `value`, with the gradient that `through` would have."""
    y: Variable = value + (through - as_variable(peek(through)))
    return y


def signs(x: Variable, at_zero: float) -> Variable:
    """Return the signs, as if they were `x` when it comes to the gradient."""
    return passing_gradient(F.sign(x) + compared("equal", x, 0.0) * at_zero, F.clip(x, -3e38, 3e38))


def _binary_step(x: Variable) -> Variable:
    inside = compared("less", F.absolute(x), 1.0)
    return passing_gradient(compared("less", 0.0, x), F.clip(x, -1.0, 1.0) * inside * 0.5)


_UNARY: dict[str, Compute] = {
    **{name: getattr(F, name.lower()) for name in ("ReLU", "ReLU6", "Sigmoid", "Tanh", "Erf")},
    **{name: getattr(F, name.lower()) for name in ("Exp", "Log", "Sin", "Cos", "Tan", "Sinh")},
    **{f"A{name}": getattr(F, f"arc{name.lower()}") for name in ("Sin", "Cos", "Tan", "Tanh")},
    "Cosh": F.cosh,
    "Abs": F.absolute,
    "Swish": F.silu,
    "HardSigmoid": F.hard_sigmoid,
    "GELU": lambda x: F.gelu(x, "tanh"),
    "Floor": lambda x: passing_gradient(F.floor(x), F.clip(x, -3e38, 3e38)),
    "Ceil": lambda x: passing_gradient(F.ceil(x), F.clip(x, -3e38, 3e38)),
    "BinarySigmoid": _binary_step,
    "BinaryTanh": lambda x: _binary_step(x) * 2 - 1,
}
_BINARY: dict[str, Compute] = {
    "Add2": operator.add,
    "Sub2": operator.sub,
    "Mul2": operator.mul,
    "Div2": operator.truediv,
    "Pow2": operator.pow,
    "Maximum2": F.maximum,
    "Minimum2": F.minimum,
    "Mod2": F.fmod,
    "Equal": lambda a, b: compared("equal", a, b),
    "Less": lambda a, b: compared("less", a, b),
    "Greater": lambda a, b: compared("less", b, a),
}
_WITH_SCALAR: dict[str, Compute] = {
    **{f"{name}Scalar": _BINARY[f"{name}2"] for name in ("Add", "Mul", "Pow")},
    **{f"{name}Scalar": _BINARY[name] for name in ("Equal", "Less", "Greater")},
    "RSubScalar": lambda x, val: val - x,
    "RDivScalar": lambda x, val: val / x,
    "RPowScalar": lambda x, val: val**x,
    "MaximumScalar": lambda x, val: F.clip(x, val, None),
    "MinimumScalar": lambda x, val: F.clip(x, None, val),
}


def _register(name: str) -> None:
    def binary(a: Variable, b: Variable, *, context: Context) -> Any:
        if a.shape != b.shape:
            check_ranks(a, b)
            context.allow(np.broadcast_shapes(a.shape, b.shape))
        return _BINARY[name](a, b)

    if name in _UNARY:
        function(name)(lambda x: _UNARY[name](x))
    elif name in _BINARY:
        function(name)(binary)
    else:
        function(name)(lambda x, *, val: _WITH_SCALAR[name](x, val))


for _name in _UNARY | _BINARY | _WITH_SCALAR:
    _register(_name)

function("Sign")(lambda x, *, alpha: signs(x, alpha))
function("LeakyReLU")(lambda x, *, alpha: F.leaky_relu(x, alpha))
function("ELU")(lambda x, *, alpha: F.elu(x, alpha))
function("SELU")(lambda x, *, scale, alpha: F.selu(x, alpha, scale))
function("SoftPlus")(lambda x, *, beta: F.softplus(x, beta or 1.0))  # older releases have no beta
function("Softmax")(lambda x, *, axis: F.softmax(x, axis_of(x, axis)))
function("LogSoftmax")(lambda x, *, axis: F.log_softmax(x, axis_of(x, axis)))
function("Dropout")(lambda x, *, p: Dropout(p).apply((x,)) if p else F.identity(x))


@function("PReLU")
def _prelu(x: Variable, slope: Variable, *, base_axis: int) -> Any:
    if slope.size == 1:
        return F.prelu(x, slope.reshape(()))
    axis = axis_of(x, base_axis)
    if slope.shape != (x.shape[axis],):
        raise ValueError(f"It needs one slope, or one for each of the {x.shape[axis]} channels.")
    if axis == 1:
        return F.prelu(x, slope)
    return F.relu(x) - F.relu(-x) * slope.reshape(-1, *(1,) * (x.ndim - axis - 1))


@function("Where")
def _where(condition: Variable, a: Variable, b: Variable) -> Any:
    if a.shape != b.shape or condition.shape != a.shape[: condition.ndim]:
        raise ValueError("The choices must have one shape, which starts with the condition's.")
    aligned = condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim))
    return F.where(F.cast(F.broadcast_to(aligned, a.shape), bool), a, b)


@function("Constant")
def _constant(*, val: float, shape: Shape, context: Context) -> Any:
    context.allow(shape)
    return np.full(shape, val, np.float32)


@function("Arange")
def _arange(*, start: float, stop: float, step: float, context: Context) -> Any:
    count = max(math.ceil(np.float32(stop - start) / np.float32(step or math.nan)), 0)
    context.allow((count,))
    return (start + step * np.arange(count)).astype(np.float32)


@function("Randn")
def _randn(*, mu: float, sigma: float, shape: Shape, context: Context) -> Any:
    context.allow(shape)
    zeros = context.device.xp.zeros(shape, np.float32)
    return F.gaussian(zeros, zeros) * sigma + mu
