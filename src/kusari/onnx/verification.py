"""Holds an ONNX model against the model that it came from."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kusari.backend import get_device_from_array
from kusari.configuration import no_backprop_mode
from kusari.graph import Graph
from kusari.graph.replay import difference, to_host
from kusari.graph.state import seeded
from kusari.kernels.native import get_num_threads
from kusari.onnx.assembly import Assembled
from kusari.onnx.onnx_helper import load_onnx
from kusari.onnx.writer import ExportError
from kusari.utils.extras import MissingExtraError, require

TOLERANCE = 1e-4


class UnverifiedWarning(UserWarning):
    """An export could not be compared with its model in full."""


def _warn(message: str) -> None:
    warnings.warn(message, UnverifiedWarning, stacklevel=5)


def _source(proto: Any, folder: str | None) -> Any:
    """Return the model as bytes, or as a file beside its external data."""
    if folder is None:
        return proto.SerializeToString()
    Path(path := os.path.join(folder, "checked")).write_bytes(proto.SerializeToString())
    return path


class _Runtime:
    def __init__(self, graph: Graph, made: Assembled, source: Any) -> None:
        runtime = require("onnxruntime", "onnx", "Verifying an export")
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = runtime.InferenceSession(source, options, ["CPUExecutionProvider"])
        self.graph, self.made = graph, made

    def __call__(self, inputs: Sequence[Any]) -> dict[str, Any]:
        names = [self.made.names[value] for value in self.graph.inputs]
        feeds = {**self.made.feeds, **dict(zip(names, map(to_host, inputs), strict=True))}
        try:
            results = self.session.run(None, feeds)
        except Exception as error:
            shapes = [x.shape for x in inputs]
            raise ExportError(f"onnxruntime fails on inputs of {shapes}: {error}") from error
        return {y.name: array for y, array in zip(self.session.get_outputs(), results, strict=True)}


def _check_layers(graph: Graph, made: Assembled, folder: str | None) -> None:
    """Give each layer the runtime's own operands, so that rounding cannot add up."""
    outputs, count = made.proto.graph.output, len(graph.outputs)
    for value in dict.fromkeys(value for node in graph.nodes for value in node.outputs):
        if value not in graph.outputs:
            outputs.add(name=made.names[value])
    try:
        run = _Runtime(graph, made, _source(made.proto, folder))
    finally:
        del outputs[count:]
    for inputs, _ in graph.samples:
        found = run(inputs)
        found.update(zip(map(made.names.get, graph.inputs), map(to_host, inputs), strict=True))  # type: ignore[arg-type]
        for node, results in graph.steps([x.copy() for x in inputs]):
            read = [found[made.names[x]] for x in node.inputs if x.array is None]
            floor = max((float(abs(x[np.isfinite(x)]).max(initial=0)) for x in read), default=0)
            for value, y in zip(node.outputs, results, strict=True):
                theirs = found[made.names[value]]
                if how := difference(theirs, y, TOLERANCE, floor):
                    advice = (
                        "Correct its converter" if node.foreign else "Try another opset_version"
                    )
                    raise ExportError(
                        f"The first layer that differs in onnxruntime is {node}, on inputs of "
                        f"{[x.shape for x in inputs]}: {how}. {advice}, or pass verify=False to "
                        "get the file as it is."
                    )
                y.array = get_device_from_array(y.array).send(theirs)


def _unknown_operators(proto: Any) -> list[str]:
    defs = load_onnx().defs
    kinds = {(node.op_type, node.domain) for node in proto.graph.node}
    return sorted(".".join(filter(None, kind[::-1])) for kind in kinds if not defs.has(*kind))


def check(made: Assembled, folder: str | None) -> None:
    """Run ``onnx.checker``, unless the model has operators of its own in ONNX's domain."""
    checker = load_onnx().checker
    if all("." in name for name in _unknown_operators(made.proto)):
        try:
            checker.check_model(_source(made.proto, folder))
        except checker.ValidationError as error:
            raise ExportError(f"onnx.checker refuses the model: {error}") from error


def compare(graph: Graph, made: Assembled, folder: str | None) -> None:
    """Raise unless onnxruntime gives the model's results. Warn if it cannot be asked."""
    try:
        run = _Runtime(graph, made, _source(made.proto, folder))
    except MissingExtraError as error:
        return _warn(f"The export was not verified. {error}")
    except Exception as error:
        if unknown := _unknown_operators(made.proto):
            return _warn(f"The export was not verified: onnxruntime lacks the operators {unknown}.")
        if "NOT_IMPLEMENTED" in str(error):
            return _warn(f"The export was not verified: onnxruntime lacks a kernel for it. {error}")
        raise ExportError(f"onnxruntime refuses the model: {error}") from error
    pairs = []
    for inputs, outputs in graph.samples:
        try:
            found = run(inputs)
        except ExportError as error:
            if "does not support double" not in str(error):
                raise
            return _warn(f"The export was not verified. {error}")
        pairs += [
            (found[made.names[y]], wanted) for y, wanted in zip(graph.outputs, outputs, strict=True)
        ]
    del run
    if graph.is_random:  # it runs, and its twin without noise is compared
        return None
    close = not any(difference(*pair, TOLERANCE, 0) for pair in pairs)
    if close and not any(node.foreign for node in graph.nodes):
        return None
    with no_backprop_mode(), seeded(0), np.errstate(all="ignore"):
        _check_layers(graph, made, folder)
    if how := next(filter(None, (difference(*pair, 100 * TOLERANCE) for pair in pairs)), None):
        _warn(f"Each layer agrees in onnxruntime, but the model magnifies rounding errors: {how}.")
    return None
