"""A model's computation as a `Graph`, from which every file format is written.

`kusari.graph.operations` describes the operations that its nodes can be.
"""

from kusari.graph.capturing import capture
from kusari.graph.funcnode import as_funcnode, fake_as_funcnode
from kusari.graph.recording import name_value
from kusari.graph.structure import CaptureError, Dim, Graph, Node, Value

__all__ = [
    "CaptureError",
    "Dim",
    "Graph",
    "Node",
    "Value",
    "as_funcnode",
    "capture",
    "fake_as_funcnode",
    "name_value",
]
