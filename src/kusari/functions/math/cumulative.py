"""Running sums and products, and whole products. All accumulate in float64."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.axes import Swapaxes
from kusari.functions.array.joining import Concat
from kusari.functions.array.shapes import Cast, Transpose
from kusari.functions.checks import check_axis, check_floats
from kusari.functions.composition import Grads
from kusari.functions.math.sums import Reduction
from kusari.functions.shared_docs import ALONG_AXIS, REDUCTION
from kusari.kernels import layout
from kusari.kernels.along_axis import running_product, running_product_grad
from kusari.kernels.reduction import running_sum
from kusari.utils.array import Array, Axes
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import cast_like

__all__ = ["cumprod", "cumsum", "prod"]


class _Running(Op):
    def __init__(self, axis: int | None = None) -> None:
        self.axis = None if axis is None else operator.index(axis)

    def check(self, x: Array) -> None:
        check_floats(x)
        if self.axis is not None:
            check_axis(x, self.axis)


class Cumsum(_Running):
    _backwards = False

    def forward(self, inputs: Arrays) -> Arrays:
        x = inputs[0].reshape(-1) if self.axis is None else inputs[0]
        return (running_sum(x, (self.axis or 0) % x.ndim, self._backwards),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        adjoint = Cumsum if self._backwards else _CumsumFromTheEnd
        return (adjoint(self.axis).on(gy).reshape(self.inputs[0].shape),)

    def to_graph(self, g: Any, x: Any) -> Any:
        x = g.reshape(x, (-1,)) if self.axis is None else x
        return g("cumsum", x, axis=self.axis or 0)


class _CumsumFromTheEnd(Cumsum):
    _backwards = True


def _products_before(x: Any) -> Any:
    """Return the product of the earlier elements along axis 0."""
    ones = get_array_module(x).ones_like(peek(x)[:1])
    return Concat(0).on(ones, Cumprod(0).on(x[:-1]))


class Cumprod(_Running):
    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0,)
        x = inputs[0].reshape(-1) if self.axis is None else inputs[0]
        return (running_product(x, (self.axis or 0) % x.ndim),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        axis = (self.axis or 0) % gy.ndim
        if not isinstance(gy, Variable):
            return (running_product_grad(x.reshape(gy.shape), gy, axis).reshape(x.shape),)
        total, factors = (
            Swapaxes(0, axis).on(Cast(np.float64).on(v.reshape(gy.shape))) for v in (gy, x)
        )
        # Solves total[i] = gy[i] + x[i + 1] * total[i + 1] by doubling, since x may hold zeros
        # and so cannot be divided out of the result.
        links, reach = factors[1:], 1
        while reach < len(total):
            total = Concat(0).on(total[:-reach] + links * total[reach:], total[-reach:])
            links, reach = links[:-reach] * links[reach:], 2 * reach
        gx = Swapaxes(0, axis).on(total * _products_before(factors))
        return (cast_like(gx, x).reshape(x.shape),)


class Prod(Reduction):
    graph_op = "prod"

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0,)
        (x,) = inputs
        axes = self.axes(x.shape)
        if type(x) is np.ndarray and x.dtype == np.float32 and x.size:
            y = running_product(layout.as_matrix(x.shape, tuple(axes))(x), 1)[:, -1].copy()
            y = y.reshape(self.kept_shape(x.shape))
            return (y if self.keepdims else y.squeeze(axes),)
        return (x.prod(axes, np.float64, keepdims=self.keepdims).astype(x.dtype),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        axes = self.axes(x.shape)
        if type(gy) is np.ndarray and x.size:  # only the last running product has a gradient
            rows = layout.as_matrix(x.shape, tuple(axes))
            slopes = layout.zeros(rows.shape, x)
            slopes[:, -1] = gy.ravel()
            return (rows.restore(running_product_grad(rows(x), slopes, 1)),)
        order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
        moved = Transpose(order).on(Cast(np.float64).on(x))
        factors = moved.reshape(math.prod(moved.shape[: len(axes)]), gy.size)
        others = _products_before(factors) * _products_before(factors[::-1])[::-1]
        gx = (others * Cast(np.float64).on(gy).reshape(1, gy.size)).reshape(moved.shape)
        return (cast_like(Transpose(np.argsort(order).tolist()).on(gx), x),)


@shares(ALONG_AXIS)
def cumsum(x: Operand, axis: int | None = None) -> Variable:
    """Return the running sum along `axis`, or of the flattened `x`.

    Returns:
        An array in the shape of `x`, or ``(x.size,)`` if `axis` is None.
    """
    return Cumsum(axis).apply((x,))[0]


@shares(ALONG_AXIS)
def cumprod(x: Operand, axis: int | None = None) -> Variable:
    """Return the running product along `axis`, or of the flattened `x`.

    Returns:
        An array in the shape of `x`, or ``(x.size,)`` if `axis` is None.
    """
    return Cumprod(axis).apply((x,))[0]


@shares(REDUCTION)
def prod(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Variable:
    """Return the product over `axis`."""
    return Prod(axis, keepdims).apply((x,))[0]
