"""The fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

from kusari.autograd import Operand, Parameter, Variable, as_array, peek
from kusari.functions import linear
from kusari.initializers import _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.links.link import Link
from kusari.links.shared_docs import WEIGHTS
from kusari.utils.array import Shape
from kusari.utils.docstrings import shares
from kusari.utils.spellings import hinting

__all__ = ["Linear"]


@shares(WEIGHTS)
class Linear(Link):
    """A fully connected layer: ``y = x @ W.T + b``.

    The weights ``W`` are ``(out_size, in_size)``, and the bias ``b`` is ``(out_size,)``. Given one
    size alone, it takes that as `out_size`.

    Call:
        ``layer(x)`` takes ``(batch, ...)``, flattens the other axes, and returns
        ``(batch, out_size)``. With ``n_batch_axes=2``, it maps ``(batch, steps, in_size)`` to
        ``(batch, steps, out_size)``.

    >>> Linear(5)(np.ones((2, 3), np.float32)).shape
    (2, 5)
    """

    @hinting
    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        nobias: bool = False,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
    ) -> None:
        super().__init__()
        if out_size is None:
            in_size, out_size = None, in_size
        self.in_size, self.out_size = in_size, out_size
        with self.init_scope():
            self.W = Parameter(_get_initializer(initialW))
            if in_size is not None:
                self._initialize_params(in_size)
            bias = _get_initializer(0 if initial_bias is None else initial_bias)
            self.b = None if nobias else Parameter(bias, out_size)

    @classmethod
    def from_params(cls, W: Operand, b: Operand | None = None, nobias: bool = False) -> Self:
        """Make a layer with copies of these weights."""
        return cls(W.shape[1], W.shape[0], nobias, as_array(W), as_array(b))

    def _initialize_params(self, in_size: int) -> None:
        self.W.initialize((self.out_size, in_size))

    def _nearest_shape(self, name: str, stored: Shape) -> Shape:
        is_usual = type(self)._initialize_params is Linear._initialize_params
        if name == "W" and is_usual and self.out_size is not None:
            return self.out_size, math.prod(stored[1:])
        return stored

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        yield from {"in_size": self.in_size, "out_size": self.out_size}.items()
        yield "nobias", self.b is None

    def forward(self, x: Operand, n_batch_axes: int = 1) -> Variable:
        if peek(self.W) is None:
            self._initialize_params(math.prod(x.shape[n_batch_axes:]))
        return linear(x, self.W, self.b, n_batch_axes)
