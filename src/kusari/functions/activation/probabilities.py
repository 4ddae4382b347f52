"""From scores to probabilities along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.functions.checks import check_axis, check_floats
from kusari.functions.math.exponential import Exp
from kusari.functions.math.sums import Sum
from kusari.functions.shared_docs import ALONG_AXIS
from kusari.kernels import softmax as kernels
from kusari.kernels.layout import as_matrix
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["log_softmax", "softmax"]


class _AlongAxis(Op):
    kernel: Any
    fresh_grads = True

    def __init__(self, axis: int = 1) -> None:
        self.axis = axis

    def check(self, x: Array) -> None:
        check_floats(x)
        check_axis(x, self.axis)

    def _by_rows(self, kernel: Any, *arrays: Array) -> Array:
        rows = as_matrix(arrays[0].shape, (self.axis % arrays[0].ndim,))
        return rows.restore(kernel(*map(rows, arrays)))

    def forward(self, inputs: Arrays) -> Arrays:
        self._output_indexes_to_retain = (0,)
        return (self._by_rows(self.kernel, *inputs),)


class Softmax(_AlongAxis):
    graph_op = "softmax"
    kernel = staticmethod(kernels.softmax)

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Sequence[Any]:
        if isinstance(gy, Variable):
            return (y * (gy - Sum(self.axis, keepdims=True).on(y * gy)),)
        return (self._by_rows(kernels.softmax_grad, y, gy),)


class LogSoftmax(_AlongAxis):
    graph_op = "log_softmax"
    kernel = staticmethod(kernels.log_softmax)

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Sequence[Any]:
        if isinstance(gy, Variable):
            return (gy - Exp().on(y) * Sum(self.axis, keepdims=True).on(gy),)
        return (self._by_rows(kernels.log_softmax_grad, y, gy),)


@shares(ALONG_AXIS)
def softmax(x: Operand, axis: int = 1) -> Variable:
    """Return ``exp(x)``, scaled to sum to 1 along `axis`.

    >>> softmax(np.array([[0.0, 0.0]]))
    variable([[0.5, 0.5]])
    """
    return Softmax(axis).apply((x,))[0]


@shares(ALONG_AXIS)
def log_softmax(x: Operand, axis: int = 1) -> Variable:
    """Return the logarithm of `softmax`, which stays exact where that would round to 0.

    >>> log_softmax(np.array([[0.0, 1000.0]])).array.tolist()
    [[-1000.0, 0.0]]
    """
    return LogSoftmax(axis).apply((x,))[0]
