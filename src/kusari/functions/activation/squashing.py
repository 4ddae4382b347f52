"""Functions that squash the real line into an interval."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Operand, Variable
from kusari.functions.elementwise import Elementwise, ElementwiseGrad
from kusari.functions.shared_docs import ELEMENTWISE
from kusari.kernels import activation
from kusari.utils.docstrings import shares

__all__ = ["sigmoid", "tanh"]


class Sigmoid(Elementwise):
    graph_op = "sigmoid"
    kernel = staticmethod(activation.sigmoid)
    retains = "y"
    fresh_grads = True

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Sequence[Any]:
        return (SigmoidGrad.of(y, gy),)


class SigmoidGrad(ElementwiseGrad):
    kernel = staticmethod(activation.sigmoid_grad)

    def vjp(self, needs: Sequence[int], g: Any, y: Any, gy: Any) -> Sequence[Any]:
        return g * gy * (1 - 2 * y), SigmoidGrad().on(y, g)


class Tanh(Elementwise):
    graph_op = "tanh"
    kernel = staticmethod(activation.tanh)
    retains = "y"
    fresh_grads = True

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Sequence[Any]:
        return (TanhGrad.of(y, gy),)


class TanhGrad(ElementwiseGrad):
    kernel = staticmethod(activation.tanh_grad)

    def vjp(self, needs: Sequence[int], g: Any, y: Any, gy: Any) -> Sequence[Any]:
        return -2 * g * gy * y, TanhGrad().on(y, g)


@shares(ELEMENTWISE)
def sigmoid(x: Operand) -> Variable:
    """Return ``1 / (1 + exp(-x))``.

    >>> sigmoid(np.array([0.0, 1000.0]))
    variable([0.5, 1. ])
    """
    return Sigmoid().apply((x,))[0]


@shares(ELEMENTWISE)
def tanh(x: Operand) -> Variable:
    """Return the hyperbolic tangent.

    >>> tanh(np.array([0.0, 1000.0]))
    variable([0., 1.])
    """
    return Tanh().apply((x,))[0]
