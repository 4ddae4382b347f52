"""ReLU and its relatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Operand, Variable, peek
from kusari.functions.activation.squashing import Sigmoid
from kusari.functions.elementwise import Elementwise, ElementwiseGrad
from kusari.functions.math.arithmetic import times
from kusari.functions.shared_docs import ELEMENTWISE
from kusari.kernels import activation
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["clipped_relu", "elu", "leaky_relu", "relu", "relu6", "softplus"]

Grads = Sequence[Any]


class PiecewiseGrad(ElementwiseGrad):
    """The gradient of a piecewise linear function, whose second derivative is zero."""

    def __init__(self, kernel: Any, *constants: float) -> None:
        self._kernel, self._constants = kernel, constants

    def kernel(self, x: Array, gy: Array) -> Array:
        return self._kernel(x, gy, *self._constants)

    def vjp(self, needs: Sequence[int], g: Any, x: Any, gy: Any) -> Grads:
        return None, PiecewiseGrad(self._kernel, *self._constants).on(x, g)


class ReLU(Elementwise):
    graph_op = "relu"
    kernel = staticmethod(activation.relu)
    retains = "y"
    fresh_grads = True

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        return (PiecewiseGrad(activation.relu_grad).on(y, gy),)


class ClippedReLU(Elementwise):
    retains = "y"
    fresh_grads = True

    def __init__(self, z: float) -> None:
        if z <= 0:
            raise ValueError(f"The cap z must be positive, but is {z}.")
        self.cap = float(z)

    def kernel(self, x: Array) -> Array:
        return activation.clip(x, 0.0, self.cap)

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        cap = float(y.dtype.type(self.cap))  # as the output holds it
        return (PiecewiseGrad(activation.clip_grad, 0.0, cap).on(y, gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("clip", x, low=0.0, high=self.cap)


class LeakyReLU(Elementwise):
    graph_op = "leaky_relu"
    fresh_grads = True

    def __init__(self, slope: float = 0.2) -> None:
        self.slope = float(slope)
        self.retains = "y" if slope >= 0 else "x"  # the output tells the sign, and lives anyway

    def kernel(self, x: Array) -> Array:
        return activation.leaky_relu_grad(x, x, self.slope)

    def vjp(self, needs: Sequence[int], gy: Any, signs: Any) -> Grads:
        return (PiecewiseGrad(activation.leaky_relu_grad, self.slope).on(signs, gy),)


class ELU(Elementwise):
    graph_op = "elu"
    retains = "x"

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = float(alpha)

    def kernel(self, x: Array) -> Array:
        return activation.elu(x, self.alpha)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (ELUGrad(self.alpha).on(x, gy),)


class ELUGrad(ElementwiseGrad):
    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def kernel(self, x: Array, gy: Array) -> Array:
        return activation.elu_grad(x, gy, self.alpha)

    def vjp(self, needs: Sequence[int], g: Any, x: Any, gy: Any) -> Grads:
        ggy = ELUGrad(self.alpha).on(x, g)
        return ggy * gy * (peek(x) <= 0), ggy


class Softplus(Elementwise):
    retains = "x"

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = float(beta)

    def kernel(self, x: Array) -> Array:
        return activation.softplus(x, self.beta)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Grads:
        return (times(gy, Sigmoid().on(x if self.beta == 1 else x * self.beta)),)

    def to_graph(self, g: Any, x: Any) -> Any:
        if self.beta == 1:
            return g("softplus", x)
        return g("mul", g("softplus", g("mul", x, self.beta)), 1 / self.beta)


@shares(ELEMENTWISE)
def relu(x: Operand) -> Variable:
    """Return ``max(x, 0)``.

    >>> relu(np.array([-1.0, 2.0]))
    variable([0., 2.])
    """
    return ReLU().apply((x,))[0]


@shares(ELEMENTWISE)
def clipped_relu(x: Operand, z: float = 20.0) -> Variable:
    """Return ``min(max(x, 0), z)``.

    Args:
        z: The upper limit.
    """
    return ClippedReLU(z).apply((x,))[0]


@shares(ELEMENTWISE)
def relu6(x: Operand) -> Variable:
    """Return ``min(max(x, 0), 6)``."""
    return ClippedReLU(6.0).apply((x,))[0]


@shares(ELEMENTWISE)
def leaky_relu(x: Operand, slope: float = 0.2) -> Variable:
    """Return `x` where it is positive, and ``slope * x`` elsewhere.

    Args:
        slope: The factor for negative elements.

    >>> leaky_relu(np.array([-5.0, 5.0]))
    variable([-1.,  5.])
    """
    return LeakyReLU(slope).apply((x,))[0]


@shares(ELEMENTWISE)
def elu(x: Operand, alpha: float = 1.0) -> Variable:
    """Return `x` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere.

    Args:
        alpha: The result tends to ``-alpha`` far below 0.
    """
    return ELU(alpha).apply((x,))[0]


@shares(ELEMENTWISE)
def softplus(x: Operand, beta: float = 1.0) -> Variable:
    """Return ``log(1 + exp(beta * x)) / beta``, without overflow.

    Args:
        beta: The sharpness. The larger it is, the nearer the result is to `relu`.
    """
    return Softplus(beta).apply((x,))[0]
