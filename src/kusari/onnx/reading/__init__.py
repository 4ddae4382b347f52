"""Reads an ONNX model into a graph. docs/graph.md tells how."""

from kusari.onnx.reading.loading import load

__all__ = ["load"]
