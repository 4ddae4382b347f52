"""The same elements under another shape, order of axes or dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.configuration import get_dtype
from kusari.functions.shared_docs import REARRANGING
from kusari.kernels import layout
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import as_dtype
from kusari.utils.type_check import InvalidType

__all__ = ["cast", "identity", "reshape", "transpose"]


class Reshape(Op):
    def __init__(self, shape: Any) -> None:
        self.shape = tuple(map(operator.index, shape if hasattr(shape, "__len__") else (shape,)))

    def check(self, x: Array) -> None:
        known = math.prod(length for length in self.shape if length >= 0)
        unknown = sum(length < 0 for length in self.shape)
        fits = known and x.size % known == 0 if unknown == 1 else not unknown and known == x.size
        if not fits and self._without_examples(x) is None:
            raise InvalidType(
                f"Cannot reshape {x.shape}, which has {x.size} elements, to {self.shape}. "
                "One length may be -1, to stand for what remains."
            )

    def _without_examples(self, x: Array) -> tuple[int, ...] | None:
        """Resolve ``reshape(len(x), -1)`` for an empty batch, where NumPy finds it ambiguous."""
        if x.shape[:1] == self.shape[:1] == (0,) and self.shape.count(-1) == 1:
            example, known = math.prod(x.shape[1:]), -math.prod(self.shape[1:])
            if known > 0 and example % known == 0:
                return tuple(example // known if n == -1 else n for n in self.shape)
        return None

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (
            layout.reshape(x, self.shape if x.size else self._without_examples(x) or self.shape),
        )

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        return (Reshape(self.inputs[0].shape).on(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g.reshape(x, g.shapes[0])


class Transpose(Op):
    def __init__(self, axes: Sequence[int] | None = None) -> None:
        self.axes = None if axes is None else tuple(axes)

    def check(self, x: Array) -> None:
        if self.axes is not None:
            positions = sorted(axis + x.ndim if axis < 0 else axis for axis in self.axes)
            if positions != list(range(x.ndim)):
                raise ValueError(f"axes {self.axes} must name each axis of shape {x.shape} once.")

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0].transpose(self.axes),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        axes = self.axes
        inverse = axes and sorted(range(len(axes)), key=lambda i: axes[i] % len(axes))
        return (Transpose(inverse).on(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g.transpose(x, range(x.ndim)[::-1] if self.axes is None else self.axes)


class Cast(Op):
    def __init__(self, typ: Any) -> None:
        self.type = get_dtype(typ)

    def forward(self, inputs: Arrays) -> Arrays:
        return (as_dtype(inputs[0], self.type),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        original = self.inputs[0].dtype
        return (Cast(original).on(gy) if original.kind == self.type.kind == "f" else None,)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g.cast(x, self.type)


class Identity(Op):
    def forward(self, inputs: Arrays) -> Arrays:
        return inputs

    def vjp(self, needs: Sequence[int], *gys: Any) -> Sequence[Any]:
        return gys

    def to_graph(self, g: Any, *xs: Any) -> Any:
        return xs


class Detach(Op):
    graph_op = "detach"

    def forward(self, inputs: Arrays) -> Arrays:
        return inputs


@shares(REARRANGING)
def detach(x: Variable) -> Variable:
    """Return a Variable on the same array, from which no gradient flows back.

    `unchain` cuts this Variable itself off from its graph, while `detach` leaves it as it is.

    Returns:
        The same values, with ``requires_grad`` false.

    >>> x = Variable(np.array(3.0))
    >>> (x * x.detach()).backward()
    >>> x.grad
    array(3.)
    """
    (y,) = Detach().apply((x,))
    y.unchain()
    y.requires_grad = False
    return y


@shares(REARRANGING)
def reshape(x: Operand, shape: Sequence[int] | int) -> Variable:
    """Return the elements of `x`, in C order, in another shape. One length may be -1.

    Args:
        shape: The new lengths, whose product is ``x.size``.

    Returns:
        An array of that shape, and a view of `x` where that is possible.

    >>> reshape(np.arange(6.0), (-1, 3)).shape
    (2, 3)
    """
    return Reshape(shape).apply((x,))[0]


@shares(REARRANGING)
def transpose(x: Operand, axes: Sequence[int] | None = None) -> Variable:
    """Permute the axes without a copy; by default reverse them.

    Args:
        axes: For each axis of the result, the axis of `x` that it is.

    >>> transpose(np.ones((2, 3, 4)), (0, 2, 1)).shape
    (2, 4, 3)
    """
    return Transpose(axes).apply((x,))[0]


@shares(REARRANGING)
def cast(x: Operand, typ: Any) -> Variable:
    """Convert to the dtype `typ`. Gradients flow between float dtypes only.

    Args:
        typ: A NumPy dtype, or its name.

    Returns:
        An array in the shape of `x`.
    """
    return Cast(np.dtype(float) if typ is None else typ).apply((x,))[0]


def identity(*inputs: Operand) -> Any:
    """Return the inputs as new Variables on the same arrays. Gradients flow through.

    Args:
        *inputs: Arrays of any shapes and dtypes.

    Returns:
        A tuple, or one Variable for one input.
    """
    outputs = Identity().apply(inputs)
    return outputs[0] if len(outputs) == 1 else outputs
