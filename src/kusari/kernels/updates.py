"""The optimizer steps that most training runs spend time in. All work in place."""

from __future__ import annotations

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated_as_is
from kusari.utils.array import Array


@accelerated_as_is
def add_scaled(total: Array, x: Array, factor: float) -> None:
    total += factor * x


@accelerated_as_is
def sgd_update(param: Array, grad: Array, lr: float) -> None:
    param -= lr * grad


@accelerated_as_is
def momentum_update(param: Array, grad: Array, v: Array, lr: float, momentum: float) -> None:
    v *= momentum
    v -= lr * grad
    param += v


@accelerated_as_is
def adam_update(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    beta1: float,
    beta2: float,
    eps: float,
    step: float,
    keep: float,
) -> None:
    m += (1 - beta1) * (grad - m)
    v += (1 - beta2) * (grad * grad - v)
    if keep != 1:
        param *= keep
    param -= step * m / (get_array_module(v).sqrt(v) + eps)
