"""Activations of the form ``x * gate(x)``, and their gradients."""

from __future__ import annotations

import math

from kusari.backend import get_array_module
from kusari.kernels.activation import sigmoid
from kusari.kernels.dispatch import accelerated
from kusari.kernels.special import special
from kusari.utils.array import Array

NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
# The approximate GELU's gate (1 + tanh(u)) / 2 is sigmoid(LINEAR * x + CUBIC * x ** 3).
LINEAR = math.sqrt(8 / math.pi)
CUBIC = LINEAR * 0.044715
# Beyond these the gates are exactly 0 or 1, and bounding x there avoids inf * 0.
GELU_REACH, SILU_REACH = 40.0, 800.0


def _gated(x: Array, reach: float, gate: Array) -> Array:
    return get_array_module(x).maximum(x, -reach) * gate


@accelerated
def gelu(x: Array) -> Array:
    return _gated(x, GELU_REACH, special("ndtr", x))


@accelerated
def gelu_grad(x: Array, gy: Array) -> Array:
    x = x.clip(-GELU_REACH, GELU_REACH)
    return gy * (special("ndtr", x) + NORMAL_PEAK * x * get_array_module(x).exp(-0.5 * x * x))


@accelerated
def gelu_tanh(x: Array) -> Array:
    near = x.clip(-GELU_REACH, GELU_REACH)
    return _gated(x, GELU_REACH, sigmoid(near * (LINEAR + CUBIC * near * near)))


@accelerated
def gelu_tanh_grad(x: Array, gy: Array) -> Array:
    x = x.clip(-GELU_REACH, GELU_REACH)
    gate = sigmoid(x * (LINEAR + CUBIC * x * x))
    return gy * gate * (1 + x * (1 - gate) * (LINEAR + 3 * CUBIC * x * x))


@accelerated
def silu(x: Array) -> Array:
    return _gated(x, SILU_REACH, sigmoid(x))


@accelerated
def silu_grad(x: Array, gy: Array) -> Array:
    x = x.clip(-SILU_REACH, SILU_REACH)
    gate = sigmoid(x)
    return gy * gate * (1 + x * (1 - gate))
