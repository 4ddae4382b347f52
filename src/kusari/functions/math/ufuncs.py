"""Bases of the operations that NumPy and CuPy compute in one call."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.functions.checks import check_floats
from kusari.functions.elementwise import Elementwise
from kusari.functions.math.arithmetic import Broadcasting
from kusari.kernels.elementary import elementary
from kusari.utils.array import Array


class Ufunc(Elementwise):
    """An operation that the array module has under the name in `graph_op`."""

    retains: Any = "x"
    fresh_grads = True

    def kernel(self, x: Array) -> Array:
        return elementary(self.graph_op, x)


class BinaryUfunc(Broadcasting):
    """The array module's function called `name`, of two float arrays."""

    name: str
    retains_inputs = True

    def check(self, a: Array, b: Array) -> None:
        check_floats(a, b)
        np.broadcast_shapes(a.shape, b.shape)  # a ValueError, as in Chainer

    def kernel(self, a: Array, b: Array) -> Array:
        return elementary(self.name, a, b)
