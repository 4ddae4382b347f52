"""Optimizer updates in one pass, and activations that keep a channels-last layout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari.backend import is_array
from kusari.kernels.gpu.launch import dense, empty, fused, memory_order, over_elements
from kusari.utils.array import Array

KEEP_LAYOUT = (
    "add", "add_into", "subtract", "multiply", "divide", "scale", "shift", "relu", "clip",
    "clip_grad", "leaky_relu_grad", "elu", "elu_grad", "sigmoid", "sigmoid_grad", "tanh",
    "tanh_grad", "silu", "silu_grad",
)  # fmt: skip


def in_memory_order(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Run an elementwise kernel on transposed views, since CuPy's results are all C-contiguous."""

    def run(x: Array, *others: Any) -> Any:
        if x.flags.c_contiguous or any(is_array(y) and y.shape != x.shape for y in others):
            return NotImplemented
        order, inverse = memory_order(x)
        result = plain(*(y.transpose(order) if is_array(y) else y for y in (x, *others)))
        return None if result is None else result.transpose(inverse)

    return run


@fused
def relu_grad(y: Array, gy: Array) -> Any:
    if y.shape != gy.shape:
        return NotImplemented
    order, inverse = memory_order(y)
    y, gy = dense(y.transpose(order)), dense(gy.transpose(order))
    over_elements("elementwise", "relu_grad", y.size, y, gy, gx := empty(*y.shape))
    return gx.transpose(inverse)


def _in_place(name: str, arrays: tuple[Array, ...], *numbers: float) -> Any:
    shape, dtype = arrays[0].shape, arrays[0].dtype
    if not all(x.flags.c_contiguous and x.shape == shape and x.dtype == dtype for x in arrays):
        return NotImplemented
    if any(map(is_array, numbers)):  # a rate that lives on the GPU
        return NotImplemented
    over_elements("elementwise", name, arrays[0].size, *arrays, *map(float, numbers))
    return None


@fused
def add_scaled(total: Array, x: Array, factor: float) -> Any:
    return _in_place("add_scaled", (total, x), factor)


@fused
def sgd_update(param: Array, grad: Array, lr: float) -> Any:
    return _in_place("add_scaled", (param, grad), -lr)


@fused
def momentum_update(param: Array, grad: Array, v: Array, *rates: float) -> Any:
    return _in_place("momentum_update", (param, grad, v), *rates)


@fused
def adam_update(param: Array, grad: Array, m: Array, v: Array, *rates: float) -> Any:
    return _in_place("adam_update", (param, grad, m, v), *rates)
