"""Undoes a loop over the pieces of an array, so that their number leaves no trace in a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kusari.graph.operations import BINARY, REDUCTIONS, UNARY, WHOLE
from kusari.graph.structure import Node, Value

if TYPE_CHECKING:
    from kusari.graph.builder import Builder

_BY_ROWS = {*UNARY, *BINARY, "gelu", "elu", "leaky_relu", "clip", "cast", "linear", "layer_norm"}
_ALONG_AXES = {*REDUCTIONS, "slice", "softmax", "log_softmax", "argmax", "argmin", "cumsum"}


def rejoined(g: Builder, pieces: Sequence[Value], depth: int = 30) -> Value | None:
    """Return one value with the pieces' elements in order, if they were cut from one value and
    have all been treated alike since."""
    found = [g.producers.get(g.unshaped(piece)) for piece in pieces]
    nodes = [node for node in found if node is not None and found[0] and node.op == found[0].op]
    if len(nodes) < len(pieces) or not depth:
        return None
    first = nodes[0]
    if first.op == "slice" and all(node.inputs[0] is first.inputs[0] for node in nodes):
        return _source(g, nodes)
    at = int(first.op == "gather")  # a table is looked up by pieces of the indexes
    operands, others = [node.inputs[at] for node in nodes], _without(first.inputs, at)
    if not all(
        node.attrs == first.attrs
        and len(node.inputs) == len(first.inputs)
        and all(map(_same, others, _without(node.inputs, at)))
        for node in nodes
    ):
        return None
    shapes, result = [x.shape for x in operands], first.outputs[0]
    if first.op in _ALONG_AXES and len(set(shapes)) == 1:
        leading, kept, attrs = len(nodes), slice(None), _below_a_new_axis(first.attrs)
    elif _keeps_rows_apart(first) and all(s and s[1:] == shapes[0][1:] for s in shapes):
        leading, kept, attrs = sum(shape[0] for shape in shapes), slice(1, None), first.attrs
    else:
        return None
    whole = rejoined(g, operands, depth - 1)
    if whole is None:
        return None
    others.insert(at, g.reshape(whole, (leading, *shapes[0][kept])))
    y = Value("", (leading, *result.shape[kept]), result.dtype)
    node = g.append(first.op, others, [y], **attrs)
    node.path, node.line, node.origin = first.path, first.line, first.origin
    return y


def _without(values: list[Value], at: int) -> list[Value]:
    return values[:at] + values[at + 1 :]


def _same(a: Value, b: Value) -> bool:
    both_numbers = a.kind == b.kind == "constant" and a.shape == b.shape == ()
    return a is b or (both_numbers and bool(a.array == b.array))


def _keeps_rows_apart(node: Node) -> bool:
    x = node.inputs[0]
    if node.op in BINARY:
        return node.inputs[1].ndim < x.ndim and node.outputs[0].shape == x.shape
    if node.op == "gather":
        return bool(node.attrs["axis"] == 0)
    return node.op in _BY_ROWS and (node.op != "layer_norm" or x.ndim > 1)


def _below_a_new_axis(attrs: dict[str, Any]) -> dict[str, Any]:
    if "slices" in attrs:
        return {"slices": (WHOLE, *attrs["slices"])}
    if "axes" in attrs:
        return {**attrs, "axes": tuple(axis + 1 for axis in attrs["axes"])}
    return {"axis": attrs["axis"] + 1}


def _source(g: Builder, slices: list[Node]) -> Value | None:
    source, reached = slices[0].inputs[0], 0
    axis = next(i for i, part in enumerate(slices[0].attrs["slices"]) if part != WHOLE)
    for node in slices:
        parts = list(node.attrs["slices"])
        taken = range(source.shape[axis])[slice(*parts.pop(axis))]
        follows = taken.start == reached and taken.step == 1 and (not axis or len(taken) == 1)
        if not follows or any(part != WHOLE for part in parts):
            return None
        reached += len(taken)
    if reached != source.shape[axis] or not math.prod(source.shape):
        return None
    return g.moveaxis(source, axis, 0)
