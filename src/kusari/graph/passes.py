"""Functions from a graph to a new one. They change nothing in the old one, and share its Values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from kusari.graph.builder import Builder
from kusari.graph.lengths import symbols_in
from kusari.graph.schema import OPERATIONS
from kusari.graph.structure import Graph, Node, Value, unique_names


def substituted(graph: Graph, new: Mapping[Value, Value]) -> Graph:
    """Put other values in the places of some."""

    def swapped(values: list[Value]) -> list[Value]:
        return [new.get(value, value) for value in values]

    return replace(
        graph,
        inputs=swapped(graph.inputs),
        outputs=swapped(graph.outputs),
        nodes=[
            replace(n, inputs=swapped(n.inputs), outputs=swapped(n.outputs)) for n in graph.nodes
        ],
        symbols={name: (new.get(x, x), axis) for name, (x, axis) in graph.symbols.items()},
    )


def pruned(graph: Graph, keep_effects: bool = True) -> Graph:
    """Drop the nodes that no output needs. Even unused noise moves the random stream."""
    wanted, nodes = {*graph.inputs, *graph.outputs}, []
    for node in reversed(graph.nodes):
        if (keep_effects and node.effect) or not wanted.isdisjoint(node.outputs):
            nodes.append(node)
            wanted.update(node.inputs, node.outputs)
            lengths = *node.attrs.values(), *(y.shape for y in node.outputs)
            wanted.update(graph.symbols[name][0] for name in symbols_in(lengths))
    symbols = {name: place for name, place in graph.symbols.items() if place[0] in wanted}
    return replace(graph, nodes=nodes[::-1], symbols=symbols)


def without_statistics(graph: Graph, where: Callable[[Node], bool] = bool) -> Graph:
    """Let the nodes, or those chosen by `where`, leave running statistics as they are."""
    nodes = [n.pure() if n.effect == "statistics" and where(n) else n for n in graph.nodes]
    return replace(graph, nodes=nodes)


def without_idle_nodes(graph: Graph) -> Graph:
    """Drop the unnamed reshapes and broadcasts that do nothing at any size."""
    pinned = {*graph.outputs, *(value for value, _ in graph.symbols.values())}
    sources: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.op in ("reshape", "broadcast"):
            (x,), (y,) = node.inputs, node.outputs
            if x.shape == y.shape and y not in pinned and not y.name:
                sources[y] = sources.get(x, x)
    nodes = [node for node in graph.nodes if node.outputs[0] not in sources]
    return substituted(replace(graph, nodes=nodes), sources)


def with_weights_laid_out(graph: Graph) -> Graph:
    """Store a constant in the shape and order in which it is used, if there is only one."""
    uses = Counter([*graph.outputs, *(value for node in graph.nodes for value in node.inputs)])
    folded: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.op in ("reshape", "transpose") and node.outputs[0] not in graph.outputs:
            x = folded.get(node.inputs[0], node.inputs[0])
            if x.kind == "constant" and uses[node.inputs[0]] == 1:
                array = getattr(np, node.op)(x.array, *node.attrs.values())
                folded[node.outputs[0]] = replace(x, shape=array.shape, array=array)
    nodes = [node for node in graph.nodes if node.outputs[0] not in folded]
    return substituted(replace(graph, nodes=nodes), folded)


def decomposed(graph: Graph, keeps: Callable[[Node], bool] = lambda node: False) -> Graph:
    """Replace each node that has parts by those, again and again, unless `keeps` says otherwise."""
    nodes, pending, symbols = [], graph.nodes[::-1], dict(graph.symbols)
    originals: dict[Value, Value] = {}
    while pending:
        node = pending.pop()
        parts = None if node.foreign or keeps(node) else OPERATIONS[node.op].parts
        if parts is None:
            nodes.append(node)
            continue
        g = Builder(symbols)
        g.path, g.line, g.origin = node.path, node.line, node.origin
        results = parts(g, *node.inputs, **node.attrs)
        for y, old in zip(
            results if type(results) is list else [results], node.outputs, strict=True
        ):
            y = g.cast(y, old.dtype)
            y = y if y in g.producers and y not in originals else g("identity", y)
            originals[y] = originals.get(old, old)
        pending += reversed(g.nodes)
    return named(substituted(replace(graph, nodes=nodes, symbols=symbols), originals))


def named(graph: Graph) -> Graph:
    """Give each node and value that has no name one of its own, from the path of its link."""
    unique, unique_node = unique_names(), unique_names()
    wishes = {x: x.name or f"Input_{i}" for i, x in enumerate(graph.inputs)}
    wishes.update((y, y.name or f"Output_{i}") for i, y in enumerate(graph.outputs))
    nodes = []
    for node in graph.nodes:
        name = unique_node(node.name or f"{node.path.rstrip('/')}/{node.kind}")
        nodes.append(replace(node, name=name))
        for values, default in (node.inputs, f"{name}/constant"), (node.outputs, name):
            for value in values:
                wishes.setdefault(value, value.name or default)
    names = {value: unique(wishes[value]) for value in sorted(wishes, key=lambda v: not v.name)}
    renamed = {value: replace(value, name=n) for value, n in names.items() if n != value.name}
    return substituted(replace(graph, nodes=nodes), renamed)


def for_export(graph: Graph, keeps: Callable[[Node], bool]) -> Graph:
    """Return what a file holds: the outputs' computation, in the operations that it `keeps`."""
    return decomposed(pruned(without_statistics(graph), keep_effects=False), keeps)
