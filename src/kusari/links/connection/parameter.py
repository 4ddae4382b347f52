"""A parameter in the form of a layer."""

from __future__ import annotations

from kusari import autograd
from kusari import functions as F
from kusari.backend import get_device_from_array
from kusari.links.link import Link
from kusari.utils.array import Array

__all__ = ["Parameter"]


class Parameter(Link):
    """Holds an array as its parameter ``W``, and returns it when called.

    Args:
        array: The first value, of any shape.

    Call:
        ``layer()`` returns a Variable in that shape.
    """

    def __init__(self, array: Array) -> None:
        super().__init__()
        with self.init_scope():
            self.W = autograd.Parameter(array)
        self.to_device(get_device_from_array(array))

    def forward(self, volatile: str = "off") -> autograd.Variable:
        return F.identity(self.W)
