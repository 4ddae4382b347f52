"""Undoes a loop over the pieces of an array, so that their number leaves no trace in a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kusari.graph.schema import OPERATIONS
from kusari.graph.structure import WHOLE, Node, Value

if TYPE_CHECKING:
    from kusari.graph.builder import Builder

_ALONG_AXES = {
    *("sum", "mean", "max", "min", "prod", "argmax", "argmin", "logsumexp", "cumsum"),
    *("slice", "softmax", "log_softmax", "normalize"),
}


def rejoined(g: Builder, pieces: Sequence[Value], depth: int = 30) -> Any:
    """Return one value with the pieces' elements in order, if they were cut from one value and
    have all been treated alike since."""
    found = [g.producers.get(g.unshaped(piece)) for piece in pieces]
    nodes = [node for node in found if node is not None and found[0] and node.op == found[0].op]
    if len(nodes) < len(pieces) or not depth or not nodes[0].inputs:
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
    shapes = [x.shape for x in operands]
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
    y: Value = g(first.op, *others, **attrs)
    node = g.producers[y]
    node.path, node.line, node.origin = first.path, first.line, first.origin
    return y


def _without(values: list[Value], at: int) -> list[Value]:
    return values[:at] + values[at + 1 :]


def _same(a: Value, b: Value) -> bool:
    both_numbers = a.kind == b.kind == "constant" and a.shape == b.shape == ()
    return a is b or (both_numbers and bool(a.array == b.array))


def _keeps_rows_apart(node: Node) -> bool:
    if node.op == "gather":
        return bool(node.attrs["axis"] == 0)
    if node.op == "layer_norm":
        return node.inputs[0].ndim > 1
    if node.foreign or not OPERATIONS[node.op].elementwise:
        return node.op in ("linear", "embed")
    x, *others = node.inputs
    return all(other.ndim < x.ndim for other in others) and node.outputs[0].shape == x.shape


def _below_a_new_axis(attrs: dict[str, Any]) -> dict[str, Any]:
    if "slices" in attrs:
        return {"slices": (WHOLE, *attrs["slices"])}
    if "axes" in attrs:
        return {**attrs, "axes": tuple(axis + 1 for axis in attrs["axes"])}
    return {"axis": attrs["axis"] + 1}


def _source(g: Builder, slices: list[Node]) -> Any:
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
