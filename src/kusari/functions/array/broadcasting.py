"""Repeating an array along axes, and summing it back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.shared_docs import ELEMENTWISE, REARRANGING
from kusari.kernels.reduction import scaled_sum
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType, expect_broadcast_shapes

__all__ = ["broadcast", "broadcast_to", "sum_to"]


def _check_broadcasts(small: Shape, large: Shape) -> None:
    pairs = zip(reversed(small), reversed(large), strict=False)
    if len(small) > len(large) or any(a not in (1, b) for a, b in pairs):
        raise InvalidType(
            f"Shape {small} does not broadcast to {large}. Counted from the last axis, each "
            "length must be equal or 1: add axes with reshape or expand_dims."
        )


class BroadcastTo(Op):
    def __init__(self, shape: Any) -> None:
        self._shape = tuple(map(int, shape)) if np.ndim(shape) else (int(shape),)

    def check(self, x: Array) -> None:
        _check_broadcasts(x.shape, self._shape)

    def forward(self, inputs: Arrays) -> Arrays:
        return (get_array_module(*inputs).broadcast_to(inputs[0], self._shape),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        return (reduced_to(gy, self.inputs[0].shape),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("broadcast", x, shape=g.shapes[0])


class SumTo(Op):
    def __init__(self, shape: Sequence[int]) -> None:
        self._shape = tuple(shape)

    def check(self, x: Array) -> None:
        _check_broadcasts(self._shape, x.shape)

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        padded = (1,) * (x.ndim - len(self._shape)) + self._shape
        axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
        return (scaled_sum(x, axes, 1.0).reshape(self._shape),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        return (BroadcastTo(self.inputs[0].shape).on(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        padded = (1,) * (x.ndim - len(g.shapes[0])) + g.shapes[0]
        total = g.reduce("sum", x, [axis for axis, length in enumerate(padded) if length == 1])
        return g.reshape(total, g.shapes[0])


def reduced_to(gradient: Any, shape: Shape) -> Any:
    """Undo broadcasting in a `vjp`."""
    return gradient if gradient.shape == shape else SumTo(shape).on(gradient)


@shares(REARRANGING)
def broadcast_to(x: Operand, shape: Sequence[int]) -> Variable:
    """Repeat `x` to fill `shape`, by NumPy's rules and without a copy.

    Args:
        shape: Counted from the last axis, each length of `x` must be the same as here, or 1.

    Returns:
        A view of that shape.

    >>> broadcast_to(np.ones((3, 1)), (2, 3, 4)).shape
    (2, 3, 4)
    """
    return BroadcastTo(shape).apply((x,))[0]


@shares(ELEMENTWISE)
def sum_to(x: Operand, shape: Sequence[int]) -> Variable:
    """Sum `x` down to `shape`: the adjoint of `broadcast_to`.

    Args:
        shape: A shape that broadcasts to that of `x`.

    Returns:
        The sums, in that shape.
    """
    return SumTo(shape).apply((x,))[0]


def broadcast(*args: Operand) -> Any:
    """Broadcast the arguments to one shape, by NumPy's rules.

    Args:
        *args: Arrays of any shapes that broadcast together.

    Returns:
        A tuple with a view of each, or one Variable for one argument.
    """
    shapes = [x.shape for x in args]
    expect_broadcast_shapes(*shapes)
    results = tuple(broadcast_to(x, np.broadcast_shapes(*shapes)) for x in args)
    return results[0] if len(results) == 1 else results
