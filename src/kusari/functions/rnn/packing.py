"""Batches of sequences of unequal length, packed step by step into one array."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.autograd.hook_table import thread_hooks
from kusari.backend import get_array_module
from kusari.backend.arrays import as_table
from kusari.functions.array.joining import concat
from kusari.functions.rnn.layer import split_rows
from kusari.kernels.embedding import take_rows
from kusari.utils.type_check import InvalidType


def _lengths(name: str, what: str, xs: Sequence[Operand]) -> list[int]:
    shapes: list[Any] = [getattr(x, "shape", ()) for x in xs]
    if not shapes or () in shapes:
        found = f"{name}[{shapes.index(())}] is no array with rows" if shapes else "it is empty"
        raise InvalidType(f"{name} must be a list with an array for each {what}, but {found}.")
    return [shape[0] for shape in shapes]


def step_sizes(name: str, xs: Sequence[Operand]) -> tuple[int, ...]:
    """Return the batch size of each step of `xs`, which must never rise."""
    sizes = tuple(_lengths(name, "step", xs))
    for t, (size, following) in enumerate(pairwise(sizes)):
        if following > size:
            raise InvalidType(
                f"{name}[{t + 1}] has {following} rows, but {name}[{t}] only {size}. Sort the "
                "sequences from longest to shortest, and pass them through transpose_sequence."
            )
    return sizes


class Reorder(Op):
    """Takes the entries `order` along `axis`; `inverse` is the permutation that undoes it."""

    fresh_grads = True

    def __init__(self, order: np.ndarray, inverse: np.ndarray, axis: int) -> None:
        self.order, self.inverse, self.axis = order, inverse, axis

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        order = as_table(get_array_module(x), self.order.astype(np.int32))
        return (take_rows(x, order) if (x.ndim, self.axis) == (2, 0) else x.take(order, self.axis),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        return (Reorder(self.inverse, self.order, self.axis).on(gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return g.index(x, (*[slice(None)] * self.axis, self.order), x.shape)


def _with_inverse(order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return order, inverse


class Packing:
    """Moves between a list of sequences in any order and the steps of the sorted batch.

    Attributes:
        sizes: How many sequences reach each step.
    """

    def __init__(self, xs: Sequence[Operand]) -> None:
        self._lengths = _lengths("xs", "sequence", xs)
        lengths = np.array(self._lengths)
        # Ties decide which sequence gets which dropout mask. NumPy sorts this type without vector
        # instructions, so they fall as in Chainer, on every CPU.
        order = np.argsort(-lengths.astype(np.longdouble))
        if thread_hooks.recorder:  # a graph must not shuffle ties in a way that follows their count
            order = np.argsort(-lengths, kind="stable")
        steps = np.arange(max(lengths.max(), 1))[:, None]
        reached = steps < lengths[order]
        self.sizes = tuple(reached.sum(1).tolist())
        self._sequences = _with_inverse(order)
        self._rows = _with_inverse(((lengths.cumsum() - lengths)[order] + steps)[reached])

    def pack(self, xs: Sequence[Operand]) -> Variable:
        if (lengths := _lengths("ys", "sequence", xs)) != self._lengths:
            raise InvalidType(f"The sequences have lengths {lengths}, but need {self._lengths}.")
        return Reorder(*self._rows, 0).apply((concat(xs, 0),))[0]

    def unpack(self, packed: Operand) -> list[Variable]:
        order, inverse = self._rows
        return list(split_rows(Reorder(inverse, order, 0).apply((packed,))[0], self._lengths))

    def sort(self, x: Operand, axis: int) -> Variable:
        """Put an array with an entry for each sequence into the packed order."""
        return Reorder(*self._sequences, axis).apply((x,))[0]

    def unsort(self, x: Operand, axis: int) -> Variable:
        order, inverse = self._sequences
        return Reorder(inverse, order, axis).apply((x,))[0]
