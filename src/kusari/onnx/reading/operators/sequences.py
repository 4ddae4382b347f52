"""Sequences, which exist only while a model is read, as lists of Values and `Run`s."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from kusari.graph import Value
from kusari.graph.lengths import ANY_RANK, spliced
from kusari.onnx.reading.operators import shapes
from kusari.onnx.reading.registry import CONVERTERS, Refused, reads
from kusari.onnx.reading.translation import Translator


class Run(NamedTuple):
    """Any number of elements of one shape, stacked; in a loop's body, None for those so far."""

    rows: Any


def _single(xs: list[Any]) -> list[Value]:
    if any(isinstance(x, Run) for x in xs):
        raise Refused("that use of a sequence whose length varies is not implemented")
    return xs


def _rows(x: Run) -> Any:
    if x.rows is None or x.rows.shape == ANY_RANK:
        _single([x])
    return x.rows


@reads("SequenceInsert")
def _insert(g: Translator, xs: list[Any], x: Value, position: Any = None) -> Any:
    at = len(xs) if position is None else g.number(position)
    return [*(xs if position is None else _single(xs))[:at], x, *xs[at:]]


@reads("SequenceErase")
def _erase(g: Translator, xs: list[Any], position: Any = None) -> Any:
    left = list(_single(xs))
    del left[g.number(position, -1)]
    return left


@reads("SequenceAt")
def _at(g: Translator, xs: list[Any], position: Value) -> Any:
    if position.kind == "constant" and not any(isinstance(x, Run) for x in xs):
        return xs[g.number(position)]
    if len({x.shape for x in xs if isinstance(x, Value)}) > 1:
        raise Refused("a computed position among arrays of several shapes is not implemented")
    return g("gather", _joined(g, xs, 0, 1), g.reshape(position, ()), axis=0)


@reads("SequenceLength")
def _length(g: Translator, xs: list[Any]) -> Any:
    counts = (_rows(x).shape[0] if isinstance(x, Run) else 1 for x in xs)
    return g.size(functools.reduce(functools.partial(g.measure, "add"), counts, 0), np.int64)


@reads("ConcatFromSequence")
def _joined(g: Translator, xs: list[Any], axis: int, new_axis: int) -> Any:
    def part(x: Any) -> Any:
        if not isinstance(x, Run):
            return shapes.unsqueeze(g, x, [axis]) if new_axis else x
        rows = _rows(x)
        at = shapes.axis_of(axis, rows.ndim - 1 + new_axis)
        y = g.moveaxis(rows, 0, at)
        merged = spliced(rows.shape[1:], at, g.product(y.shape[at : at + 2]))
        return y if new_axis else g.reshape(y, merged)

    return shapes.concat(g, *map(part, xs), axis=axis)


@reads("SplitToSequence")
def _split(g: Translator, x: Value, split: Any = None, *, axis: int, keepdims: int) -> Any:
    if split is not None and split.ndim:
        return list(shapes.split(g, x, split, axis))
    axis, each = shapes.axis_of(axis, x.ndim), g.number(split, 1)
    if not isinstance(length := x.shape[axis], int):
        if each != 1:
            raise Refused("cutting a free length into parts of a given size is not implemented")
        rows = g.moveaxis(x, axis, 0)
        return [Run(shapes.unsqueeze(g, rows, [axis + 1]) if split or keepdims else rows)]
    g.check_parts(length // each)
    parts = [g.cut(x, axis, start, start + each) for start in range(0, length, each)]
    return parts if split or keepdims else [shapes.squeeze(g, part, [axis]) for part in parts]


CONVERTERS.update(SequenceEmpty=lambda g, dtype=None: [], SequenceConstruct=lambda g, *xs: list(xs))
