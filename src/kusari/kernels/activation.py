"""Nonlinearities and their gradients. All of them pass NaN through."""

from __future__ import annotations

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated, accelerated_as_is
from kusari.kernels.selection import masked
from kusari.kernels.special import special
from kusari.utils.array import Array


@accelerated
def clip(x: Array, low: float, high: float) -> Array:
    xp = get_array_module(x)
    return xp.minimum(xp.maximum(x, low), high)


@accelerated
def clip_grad(y: Array, gy: Array, low: float, high: float) -> Array:
    """Pass `gy` where `y` lies strictly between the bounds."""
    return get_array_module(y).where((y > low) & (y < high), gy, 0)


@accelerated_as_is
def inclusive_clip_grad(x: Array, gy: Array, low: float, high: float) -> Array:
    """Pass `gy` where `x` lies between the bounds, or on one."""
    return masked((low <= x) & (x <= high), gy)


@accelerated
def hard_sigmoid(x: Array) -> Array:
    return clip(x * 0.2 + 0.5, 0.0, 1.0)


@accelerated
def relu(x: Array) -> Array:
    return get_array_module(x).maximum(x, 0)


@accelerated
def relu_grad(y: Array, gy: Array) -> Array:
    return get_array_module(y).where(y > 0, gy, 0)


@accelerated
def leaky_relu_grad(x: Array, gy: Array, slope: float) -> Array:
    """Scale `gy` by `slope` where `x` is not positive; with ``gy = x`` this is the function."""
    return get_array_module(x).where(x > 0, gy, gy * slope)


@accelerated
def prelu_grad(x: Array, gy: Array, slopes: Array) -> Array:
    """Scale `gy` by `slopes` where `x` is negative; with ``gy = x`` this is the function."""
    return get_array_module(x).where(x < 0, gy * slopes, gy)


@accelerated
def absolute_grad(x: Array, gy: Array) -> Array:
    return gy * get_array_module(x).sign(x)


@accelerated
def elu(x: Array, alpha: float) -> Array:
    xp = get_array_module(x)
    return xp.where(x > 0, x, alpha * xp.expm1(xp.minimum(x, 0)))


@accelerated
def elu_grad(x: Array, gy: Array, alpha: float) -> Array:
    xp = get_array_module(x)
    return xp.where(x > 0, gy, gy * alpha * xp.exp(xp.minimum(x, 0)))


@accelerated
def sigmoid(x: Array) -> Array:
    xp = get_array_module(x)
    small = xp.exp(-abs(x))  # cannot overflow, and keeps the digits of tiny results
    return xp.where(x < 0, small, 1) / (1 + small)


@accelerated
def sigmoid_grad(y: Array, gy: Array) -> Array:
    return gy * y * (1 - y)


@accelerated
def tanh(x: Array) -> Array:
    return get_array_module(x).tanh(x)


@accelerated
def tanh_grad(y: Array, gy: Array) -> Array:
    return gy * (1 - y * y)


@accelerated
def softplus(x: Array, beta: float) -> Array:
    xp = get_array_module(x)
    scaled = x * beta
    return (xp.maximum(scaled, 0) + xp.log1p(xp.exp(-abs(scaled)))) / beta


@accelerated
def erf(x: Array) -> Array:
    return special("erf", x)
