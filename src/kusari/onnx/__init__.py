"""Load ONNX models as links, and export models, each checked before it is written."""

from kusari.graph import CaptureError, as_funcnode, fake_as_funcnode
from kusari.onnx import context, onnx_helper, replace_func
from kusari.onnx.exporting import export, export_graph, export_testcase
from kusari.onnx.reading import load
from kusari.onnx.verification import UnverifiedWarning
from kusari.onnx.writer import MAXIMUM_OPSET_VERSION, MINIMUM_OPSET_VERSION, ExportError

__all__ = [
    "MAXIMUM_OPSET_VERSION",
    "MINIMUM_OPSET_VERSION",
    "CaptureError",
    "ExportError",
    "UnverifiedWarning",
    "as_funcnode",
    "context",
    "export",
    "export_graph",
    "export_testcase",
    "fake_as_funcnode",
    "load",
    "onnx_helper",
    "replace_func",
]
