"""Batches of sequences whose lengths differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.joining import concat, split_axis
from kusari.functions.composition import Grads
from kusari.utils.array import Array
from kusari.utils.type_check import InvalidType

__all__ = ["pad_sequence", "transpose_sequence"]


def _check_sequences(xs: Sequence[Operand]) -> None:
    for i, x in enumerate(xs):
        if not x.ndim or x.shape[1:] != xs[0].shape[1:] or x.dtype != xs[0].dtype:
            raise InvalidType(
                f"Sequence {i} is {x.dtype} {x.shape}, and sequence 0 is {xs[0].dtype} "
                f"{xs[0].shape}. Each needs a first axis, and they may differ in that alone."
            )


class PadSequence(Op):
    def __init__(self, length: int | None, padding: float) -> None:
        self.length, self.padding = length, padding

    def check(self, *xs: Array) -> None:
        if not xs:
            raise InvalidType("There is nothing to pad: the list of sequences is empty.")
        _check_sequences(xs)
        longest = max(map(len, xs))
        if self.length is not None and longest > self.length:
            raise InvalidType(f"A sequence has {longest} steps, but length is {self.length}.")

    def forward(self, inputs: Arrays) -> Arrays:
        first = inputs[0]
        length = max(map(len, inputs)) if self.length is None else self.length
        shape = len(inputs), length, *first.shape[1:]
        y = get_array_module(first).full(shape, self.padding, first.dtype)
        for i, x in enumerate(inputs):
            y[i, : len(x)] = x
        return (y,)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return [gy[i, : x.shape[0]] for i, x in enumerate(self.inputs)]

    def to_graph(self, g: Any, *xs: Any) -> Any:
        length, rest, value = g.shapes[0][1], [(0, 0)] * (xs[0].ndim - 1), float(self.padding)
        gaps = [(x, length - x.shape[0]) for x in xs]
        padded = [g.pad(x, [(0, gap), *rest], value) if gap else x for x, gap in gaps]
        return g.reshape(g.concat(padded, 0), g.shapes[0])


def pad_sequence(xs: Sequence[Operand], length: int | None = None, padding: float = 0) -> Variable:
    """Stack sequences, after filling each with `padding` up to `length` or to the longest.

    Args:
        xs: Arrays ``(steps, ...)`` of one dtype, which differ only in their steps.
        length: The steps of the result; by default those of the longest.
        padding: The number to fill with.

    Returns:
        ``(len(xs), length, ...)``.

    >>> pad_sequence([np.ones(2), np.ones(1)]).array.tolist()
    [[1.0, 1.0], [1.0, 0.0]]
    """
    return PadSequence(length, padding).apply(xs)[0]


def transpose_sequence(xs: Sequence[Operand]) -> tuple[Variable, ...]:
    """Turn sequences, longest first, into a batch for each time step; or such batches back.

    Args:
        xs: Arrays ``(steps, ...)`` of one dtype, none longer than the one before it.

    Returns:
        A tuple with an array for each step, which has a row for each sequence that reaches it.

    >>> transpose_sequence([np.array([1.0, 2.0]), np.array([3.0])])
    (variable([1., 3.]), variable([2.]))
    """
    _check_sequences(xs)
    lengths = np.array([len(x) for x in xs], int)
    if (np.diff(lengths) > 0).any():
        raise InvalidType(f"Sort the sequences, longest first; the lengths are {lengths.tolist()}.")
    if not lengths.any():
        return ()
    steps = np.concatenate([np.arange(length) for length in lengths])
    by_step = concat(xs, 0)[steps.argsort(kind="stable")]
    return tuple(split_axis(by_step, np.bincount(steps).cumsum()[:-1], 0))
