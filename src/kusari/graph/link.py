"""A Link that owns a graph's weights, and runs it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import kusari.functions as F
from kusari.autograd import Parameter, Variable, as_variable, peek
from kusari.graph import passes
from kusari.graph.replay import Replay, compute
from kusari.graph.structure import Graph, Node, Value, one_or_tuple, unique_names
from kusari.links.link import Link


class GraphLayer(Link):
    """Computes one node from all its inputs and attributes. Without a node, it passes one on."""

    _path_in_weight_names = False

    def __init__(self, name: str, node: Node | None = None) -> None:
        super().__init__()
        self.name, self.node = name, node

    def forward(self, *xs: Variable, **attrs: Any) -> Any:
        if self._is_frozen and self.node is not None and self.node.op == "batch_norm_training":
            x, gamma, beta, mean, var = xs
            return F.fixed_batch_normalization(
                x, gamma, beta, mean, var, attrs["eps"], attrs["axes"]
            )
        ys = xs if self.node is None else compute(self.node, xs, attrs)
        return ys[0] if len(ys) == 1 else tuple(ys)

    def hold(self, weight: Value) -> str:
        """Register a parameter or buffer, and return the name of its attribute."""
        name, held = weight.name.strip("/"), weight.live
        while hasattr(self, name):
            name += "_"
        if weight.kind == "parameter":
            vars(self)[name] = held if isinstance(held, Parameter) else Parameter(held, name=name)
            self._params.add(name)
        else:
            self.add_persistent(name, held)
        return name

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        if self.node is not None:
            yield from {"op": self.node.kind, **self.node.attrs}.items()


class GraphLink(Link):
    """Runs a `Graph` on inputs given by position or by name, and arranges the outputs as it does.

    Each result has a child link of its name, for hooks, `kusari.pick` and summaries. A weight
    belongs to the first child that reads it, but is listed and saved under its own name alone. The
    graph's Parameters and buffers are shared, not copied.

    >>> model = kusari.Sequential(L.Linear(3, 4), F.relu, L.Linear(4, 2))
    >>> link = GraphLink(kusari.graph.capture(model, np.ones((2, 3), "f")))
    >>> kusari.pick(link, "relu")(np.ones((5, 3), "f")).shape, link.count_params()
    ((5, 4), 26)
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        graph = passes.named(replace(graph, samples=[]))
        # Copies of this link share the graph, so it holds no weights.
        blanks = {
            value: Value(value.name, value.shape, value.dtype, value.kind)
            for value in graph.stored
            if value.kind != "constant"
        }
        self._graph = passes.substituted(graph, blanks)
        self._layers: dict[str, GraphLayer] = {}
        self._names: dict[Node | Value, str] = {}
        self._homes: dict[Value, tuple[str, str]] = {}
        unique = unique_names()
        for node in self._graph.nodes:
            for y in node.outputs:
                name = self._names[y] = unique(y.name.strip("/"))
                self._layers[name] = GraphLayer(name)
        for node, original in zip(self._graph.nodes, graph.nodes, strict=True):
            is_single = len(node.outputs) == 1
            name = self._names[node.outputs[0]] if is_single else unique(node.name.strip("/"))
            self._names[node], self._layers[name] = name, GraphLayer(name, node)
            for x in original.inputs:
                if x in blanks and blanks[x] not in self._homes:
                    self._homes[blanks[x]] = name, self._layers[name].hold(x)

    def __getitem__(self, name: str) -> GraphLayer:
        return self._layers[name.strip("/")]

    def _weights(self) -> dict[Value, Any]:
        return {x: getattr(self._layers[name], at) for x, (name, at) in self._homes.items()}

    @property
    def graph(self) -> Graph:
        """The graph, with the weights that this link has now."""
        bound = {}
        for x, held in self._weights().items():
            name, attribute = self._homes[x]
            parameter = held if x.kind == "parameter" else None
            owner = self._layers[name], attribute
            bound[x] = replace(x, array=peek(held), parameter=parameter, owner=owner)
        return passes.substituted(self._graph, bound)

    def up_to(self, *names: str) -> GraphLink:
        """Return a link on the same weights that computes only the named results."""
        graph = self.graph
        results = {y.name.strip("/"): y for node in graph.nodes for y in node.outputs}
        if not names or not all(name.strip("/") in results for name in names):
            raise ValueError(f"Cannot stop at {names}: the results include {list(results)[:10]}.")
        outputs = [results[name.strip("/")] for name in names]
        cut = replace(graph, outputs=outputs, pack=one_or_tuple)
        return GraphLink(passes.pruned(cut, keep_effects=False))

    def forward(self, /, *args: Any, **named: Any) -> Any:
        names = [x.name for x in self._graph.inputs]
        if len(args) > len(names) or named.keys() != set(names[len(args) :]):
            raise TypeError(
                f"The inputs are {names}, but got {len(args)} by position and {list(named)}."
            )
        inputs = [*args, *(named[name] for name in names[len(args) :])]
        replay = Replay(self._graph, inputs, self._weights(), self._through_layers)
        return self._graph.pack(replay.outputs())

    def _through_layers(self, node: Node, xs: Any, attrs: dict[str, Any]) -> list[Variable]:
        out = self._layers[self._names[node]](*xs, **attrs)
        if len(node.outputs) == 1:
            return [as_variable(out)]
        return [self._layers[self._names[y]](x) for y, x in zip(node.outputs, out, strict=True)]

    def _named_children(self) -> list[tuple[str, Link]]:
        return list(self._layers.items())

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Parameter]]:
        for layer in self._layers.values():
            yield from layer.namedparams(include_uninit)

    def serialize(self, serializer: Any) -> None:
        for layer in self._layers.values():
            layer.serialize(serializer)

    def _detach_from_original(self) -> None:
        super()._detach_from_original()
        self._layers = {name: layer.copy() for name, layer in self._layers.items()}
        for name, layer in self._layers.items():
            layer.name = name
