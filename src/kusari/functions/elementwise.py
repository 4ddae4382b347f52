"""Bases of the operations that treat each element alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from kusari.autograd import Op, Variable
from kusari.autograd.function_node import Arrays
from kusari.functions.checks import check_floats
from kusari.utils.array import Array


class Elementwise(Op):
    """A function of one float array.

    Attributes:
        kernel: Computes it; a static or an ordinary method.
        retains: What `vjp` gets after the gradient: the input "x", the output "y", or nothing.
    """

    kernel: Callable[..., Array]
    retains: Literal["x", "y", ""] = ""

    def check(self, x: Array) -> None:
        if x.dtype.kind != "f":
            check_floats(x)

    def forward(self, inputs: Arrays) -> Arrays:
        if self.retains == "y":
            self._output_indexes_to_retain = (0,)
        elif self.retains:
            self._input_indexes_to_retain = (0,)
        return (self.kernel(*inputs),)


class ElementwiseGrad(Op):
    """A fused gradient ``kernel(x or y, gy)``, which is a node so that it has a derivative too."""

    kernel: Callable[..., Array]

    @classmethod
    def of(cls, x: Any, gy: Any) -> Any:
        """Like ``cls().on(x, gy)`` for a static kernel, without making a node for bare arrays."""
        return cls().on(x, gy) if isinstance(gy, Variable) else cls.kernel(x, gy)

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        return (self.kernel(*inputs),)
