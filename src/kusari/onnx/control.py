"""Converters of branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.graph import Graph, Value
from kusari.graph.lengths import ANY_RANK
from kusari.onnx.writer import Writer, converts


def _subgraph(w: Writer, body: Graph, own: int, scanned: int, operands: Sequence[str]) -> Any:
    """Write a body. Its first `own` inputs are the subgraph's; it reads the rest from outside."""
    inner = w.nested(body)
    inputs, given = inner.graph.inputs[:own], inner.graph.inputs[own:]
    for i, (x, name) in enumerate(zip(given, operands, strict=True)):
        inner.names[x] = inner("Gather", name, inner.name(inputs[0])) if i < scanned else name
    for node in inner.graph.nodes:
        inner.write(node)

    def described(x: Value) -> Any:
        shape = (
            None if x.shape == ANY_RANK else [n if isinstance(n, int) else None for n in x.shape]
        )
        return w.helper.make_tensor_value_info(inner.name(x), w.type(x.dtype), shape)

    ends = (list(map(described, values)) for values in (inputs, inner.graph.outputs))
    return w.helper.make_graph(inner.nodes, w.unique(f"{w.prefix}/body"), *ends)


@converts("if")
def _if(w: Writer, condition: str, *operands: str, then: Graph, otherwise: Graph, **_: Any) -> Any:
    a, b = (_subgraph(w, body, 0, 0, operands) for body in (then, otherwise))
    return w("If", condition, outputs=len(then.outputs), then_branch=a, else_branch=b)


@converts("loop")
def _loop(w: Writer, *operands: str, body: Graph, carried: int, scanned: int, **_: Any) -> Any:
    own = 2 + carried
    subgraph = _subgraph(w, body, own, scanned, operands[own:])
    return w("Loop", *operands[:own], outputs=len(body.outputs) - 1, body=subgraph)
