"""The container of Chainer's first releases. Their pickles need it with or without the flag."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from kusari.backend import copyto
from kusari.links.chain import Chain
from kusari.links.link import Link
from kusari.utils.array import Array

__all__ = ["FunctionSet"]


class FunctionSet(Chain):
    """A Chain that registers every link that is assigned to it."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Link):
            value.name = name
            self._children.add(name)
        super().__setattr__(name, value)

    def collect_parameters(self) -> Self:
        """Return what an optimizer's `setup` takes."""
        return self

    def copy_parameters_from(self, params: Iterable[Array]) -> None:
        """Copy the values of another set's `parameters`, from any device."""
        for mine, theirs in zip(self.parameters, params, strict=False):
            copyto(mine, theirs)

    @property
    def parameters(self) -> tuple[Array, ...]:
        return tuple(param.array for param in self.params())

    @parameters.setter
    def parameters(self, arrays: Iterable[Array]) -> None:
        for param, array in list(zip(self.params(), arrays, strict=True)):
            param.array = array

    @property
    def gradients(self) -> tuple[Array, ...]:
        return tuple(param.grad for param in self.params())

    @gradients.setter
    def gradients(self, arrays: Iterable[Array]) -> None:
        for param, array in list(zip(self.params(), arrays, strict=True)):
            param.grad = array
