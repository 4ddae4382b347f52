"""Operations that are linear in their input, whose derivatives of any order come in pairs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kusari.autograd import Op
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.checks import check_floats
from kusari.utils.array import Array, Shape
from kusari.utils.dtypes import widened

Map = Callable[[Array], Array]


class LinearMap(Op):
    """A subclass writes `map` and its transpose, `adjoint`, on arrays.

    Attributes:
        in_shape: The shape that `adjoint` gives back.
    """

    map: Map
    adjoint: Map
    in_shape: Shape

    def check(self, x: Array) -> None:
        check_floats(x)

    def forward(self, inputs: Arrays) -> Arrays:
        self.in_shape = inputs[0].shape
        return (widened(self.map)(inputs[0]),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        gx = LinearMapGrad(self.adjoint, self.map, f"{self.label}Grad").on(gy)
        return gx, *(None,) * (len(self.inputs) - 1)


class LinearMapGrad(LinearMap):
    label = ""

    def __init__(self, map: Map, adjoint: Map, label: str) -> None:
        self.map, self.adjoint, self.label = map, adjoint, label


class Masked(LinearMap):
    """Zero where `keep` is false, even where the input or its gradient is not finite."""

    def __init__(self, keep: Array) -> None:
        self.keep = keep

    def map(self, x: Array) -> Array:
        return get_array_module(x).where(self.keep, x, 0)

    adjoint = map

    def to_graph(self, g: Any, x: Any) -> Any:
        return g("where", g.value(self.keep), x, 0)
