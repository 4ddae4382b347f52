"""Bases of the operations that treat each element alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from kusari.autograd import Op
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

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        return (self.kernel(*inputs),)
