"""A Link that owns a graph's weights, and runs it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Parameter, Variable, peek
from kusari.graph import passes
from kusari.graph.recognizing import recognized
from kusari.graph.replay import Replay, compute
from kusari.graph.structure import Graph, Node, Value, one_or_tuple, unique_names
from kusari.graph.trees import is_operand
from kusari.links.link import Link
from kusari.links.watching import is_sought
from kusari.utils.type_check import InvalidType


class GraphLayer(Link):
    """Computes one node from all its inputs and attributes. Without a node, it passes one on."""

    _path_in_weight_names = False

    def __init__(self, name: str, node: Node | None = None) -> None:
        super().__init__()
        self.name, self.node = name, node

    def forward(self, *xs: Variable, as_node: Node | None = None, **attrs: Any) -> Any:
        node = as_node or self.node
        if self._is_frozen and node is not None and node.op == "batch_norm_training":
            x, gamma, beta, mean, var = xs
            return F.fixed_batch_normalization(
                x, gamma, beta, mean, var, attrs["eps"], attrs["axes"]
            )
        ys = xs if node is None else compute(node, xs, attrs)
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


def _results(graph: Graph | None) -> dict[str, Value]:
    nodes = graph.nodes if graph else ()
    return {y.name.strip("/"): y for node in nodes for y in node.outputs if y.name}


def _on_blanks(graph: Graph, blanks: dict[Value, Value]) -> Graph:
    """Put the blanks in place of the same weights. Any other weight becomes a constant."""
    by_array = {id(x.array): blank for x, blank in blanks.items()}
    weights = (x for x in graph.stored if x.kind != "constant")
    new = {x: by_array.get(id(x.array)) or replace(x, kind="constant") for x in weights}
    return passes.substituted(graph, new)


def _as_input(x: Any, value: Value) -> Any:
    """Integers of any width stand for wide ones, and floats for floats."""
    if not is_operand(x) or x.dtype == value.dtype or x.dtype.kind == value.dtype.kind == "f":
        return x
    if x.dtype.kind in "iu" and value.dtype in (np.int32, np.int64):
        return F.cast(x, value.dtype)
    raise InvalidType(f"The input {value.name} must be {value.dtype}, not {x.dtype}. Convert it.")


class GraphLink(Link):
    """Runs a `Graph` on inputs given by position or by name, and arranges the outputs as it does.

    Each result has a child link of its name, for hooks, `kusari.pick` and summaries. A weight
    belongs to the first child that reads it, but is listed and saved under its own name alone. The
    graph's Parameters and buffers are shared, not copied.

    Args:
        graph: What it runs.
        spelled_out: The same computation in smaller steps, on the same weights. Its named results
            can be picked and hooked too; only then is it run.

    >>> model = kusari.Sequential(L.Linear(3, 4), F.relu, L.Linear(4, 2))
    >>> link = GraphLink(kusari.graph.capture(model, np.ones((2, 3), "f")))
    >>> kusari.pick(link, "relu")(np.ones((5, 3), "f")).shape, link.count_params()
    ((5, 4), 26)
    """

    def __init__(self, graph: Graph, spelled_out: Graph | None = None) -> None:
        super().__init__()
        graph = passes.named(replace(graph, samples=[]))
        # Copies of this link share the graph, so it holds no weights.
        blanks = {
            value: Value(value.name, value.shape, value.dtype, value.kind)
            for value in graph.stored
            if value.kind != "constant"
        }
        self._graph = passes.substituted(graph, blanks)
        self._spelled_out = spelled_out and _on_blanks(spelled_out, blanks)
        self._sent: tuple[Any, dict[Value, Any]] = None, {}
        self._inner_layers: dict[str, GraphLayer] = {}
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
        name = name.strip("/")
        if (layer := self._layers.get(name, self._inner_layer(name))) is None:
            raise KeyError(name)
        return layer

    def _inner_layer(self, name: str) -> GraphLayer | None:
        """Return the layer of a result that only the spelled-out graph has. It is no child."""
        is_new = name not in self._layers and name not in self._inner_layers
        if is_new and name in _results(self._spelled_out):
            self._inner_layers[name] = GraphLayer(name)
        return self._inner_layers.get(name)

    def _weights(self) -> dict[Value, Any]:
        return {x: getattr(self._layers[name], at) for x, (name, at) in self._homes.items()}

    def _constants(self) -> dict[Value, Any]:
        """Return the constants on a GPU, where they are sent once."""
        if self.xp is np:
            return {}
        if self._sent[0] != self.device:
            self._sent = self.device, {x: self.device.send(x.array) for x in self._graph.stored}
        return self._sent[1]

    def _bound(self, graph: Graph) -> Graph:
        bound = {}
        for x, held in self._weights().items():
            name, attribute = self._homes[x]
            parameter = held if x.kind == "parameter" else None
            owner = self._layers[name], attribute
            bound[x] = replace(x, array=peek(held), parameter=parameter, owner=owner)
        return passes.substituted(graph, bound)

    @property
    def graph(self) -> Graph:
        """The graph, with the weights that this link has now."""
        return self._bound(self._graph)

    def up_to(self, *names: str) -> GraphLink:
        """Return a link on the same weights that computes only the named results."""
        keys = {name.strip("/") for name in names}
        is_spelled_out = self._spelled_out and keys <= _results(self._spelled_out).keys()
        graph = self._bound((is_spelled_out and self._spelled_out) or self._graph)
        results = _results(graph)
        if not names or not keys <= results.keys():
            raise ValueError(f"Cannot stop at {names}: the results include {list(results)[:10]}.")
        outputs = [results[name.strip("/")] for name in names]
        cut = passes.pruned(replace(graph, outputs=outputs, pack=one_or_tuple), keep_effects=False)
        return GraphLink(recognized(cut), cut) if is_spelled_out else GraphLink(cut)

    def forward(self, /, *args: Any, **named: Any) -> Any:
        names = [x.name for x in self._graph.inputs]
        if len(args) > len(names) or named.keys() != set(names[len(args) :]):
            raise TypeError(
                f"The inputs are {names}, but got {len(args)} by position and {list(named)}."
            )
        inputs = [*args, *(named[name] for name in names[len(args) :])]
        inputs = list(map(_as_input, inputs, self._graph.inputs))
        graph, apply, inner = self._graph, self._through_layers, self._inner_layers.items()
        watched = [name for name, layer in inner if layer.local_link_hooks or is_sought(layer)]
        if watched and (whole := self._spelled_out):
            outputs = [*whole.outputs, *map(_results(whole).__getitem__, watched)]
            graph, apply = passes.pruned(replace(whole, outputs=outputs)), self._step_by_step
        results = Replay(graph, inputs, self._constants() | self._weights(), apply).outputs()
        return self._graph.pack(results[: len(self._graph.outputs)])

    def _step_by_step(self, node: Node, xs: Any, attrs: dict[str, Any]) -> list[Any]:
        names = [y.name.strip("/") for y in node.outputs]
        layers = [self._layers.get(name, self._inner_layers.get(name)) for name in names]
        if len(layers) == 1 and layers[0] is not None:
            return [layers[0](*xs, as_node=node, **attrs)]
        pairs = zip(layers, compute(node, xs, attrs), strict=True)
        return [y if layer is None else layer(y) for layer, y in pairs]

    def _through_layers(self, node: Node, xs: Any, attrs: dict[str, Any]) -> list[Any]:
        out = self._layers[self._names[node]](*xs, **attrs)
        if len(node.outputs) == 1:
            return [out]
        return [self._layers[self._names[y]](x) for y, x in zip(node.outputs, out, strict=True)]

    def _named_children(self) -> list[tuple[str, Link]]:
        return list(self._layers.items())

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Parameter]]:
        for layer in self._layers.values():
            yield from layer.namedparams(include_uninit)

    def serialize(self, serializer: Any) -> None:
        for layer in self._layers.values():
            layer.serialize(serializer)

    def device_resident_accept(self, visitor: Any) -> None:
        super().device_resident_accept(visitor)
        self._sent = None, {}  # so that a link which leaves a GPU keeps nothing there

    def _detach_from_original(self) -> None:
        super()._detach_from_original()
        self._layers = {name: layer.copy() for name, layer in self._layers.items()}
        self._inner_layers = {name: layer.copy() for name, layer in self._inner_layers.items()}
        for name, layer in (self._layers | self._inner_layers).items():
            layer.name = name
