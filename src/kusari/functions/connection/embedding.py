"""Vectors for integer ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.configuration import config
from kusari.functions.checks import check_floats, check_integers, check_ndim, refuse_any
from kusari.kernels.embedding import sum_rows, take_rows
from kusari.kernels.ids import rows_of
from kusari.utils.array import Array, Shape
from kusari.utils.type_check import InvalidType

__all__ = ["embed_id"]


def _checked_rows(x: Array, count: int, ignore_label: int | None) -> Array:
    rows, wrong = rows_of(x, 0 if config.debug else -count, count, ignore_label)

    def error() -> Exception:
        position = get_array_module(x).argwhere(wrong)[0].tolist()
        return (ValueError if config.debug else IndexError)(
            f"embed_id: x{position} is {int(x[tuple(position)])}, but W has rows for the ids 0 "
            f"to {count - 1}. Make the table larger, or pass a padding id as ignore_label."
        )

    refuse_any(wrong, error)
    return rows


class EmbedIDFunction(Op):
    """Inputs: the ids and W."""

    graph_op = "embed"
    fresh_grads = True

    def __init__(self, ignore_label: int | None = None) -> None:
        self.ignore_label = ignore_label

    def check(self, x: Array, W: Array) -> None:
        check_integers("x", x)
        if x.ndim == 0:
            raise InvalidType("x has no batch axis. For one id, pass x[None].")
        check_floats(W)
        check_ndim("W", W, 2, "(ids, features)")

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0,)
        x, W = inputs
        y = take_rows(W, _checked_rows(x, len(W), self.ignore_label))
        return (y.reshape(*x.shape, W.shape[1]),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any) -> Sequence[Any]:
        return None, EmbedIDGrad(self.inputs[1].shape, self.ignore_label).on(peek(x), gy)


class EmbedIDGrad(Op):
    """Inputs: the ids and the gradient of their vectors."""

    def __init__(self, w_shape: Shape, ignore_label: int | None = None) -> None:
        self.w_shape, self.ignore_label = w_shape, ignore_label

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0,)
        (x, gy), (count, width) = inputs, self.w_shape
        rows, _ = rows_of(x, -count, count, self.ignore_label)
        return (sum_rows(gy.reshape(x.size, width), rows, count),)

    def vjp(self, needs: Sequence[int], g: Any, x: Any) -> Sequence[Any]:
        return None, EmbedIDFunction(self.ignore_label).on(peek(x), g)


def embed_id(x: Operand, W: Operand, ignore_label: int | None = None) -> Variable:
    """Return row ``W[i]`` for each id `i` of `x`, along a new last axis.

    Args:
        x: Integers. Negative ones count from the end of `W`, which debug mode refuses.
        W: ``(ids, features)``.
        ignore_label: An id that gives zeros and takes no part in the gradient.

    Returns:
        ``(*x.shape, features)``.

    >>> embed_id(np.array([1, -1]), np.eye(2), ignore_label=-1).array.tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """
    return EmbedIDFunction(ignore_label).apply((x, W))[0]
