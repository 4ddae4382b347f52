"""Elementwise kernels that keep their operands' order in memory, such as channels-last."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari.backend import is_array
from kusari.kernels import activation, elementwise, gating  # noqa: F401
from kusari.kernels.dispatch import plain_versions
from kusari.kernels.gpu.launch import (
    FLOAT32,
    VERSIONS,
    Version,
    dense,
    empty,
    memory_order,
    over_elements,
)
from kusari.utils.array import Array

# The kernels of the source, and how many arrays each takes before its numbers.
_IN_THE_SOURCE = {
    "add": 2, "add_into": 2, "scale": 1, "relu": 1, "relu_grad": 2, "leaky_relu_grad": 2,
}  # fmt: skip
_ARITHMETIC = "add", "add_into", "subtract", "multiply", "divide", "scale", "shift"
_ACTIVATIONS = (
    "relu", "relu_grad", "clip", "clip_grad", "leaky_relu_grad", "elu", "elu_grad", "sigmoid",
    "sigmoid_grad", "tanh", "tanh_grad", "silu", "silu_grad",
)  # fmt: skip


def _in_one_pass(name: str, plain: Callable[..., Any]) -> Callable[..., Any]:
    """Run the source's kernel on float32, where it moves 16 bytes at a time."""

    count = _IN_THE_SOURCE[name]

    def run(*args: Any) -> Any:
        x, numbers = args[0], args[count:]
        for y in args[:count]:
            if type(y) is not type(x) or y.dtype != FLOAT32 or y.shape != x.shape:
                return plain(*args)
        if numbers and type(numbers[0]) not in (int, float):
            return plain(*args)
        if not x.size or (name == "add_into" and not x.flags.c_contiguous):
            return plain(*args)
        operands = *map(dense, args[:count]), *map(float, numbers)
        if name == "add_into":
            return over_elements("elementwise", "add", x.size, *operands, x, each=4)
        over_elements("elementwise", name, x.size, *operands, y := empty(*x.shape), each=4)
        return y

    return run


def _in_memory_order(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Run `kernel` on transposed views, since CuPy's results are all C-contiguous."""

    def run(x: Array, *others: Any) -> Any:
        if x.flags.c_contiguous or any(is_array(y) and y.shape != x.shape for y in others):
            return kernel(x, *others)
        order, inverse = memory_order(x.strides)
        result = kernel(*[y.transpose(order) if is_array(y) else y for y in (x, *others)])
        return None if result is None else result.transpose(inverse)

    return run


for _name in *_ARITHMETIC, *_ACTIVATIONS:
    _kernel = plain_versions[_name]
    if _name in _IN_THE_SOURCE:
        _kernel = _in_one_pass(_name, _kernel)
    # The activations get float16 once it has been widened.
    _dtypes = "efd" if _name in _ARITHMETIC else "fd"
    VERSIONS[_name] = Version("fused", _dtypes, _in_memory_order(_kernel))
