"""Draws the graph behind Variables in Graphviz's DOT language."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from kusari.autograd import FunctionNode, Variable, VariableNode

__all__ = ["ComputationalGraph", "build_computational_graph"]

Node: TypeAlias = VariableNode | FunctionNode
Edge: TypeAlias = tuple[Node, Node]
Style: TypeAlias = Mapping[str, Any] | str | None

_VARIABLE_STYLE = {"shape": "octagon", "fillcolor": "#E0E0E0", "style": "filled"}
_FUNCTION_STYLE = {"shape": "record", "fillcolor": "#6495ED", "style": "filled"}


def _quoted(value: object) -> str:
    return '"' + str(value).replace('"', '\\"') + '"'


def _plain_text(text: str, shape: object) -> str:
    """Escape whatever Graphviz would take for an escape, an entity or a record's field."""
    text = text.replace("\\", "\\\\").replace("&", "&amp;")
    if shape in ("record", "Mrecord"):
        text = re.sub(r"[{}|<>]", r"\\\g<0>", text)
    text = re.sub(r"\r\n|[\r\n]", r"\\n", text)
    return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text)


def _resolved(style: Style, default: Mapping[str, Any]) -> Mapping[str, Any] | None:
    if not isinstance(style, str):
        return style
    if style != "default":
        raise ValueError(f"A style is a dict of DOT attributes, None or 'default', not {style!r}.")
    return dict(default)


class ComputationalGraph:
    """Nodes and the edges between them. See `build_computational_graph` for the options."""

    def __init__(
        self,
        nodes: Iterable[Node],
        edges: Iterable[Edge],
        variable_style: Style = "default",
        function_style: Style = "default",
        rankdir: str = "TB",
        remove_variable: bool = False,
        show_name: bool = True,
    ) -> None:
        if rankdir not in ("TB", "BT", "LR", "RL"):
            raise ValueError(f"rankdir is {rankdir!r}; use 'TB', 'BT', 'LR' or 'RL'.")
        self.nodes, self.edges = list(nodes), list(edges)
        self.variable_style = _resolved(variable_style, _VARIABLE_STYLE)
        self.function_style = _resolved(function_style, _FUNCTION_STYLE)
        self.rankdir, self.remove_variable, self.show_name = rankdir, remove_variable, show_name

    def dump(self, format: str = "dot") -> str:
        """Return the graph as DOT text, which is the same for the same computation."""
        if format != "dot":
            raise NotImplementedError(f"The only format is 'dot', not {format!r}.")
        nodes, edges = self._functions_only() if self.remove_variable else (self.nodes, self.edges)
        numbers = {id(node): number for number, node in enumerate(nodes)}
        lines = [f"{numbers[id(node)]} [{self._attributes(node)}];" for node in nodes]
        lines += dict.fromkeys(f"{numbers[id(a)]} -> {numbers[id(b)]};" for a, b in edges)
        return "\n".join([f"digraph graphname{{rankdir={self.rankdir};", *lines, "}"])

    def _attributes(self, node: Node) -> str:
        label = str(node.label)
        if isinstance(node, VariableNode):
            style = {"shape": "oval", **(self.variable_style or {})}
            if self.show_name and node.name is not None:
                label = f"{node.name}: {label}"
        else:
            style = {"shape": "box", **(self.function_style or {})}
        attributes = {"label": _plain_text(label, style["shape"]), **style}
        return ",".join(f"{key}={_quoted(value)}" for key, value in attributes.items())

    def _functions_only(self) -> tuple[list[Node], list[Edge]]:
        readers = defaultdict(list)
        for source, target in self.edges:
            if isinstance(source, VariableNode):
                readers[id(source)].append(target)
        return (
            [node for node in self.nodes if not isinstance(node, VariableNode)],
            [(maker, reader) for maker, made in self.edges for reader in readers[id(made)]],
        )


def build_computational_graph(
    outputs: Any,
    remove_split: bool = True,
    variable_style: Style = "default",
    function_style: Style = "default",
    rankdir: str = "TB",
    remove_variable: bool = False,
    show_name: bool = True,
) -> ComputationalGraph:
    """Return the graph of everything that `outputs` were computed from.

    Args:
        outputs: A Variable, a VariableNode or a FunctionNode, or several.
        remove_split: Has no effect.
        variable_style: DOT attributes of the Variables; None leaves them plain.
        function_style: The same for the functions.
        rankdir: The direction of the drawing: "TB", "BT", "LR" or "RL".
        remove_variable: Draw the functions alone.
        show_name: Show the names of Variables.

    >>> graph = build_computational_graph(F.relu(kusari.Variable(np.ones(2))))
    >>> len(graph.nodes), len(graph.edges)
    (3, 2)
    """
    if isinstance(outputs, Variable | Node):
        outputs = [outputs]
    pending = [output.node if isinstance(output, Variable) else output for output in outputs]
    nodes: dict[int, Node] = {}
    edges: dict[tuple[int, int], Edge] = {}
    while pending:
        node = pending.pop()
        if not isinstance(node, Node):
            raise TypeError(
                f"A graph starts from Variables or their nodes, not from a {type(node).__name__}."
            )
        if id(node) in nodes:
            continue
        nodes[id(node)] = node
        sources = [node.creator_node] if isinstance(node, VariableNode) else node.inputs or ()
        for source in sources:
            if source is not None:
                edges[id(source), id(node)] = source, node
                pending.append(source)
    return ComputationalGraph(
        nodes.values(),
        edges.values(),
        variable_style,
        function_style,
        rankdir,
        remove_variable,
        show_name,
    )
