"""Adding, removing, moving and reversing axes. Results are views."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.shapes import Reshape, reshape
from kusari.functions.checks import as_axes, check_axis
from kusari.functions.composition import Grads, along
from kusari.functions.shared_docs import REARRANGING
from kusari.utils.array import Array, Axes
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType

__all__ = [
    "expand_dims",
    "flatten",
    "flip",
    "fliplr",
    "flipud",
    "moveaxis",
    "rollaxis",
    "squeeze",
    "swapaxes",
]


class _Reshaping(Op):
    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (Reshape(self.inputs[0].shape).on(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g.reshape(x, g.shapes[0])


class ExpandDims(_Reshaping):
    graph_op = "reshape"

    def __init__(self, axis: int) -> None:
        self.axis = int(axis)

    def check(self, x: Array) -> None:
        if not -x.ndim - 1 <= self.axis <= x.ndim:
            raise InvalidType(f"An array of shape {x.shape} cannot get a new axis {self.axis}.")

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (x[along(self.axis % (x.ndim + 1), None)],)


class Squeeze(_Reshaping):
    graph_op = "reshape"

    def __init__(self, axis: Any = None) -> None:
        self.axis = as_axes(axis)

    def check(self, x: Array) -> None:
        check_axis(x, *(self.axis or ()))
        if any(x.shape[axis] != 1 for axis in self.axis or ()):
            raise ValueError(f"Only axes of length 1 can go, but {self.axis} of {x.shape} differ.")

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0].squeeze(self.axis),)


class _Permuting(Op):
    def to_graph(self, g: Any, x: Any) -> Any:
        # `forward` shows where axes go, on an array whose axis i has length i.
        return g.transpose(x, self.forward((np.empty(range(x.ndim)),))[0].shape)


class Swapaxes(_Permuting):
    graph_op = "transpose"

    def __init__(self, axis1: int, axis2: int) -> None:
        self.axis1, self.axis2 = axis1, axis2

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0].swapaxes(self.axis1, self.axis2),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (Swapaxes(self.axis1, self.axis2).on(gy),)


class Moveaxis(_Permuting):
    graph_op = "transpose"

    def __init__(self, source: Any, destination: Any) -> None:
        self.source, self.destination = as_axes(source) or (), as_axes(destination) or ()

    def check(self, x: Array) -> None:
        check_axis(x, *self.source, *self.destination)

    def forward(self, inputs: Arrays) -> Arrays:
        return (get_array_module(*inputs).moveaxis(inputs[0], self.source, self.destination),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (Moveaxis(self.destination, self.source).on(gy),)


class Rollaxis(_Permuting):
    graph_op = "transpose"

    def __init__(self, axis: int, start: int) -> None:
        self.axis, self.start = operator.index(axis), operator.index(start)

    def check(self, x: Array) -> None:
        check_axis(x, self.axis, 0 if self.start == x.ndim else self.start)

    def forward(self, inputs: Arrays) -> Arrays:
        return (get_array_module(*inputs).rollaxis(inputs[0], self.axis, self.start),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        axis, start = (n + gy.ndim if n < 0 else n for n in (self.axis, self.start))
        return (Moveaxis(start - (axis < start), axis).on(gy),)


class Flip(Op):
    def __init__(self, axis: int) -> None:
        self.axis = operator.index(axis)

    def check(self, x: Array) -> None:
        check_axis(x, self.axis)

    def forward(self, inputs: Arrays) -> Arrays:
        return (get_array_module(*inputs).flip(inputs[0], self.axis),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (Flip(self.axis).on(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g.cut(x, self.axis, None, None, -1)


@shares(REARRANGING)
def expand_dims(x: Operand, axis: int) -> Variable:
    """Insert an axis of length 1, which becomes axis `axis` of the result.

    Args:
        axis: From ``-x.ndim - 1`` to ``x.ndim``.

    Returns:
        A view with one more axis.

    >>> expand_dims(np.ones((2, 3)), 1).shape
    (2, 1, 3)
    """
    return ExpandDims(axis).apply((x,))[0]


@shares(REARRANGING)
def squeeze(x: Operand, axis: Axes | None = None) -> Variable:
    """Remove axes of length 1.

    Args:
        axis: An axis, a tuple of axes, or None for all that have length 1.

    Returns:
        A view without those axes.
    """
    return Squeeze(axis).apply((x,))[0]


@shares(REARRANGING)
def flatten(x: Operand) -> Variable:
    """Return all elements, those of the batch axis too, as one vector in C order.

    Returns:
        ``(x.size,)``. To keep the batch axis, use ``x.reshape(len(x), -1)``.
    """
    return reshape(x, (x.size,))


@shares(REARRANGING)
def swapaxes(x: Operand, axis1: int, axis2: int) -> Variable:
    """Exchange two axes.

    Args:
        axis1: One of the axes.
        axis2: The other.
    """
    return Swapaxes(axis1, axis2).apply((x,))[0]


@shares(REARRANGING)
def moveaxis(x: Operand, source: Any, destination: Any) -> Variable:
    """Move one axis, or a tuple of them, to new positions. The others keep their order.

    Args:
        source: The axis to move, or a tuple of axes.
        destination: The position of each in the result.

    >>> moveaxis(np.ones((8, 32, 32, 3)), -1, 1).shape
    (8, 3, 32, 32)
    """
    return Moveaxis(source, destination).apply((x,))[0]


@shares(REARRANGING)
def rollaxis(x: Operand, axis: int, start: int = 0) -> Variable:
    """Move `axis` so that it stands just before what is now axis `start`.

    Args:
        axis: The axis to move.
        start: From ``-x.ndim`` to ``x.ndim``, which moves it to the end.
    """
    return Rollaxis(axis, start).apply((x,))[0]


@shares(REARRANGING)
def flip(x: Operand, axis: int) -> Variable:
    """Reverse the order of the elements along `axis`.

    Args:
        axis: One axis.
    """
    return Flip(axis).apply((x,))[0]


@shares(REARRANGING)
def fliplr(a: Operand) -> Variable:
    """Reverse axis 1.

    Args:
        a: An array with two axes or more.
    """
    return flip(a, 1)


@shares(REARRANGING)
def flipud(a: Operand) -> Variable:
    """Reverse axis 0.

    Args:
        a: An array with one axis or more.
    """
    return flip(a, 0)
