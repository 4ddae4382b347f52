"""Sequences whose length is known at load time, as lists of Values."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.graph import Value
from kusari.onnx.reading.operators import shapes
from kusari.onnx.reading.registry import CONVERTERS, Refused, reads
from kusari.onnx.reading.translation import Translator


@reads("SequenceInsert")
def _insert(g: Translator, xs: list[Value], x: Value, position: Any = None) -> Any:
    at = g.number(position, len(xs))
    return [*xs[:at], x, *xs[at:]]


@reads("SequenceErase")
def _erase(g: Translator, xs: list[Value], position: Any = None) -> Any:
    left = list(xs)
    del left[g.number(position, -1)]
    return left


@reads("SequenceAt")
def _at(g: Translator, xs: list[Value], position: Value) -> Any:
    if position.kind == "constant" or len({x.shape for x in xs}) > 1:
        return xs[g.number(position)]
    return g("gather", _joined(g, xs, 0, 1), g.reshape(position, ()), axis=0)


@reads("ConcatFromSequence")
def _joined(g: Translator, xs: list[Value], axis: int, new_axis: int) -> Any:
    parts = (shapes.unsqueeze(g, x, [axis]) if new_axis else x for x in xs)
    return shapes.concat(g, *parts, axis=axis)


@reads("SplitToSequence")
def _split(g: Translator, x: Value, split: Any = None, *, axis: int, keepdims: int) -> Any:
    if split is not None and split.ndim:
        return list(shapes.split(g, x, split, axis))
    if not isinstance(length := x.shape[axis], int):
        raise Refused("a sequence whose length varies is not implemented")
    each = g.number(split, 1)
    parts = [g.cut(x, axis, start, start + each) for start in range(0, length, each)]
    return parts if split or keepdims else [shapes.squeeze(g, part, [axis]) for part in parts]


CONVERTERS.update(
    SequenceEmpty=lambda g, dtype=None: [],
    SequenceConstruct=lambda g, *xs: list(xs),
    SequenceLength=lambda g, xs: g.constant(len(xs), np.int64),
)
