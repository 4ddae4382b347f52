"""Writes a model as Caffe's two files."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kusari.configuration import no_backprop_mode, using_config
from kusari.exporters.caffe_layers import OPERATIONS, Writer
from kusari.graph import Graph, capture, passes
from kusari.graph.replay import difference, to_host
from kusari.links.caffe.function import from_net
from kusari.links.caffe.schema import protobuf
from kusari.utils.files import PathLike, replacing

__all__ = ["ExportError", "export"]


class ExportError(ValueError, RuntimeError):
    """Caffe's layers cannot express the model."""


def _checked_net(graph: Graph, name: str) -> Any:
    graph = passes.for_export(graph, lambda node: node.op in OPERATIONS)
    writer = Writer(graph, name)
    if writer.refused:
        listed = "; ".join(dict.fromkeys(map(str, writer.refused)))
        raise ExportError(f"Caffe has no layer for: {listed}. Export to ONNX in that case.")
    with using_config("train", False), using_config("dtype", "float32"), no_backprop_mode():
        chain = from_net(writer.net, "the export")
        for sample in graph.samples:
            arrays = (to_host(x).astype("f") for x in sample.inputs)
            inputs = {writer.blobs[x]: array for x, array in zip(graph.inputs, arrays, strict=True)}
            results = chain(inputs, [writer.blobs[y] for y in graph.outputs])
            for y, wanted in zip(results, sample.outputs, strict=True):
                if fault := difference(to_host(y).astype(wanted.dtype), wanted):
                    raise ExportError(f"The Caffe model differs from the original: {fault}.")
    return writer.net


def export(
    model: Callable[..., Any],
    args: Any,
    directory: PathLike | None = None,
    export_params: bool = True,
    graph_name: str = "Graph",
) -> None:
    """Write a model, in test mode, as ``chainer_model.prototxt`` and ``chainer_model.caffemodel``.

    The layers are read back and compared with the model before anything is written. The input is
    called "data". A layer and its output are named after the function and its depth, such as
    "Softmax-12-1".

    Args:
        model: A link or a function that returns Variables.
        args: An example of the input, or a list of them if there are several.
        directory: Where the files go. It is made if need be. None only checks the model.
        export_params: If false, only the ``.prototxt`` is written.
        graph_name: The network's name in the files.

    Raises:
        ExportError: The message lists each function that Caffe has no layer for.
    """
    net = _checked_net(capture(model, args, variable_batch_size=False), graph_name)
    if directory is None:
        return
    os.makedirs(directory, exist_ok=True)
    weights = net.SerializeToString() if export_params else None
    for layer in net.layer:
        layer.ClearField("blobs")
    with replacing(Path(directory, "chainer_model.prototxt")) as text:
        Path(text).write_text(protobuf("text_format").MessageToString(net), "utf-8")
        if weights is not None:
            with replacing(Path(directory, "chainer_model.caffemodel")) as scratch:
                Path(scratch).write_bytes(weights)
