"""A model's computation as a `Graph`, which leads to and from files. See docs/graph.md."""

from kusari.graph import operations  # noqa: F401
from kusari.graph.capturing import capture
from kusari.graph.funcnode import as_funcnode, fake_as_funcnode
from kusari.graph.lengths import Dim
from kusari.graph.link import GraphLink
from kusari.graph.recording import name_value, trace
from kusari.graph.schema import define
from kusari.graph.structure import CaptureError, Graph, Node, Value

__all__ = [
    "CaptureError",
    "Dim",
    "Graph",
    "GraphLink",
    "Node",
    "Value",
    "as_funcnode",
    "capture",
    "define",
    "fake_as_funcnode",
    "name_value",
    "trace",
]
