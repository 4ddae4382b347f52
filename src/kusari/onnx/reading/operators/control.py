"""Branches and loops."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.graph import Value
from kusari.graph.lengths import ANY_RANK
from kusari.graph.operations.control import common_shape
from kusari.graph.recognizing import recognized
from kusari.graph.schema import OPERATIONS
from kusari.onnx.reading.operators.sequences import Run
from kusari.onnx.reading.operators.shapes import axis_of, concat, unsqueeze
from kusari.onnx.reading.registry import Refused, reads
from kusari.onnx.reading.translation import Scope, Translator

_FOREVER = 2**63 - 1


class _Body(Translator):
    """Translates a subgraph of the node that `outer` is converting."""

    def __init__(self, outer: Translator, scope: Scope) -> None:
        super().__init__(outer.source, is_body=True)
        self.path, self.origin, self.opsets = outer.path, outer.origin, outer.opsets
        self.names = Scope(lambda name: self._from(outer, scope[name]))

    def _from(self, outer: Translator, x: Any) -> Any:
        if isinstance(x, list | Run):  # a sequence, or part of one
            parts = [self._from(outer, each) for each in x]
            return Run(*parts) if isinstance(x, Run) else parts
        return x and self.inside(x, outer.follows_shapes(x))

    def results(self, graph: Any, inputs: Sequence[Any] = ()) -> list[Any]:
        self.names.update(zip((x.name for x in graph.input), inputs, strict=True))
        return self.read(graph, self.names, self.opsets, naming=False)


def _closed(g: Translator, bodies: Sequence[tuple[_Body, list[Value], list[Value]]]) -> Any:
    """Return the bodies' graphs, which take the same operands after their own inputs, and those."""
    if not all(isinstance(y, Value) for *_, outputs in bodies for y in outputs):
        raise Refused("a body that gives a sequence or an optional is not implemented")
    outside = list(dict.fromkeys(x for body, *_ in bodies for x in body.captured))
    graphs, used = [], set[Value]()
    for body, inputs, outputs in bodies:
        graph = recognized(body.graph([*inputs, *map(body.inside, outside)], outputs))
        used.update(x for node in graph.nodes for x in node.inputs)
        graphs.append(graph)
    # A weight whose twin has taken its place must not stay a parameter.
    operands = [
        x for x in outside if x.array is None or any(b.captured[x] in used for b, *_ in bodies)
    ]
    for graph, (body, inputs, _) in zip(graphs, bodies, strict=True):
        graph.inputs = [*inputs, *map(body.inside, operands)]
    return graphs, [x if x.array is None else g.inside(x) for x in operands]


def _added(g: Translator, op: str, inputs: list[Value], like: list[Value], **attrs: Any) -> Any:
    shapes = OPERATIONS[op].shape(*inputs, **attrs)
    outputs = [g.value_like(shape, y.dtype) for shape, y in zip(shapes, like, strict=True)]
    g.append(op, inputs, outputs, attrs)
    return tuple(outputs)


@reads("If")
def _if(g: Translator, condition: Value, then_branch: Any, else_branch: Any) -> Any:
    scope = g.scope
    if condition.kind == "constant":
        graph = then_branch if g.number(condition) else else_branch
        return tuple(g.read(graph, Scope(scope.__getitem__), g.opsets, naming=False))
    bodies = [(_Body(g, scope), graph) for graph in (then_branch, else_branch)]
    parts = [(body, list[Value](), body.results(graph)) for body, graph in bodies]
    (then, otherwise), operands = _closed(g, parts)
    attrs = {"then": then, "otherwise": otherwise, "by_shape": g.follows_shapes(condition)}
    ys = _added(g, "if", [condition, *operands], then.outputs, **attrs)
    if attrs["by_shape"] and all(body.follows_shapes(y) for body, _, ys in parts for y in ys):
        g.of_shapes.update(ys)
    return ys


def _appended(sequence: Any) -> Any:
    """Return what one step adds to a sequence."""
    if not isinstance(sequence, list) or len(sequence) != 2 or sequence[0] != Run(None):
        raise Refused("a loop may only append to a sequence, one array in each step")
    return sequence[1]


def _step(
    g: Translator,
    scope: Scope,
    graph: Any,
    states: Sequence[Any],
    scanned: Sequence[Value],
    shapes: Any,
) -> Any:
    """Translate a loop's body for states of `shapes`. What it appends to sequences comes last."""
    body = _Body(g, scope)
    number, flag = (body.value_like((), dtype, "input") for dtype in (np.int64, bool))
    body.of_shapes.add(number)
    given = [
        [Run(None)] if isinstance(x, list) else body.value_like(next(shapes), x.dtype, "input")
        for x in states
    ]
    rows = [body.value_like(common_shape(x)[1:], x.dtype, "input") for x in scanned]
    if scanned:
        going, *ys = flag, *body.results(graph, [*given, *rows])
    else:
        going, *ys = body.results(graph, [number, flag, *given])
    arrays = [(x, y) for x, y in zip(given, ys, strict=False) if isinstance(x, Value)]
    added = [_appended(y) for x, y in zip(given, ys, strict=False) if isinstance(x, list)]
    inputs = [number, flag, *(x for x, _ in arrays), *rows]
    return body, inputs, [_scalar(body, going), *(y for _, y in arrays), *ys[len(given) :], *added]


def _scalar(g: Translator, x: Value) -> Any:
    return x if x.shape == () else g("reshape", x, shape=())


def _looped(
    g: Translator,
    count: Value,
    going: Any,
    states: Sequence[Any],
    scanned: Sequence[Value],
    graph: Any,
) -> Any:
    """Add a Loop; or, with `scanned`, a Scan, whose body has no step number and no condition."""
    arrays = [x for x in states if isinstance(x, Value)]
    scope, shapes, carried = g.scope, list(map(common_shape, arrays)), len(arrays)
    for attempt in itertools.count():
        # A state's lengths count as fixed until the body turns out to change them.
        body, inputs, outputs = _step(g, scope, graph, states, scanned, iter(shapes))
        found = list(map(common_shape, inputs[2 : 2 + carried], outputs[1:]))
        if found == shapes:
            break
        shapes = found if attempt < 2 else [ANY_RANK] * carried
    if going is None:
        going, outputs[0] = g.constant(True, bool), inputs[1]
    is_counted = outputs[0] is inputs[1] or body.follows_shapes(outputs[0])
    (closed,), operands = _closed(g, [(body, inputs, outputs)])
    by_shape = is_counted and g.follows_shapes(count) and g.follows_shapes(going)
    attrs = {"body": closed, "carried": carried, "scanned": len(scanned), "by_shape": by_shape}
    operands = [count, _scalar(g, going), *arrays, *scanned, *operands]
    ys, end = (
        _added(g, "loop", operands, outputs[1:], **attrs),
        len(outputs) - 1 - len(states) + carried,
    )
    last, runs = iter(ys[:carried]), map(Run, ys[end:])
    return *([*x, next(runs)] if isinstance(x, list) else next(last) for x in states), *ys[
        carried:end
    ]


@reads("Loop")
def _loop(g: Translator, count: Any = None, going: Any = None, *states: Value, body: Any) -> Any:
    if count is None and going is None:
        raise Refused("it has neither a count nor a condition, so it would never end")
    return _looped(g, count or g.constant(_FOREVER, np.int64), going, states, (), body)


@reads("Scan")
def _any_scan(g: Translator, *xs: Any, directions: Any = None, **attrs: Any) -> Any:
    """In opset 8, every operand has a batch axis, and the sequences' lengths come first."""
    if g.version >= 9:
        return _scan(g, *xs, **attrs)
    lengths, *operands = xs
    batch = operands[0].shape[0]
    if lengths or not isinstance(batch, int) or (batch > 1 and attrs["body"].initializer):
        raise Refused("in opset 8, lengths, a free batch or inner weights are not implemented")
    g.check_parts(batch)
    attrs["scan_input_directions"] = directions or (0,) * attrs["num_scan_inputs"]
    results = []
    for i in range(batch):
        results.append(_scan(g, *(g.take(x, np.array(i), 0) for x in operands), **attrs))
    columns = zip(*results, strict=True)
    return tuple(concat(g, *(unsqueeze(g, y, [0]) for y in ys), axis=0) for ys in columns)


def _scan(g: Translator, *xs: Value, body: Any, num_scan_inputs: int, **attrs: Any) -> Any:
    carried = len(xs) - num_scan_inputs

    def layouts(side: str, count: int) -> Any:
        axes, backwards = (
            attrs.get(f"scan_{side}_{key}", (0,) * count) for key in ("axes", "directions")
        )
        return zip(axes, (-1 if each else 1 for each in backwards), strict=True)

    scanned = [
        g.cut(g.moveaxis(x, axis_of(axis, x.ndim), 0), 0, None, None, step)
        for x, (axis, step) in zip(xs[carried:], layouts("input", num_scan_inputs), strict=True)
    ]
    ys = _looped(g, g.size(scanned[0].shape[0], np.int64), None, xs[:carried], scanned, body)
    stacked = []
    for y, (axis, step) in zip(ys[carried:], layouts("output", len(ys) - carried), strict=True):
        if y.shape == ANY_RANK and (axis, step) != (0, 1):
            raise Refused("it must move an axis of a result whose rank depends on the data")
        stacked.append(
            y if y.shape == ANY_RANK else g.moveaxis(g.cut(y, 0, None, None, step), 0, axis)
        )
    return *ys[:carried], *stacked
