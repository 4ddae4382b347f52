"""A trained vector for each integer id."""

from __future__ import annotations

from typing import Self

from kusari.autograd import Operand, Parameter, Variable, as_array
from kusari.functions import embed_id
from kusari.initializers import Normal, _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.links.link import Link

__all__ = ["EmbedID"]


class EmbedID(Link):
    """Looks up a learnt vector for each id, by `embed_id`. The table ``W`` has a row for each.

    Args:
        in_size: The number of ids.
        out_size: The number of features of a vector.
        initialW: An initializer, a number or an array; standard normal by default.
        ignore_label: An id, such as -1 for padding, that gives zeros.

    Call:
        ``layer(x)`` takes integers of any shape, and returns ``(*x.shape, out_size)``.

    >>> EmbedID(10, 4)(np.array([[1, 7, 7]])).shape
    (1, 3, 4)
    """

    ignore_label: int | None = None

    def __init__(
        self,
        in_size: int,
        out_size: int,
        initialW: InitializerSpec = None,
        ignore_label: int | None = None,
    ) -> None:
        super().__init__()
        self.ignore_label = ignore_label
        initializer = Normal(1.0) if initialW is None else _get_initializer(initialW)
        with self.init_scope():
            self.W = Parameter(initializer, (in_size, out_size))

    @classmethod
    def from_params(cls, W: Operand, ignore_label: int | None = None) -> Self:
        """Make a layer with a copy of this table."""
        return cls(W.shape[0], W.shape[1], as_array(W), ignore_label)

    def forward(self, x: Operand) -> Variable:
        return embed_id(x, self.W, self.ignore_label)
