"""The optimizer steps that most training runs spend time in. All work in place."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated_as_is
from kusari.utils.array import Array


class _Gathering(threading.local):
    steps: list[Any] | None = None


gathering = _Gathering()


@contextmanager
def in_one_launch(wanted: bool = True) -> Iterator[None]:
    """Put off this module's kernels on GPUs until the block ends, and start them together.

    Nothing else may use their arrays inside the block. Without `wanted`, nothing is put off.
    """
    steps: list[Any] = []
    outer = gathering.steps
    try:
        gathering.steps = steps if wanted else None
        yield
    finally:
        gathering.steps = outer
        if steps:
            from kusari.kernels.gpu.updates import launch_together

            launch_together(steps)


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
