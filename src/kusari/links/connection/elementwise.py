"""Layers whose parameters act on each element alone."""

from __future__ import annotations

from typing import Any

from kusari import functions as F
from kusari.autograd import Operand, Parameter, Variable, peek
from kusari.initializers.generate import InitializerSpec
from kusari.links.chain import Chain
from kusari.links.link import Link

__all__ = ["Bias", "PReLU", "Scale", "Swish"]


def _operands(link: Link, name: str, xs: tuple[Operand, ...]) -> tuple[Operand, Operand]:
    """Return the input, and the link's parameter `name` or the argument that stands for it."""
    own = [getattr(link, name)] if hasattr(link, name) else []
    if len(xs) + len(own) != 2:
        wanted = f"x alone, since it learns {name}" if own else f"x and {name}"
        raise ValueError(f"This {type(link).__name__} takes {wanted}, not {len(xs)} arguments.")
    return xs[0], (own or xs)[-1]


class Bias(Link):
    """Adds offsets along some axes, by `kusari.functions.bias`.

    Args:
        axis: The axis of the input that matches the first of the offsets.
        shape: The shape of the learnt offsets ``b``, which start at 0. None learns nothing.

    Call:
        ``layer(x)``, or ``layer(x, b)`` if `shape` is None, returns an array in the shape of x.
    """

    def __init__(self, axis: int = 1, shape: Any = None) -> None:
        super().__init__()
        self.axis = axis
        if shape is not None:
            with self.init_scope():
                self.b = Parameter(0, shape)

    def forward(self, *xs: Operand) -> Variable:
        return F.bias(*_operands(self, "b", xs), self.axis)


class Scale(Chain):
    """Multiplies by factors along some axes, by `kusari.functions.scale`, and may add offsets.

    Args:
        axis: The axis of the input that matches the first of the factors.
        W_shape: The shape of the learnt factors ``W``, which start at 1. None learns none.
        bias_term: Also add a learnt `Bias`.
        bias_shape: The shape of the bias, when there is no `W_shape` to take it from.

    Call:
        ``layer(x)``, or ``layer(x, W)`` if `W_shape` is None, returns an array in the shape of x.

    >>> Scale(1, (3,), bias_term=True)(np.ones((8, 3, 5), np.float32)).shape
    (8, 3, 5)
    """

    def __init__(
        self, axis: int = 1, W_shape: Any = None, bias_term: bool = False, bias_shape: Any = None
    ) -> None:
        if bias_term and W_shape is None and bias_shape is None:
            raise ValueError("bias_term needs a W_shape or a bias_shape.")
        super().__init__()
        self.axis = axis
        with self.init_scope():
            if W_shape is not None:
                self.W = Parameter(1, W_shape)
            if bias_term:
                self.bias = Bias(axis, bias_shape if W_shape is None else W_shape)

    def forward(self, *xs: Operand) -> Variable:
        y = F.scale(*_operands(self, "W", xs), self.axis)
        return self.bias(y) if hasattr(self, "bias") else y


class PReLU(Link):
    """A rectifier that learns its slopes for negative inputs, by `prelu`.

    Args:
        shape: That of the slopes ``W``: ``(channels,)`` for one per channel, or ``()`` for one in
            all.
        init: How they start: an initializer, a number or an array.

    Call:
        ``layer(x)`` takes ``(batch, *shape, ...)``, and returns the same shape.
    """

    def __init__(self, shape: Any = (), init: InitializerSpec = 0.25) -> None:
        super().__init__()
        with self.init_scope():
            self.W = Parameter(init, shape)

    def forward(self, x: Operand) -> Variable:
        return F.prelu(x, self.W)


class Swish(Link):
    """Computes ``x * sigmoid(beta * x)``, and learns ``beta``.

    Args:
        beta_shape: The shape of ``beta``. None takes that of one example at the first call.
        beta_init: How it starts: an initializer, a number or an array.

    Call:
        ``layer(x)`` takes ``(batch, *beta_shape, ...)``, and returns the same shape.
    """

    def __init__(self, beta_shape: Any, beta_init: InitializerSpec = 1.0) -> None:
        super().__init__()
        with self.init_scope():
            self.beta = Parameter(beta_init, beta_shape)

    def forward(self, x: Operand) -> Variable:
        if peek(self.beta) is None:
            self.beta.initialize(x.shape[1:])
        return F.swish(x, self.beta)
