"""Tells a model's weights from its other stored arrays. ONNX itself does not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kusari.graph import Value
from kusari.onnx.reading.standard import all_nodes, subgraphs
from kusari.onnx.reading.tensors import Tensors, is_plain

_TORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "PRelu", "LSTM", "GRU", "RNN")
_HUGE = 1e30  # what masks add in place of infinity


def _is_float(tensor: Any) -> bool:
    return tensor.data_type in (tensor.FLOAT, tensor.FLOAT16, tensor.DOUBLE)


def _is_mask(array: Any) -> bool:
    """Tell whether it hides by adding a huge negative number, or by a triangle of zeros."""
    lowest = float(array.min())
    if lowest == 0 and array.ndim > 1 and min(array.shape[-2:]) > 1:
        ones = np.ones(array.shape[-2:], bool)
        return any((array == part(ones)).all() for part in (np.tril, np.triu))
    return lowest <= -min(_HUGE, float(np.finfo(array.dtype).max))


class Weights:
    """Makes the Values of a model's initializers.

    Attributes:
        are_in_nodes: The exporter wrote the weights as Constant nodes.
    """

    def __init__(self, model: Any, tensors: Tensors) -> None:
        self.tensors, nodes = tensors, list(all_nodes(model.graph.node))
        graphs = [model.graph, *(graph for node in nodes for graph in subgraphs(node))]
        self._weighted = {
            name
            for node in nodes
            if node.op_type in _WEIGHTED or node.op_type.endswith("Normalization")
            for name in node.input[1:]
        }
        constants = {
            node.output[0]: each.t
            for node in nodes
            if node.op_type == "Constant" and node.output
            for each in node.attribute
            if _is_float(each.t)
        }
        has_floats = any(_is_float(tensor) for graph in graphs for tensor in graph.initializer)
        self.are_in_nodes = not has_floats and not self._weighted.isdisjoint(constants)
        # An exporter that writes plain numbers as nodes has no other use for initializers.
        self._numbers_are_weights = has_floats and any(not t.dims for t in constants.values())
        self._declared = {
            info.name: entry.value
            for info in model.graph.value_info
            for entry in getattr(info, "metadata_props", ())
            if entry.key == _TORCH_KIND
        }

    def _kind(self, name: str, array: Any) -> Any:
        if array.dtype.kind != "f" or not is_plain(array.dtype) or not array.size:
            return "constant"
        if name in self._declared:
            return {"PARAMETER": "parameter", "BUFFER": "buffer"}.get(
                self._declared[name], "constant"
            )
        if name in self._weighted:
            return "parameter"
        if array.size == 1 and not self._numbers_are_weights:
            return "constant"
        return "constant" if _is_mask(array) else "parameter"

    def value(self, name: str, array: Any) -> Value:
        return Value(name, array.shape, array.dtype, self._kind(name, array), array)

    def of(self, graph: Any) -> Iterator[Value]:
        for tensor in graph.initializer:
            yield self.value(tensor.name, self.tensors.read(tensor))
        for sparse in graph.sparse_initializer:
            yield self.value(sparse.values.name, self.tensors.read(sparse))
