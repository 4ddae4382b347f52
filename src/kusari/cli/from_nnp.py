"""Converts a network of an NNP file to ONNX."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from kusari import nnp, onnx
from kusari.autograd import as_array
from kusari.cli.reading import limits_of
from kusari.graph import Graph, capture, passes
from kusari.graph.replay import difference
from kusari.nnp.fillers import filled
from kusari.onnx.onnx_helper import load_onnx
from kusari.utils.extras import require
from kusari.utils.files import replacing


def _shape(variable: nnp.NnpVariable, batch: Any) -> tuple[Any, ...]:
    return tuple(batch if i in variable.batch_axes else n for i, n in enumerate(variable.shape))


def _example(variable: nnp.NnpVariable, batch: int, rng: Any) -> Any:
    """Return values that logarithms, probabilities and tables of any size accept."""
    return rng.uniform(0.05, 0.95, _shape(variable, batch)).astype(variable.dtype)


def _runs_at(network: nnp.NnpNetwork, *sizes: int) -> bool:
    try:
        return all(network._shapes_at(size) is not None for size in sizes)
    except nnp.NnpError:
        return False


def _captured(network: nnp.NnpNetwork, is_free: bool, defaults: dict[str, Any]) -> Graph:
    inputs, rng = network.inputs, np.random.default_rng(0)
    batch = 2 if is_free else network.batch_size
    examples = {name: _example(variable, batch, rng) for name, variable in inputs.items()}
    shapes = [_shape(variable, "batch") for variable in inputs.values()] if is_free else None

    def model(given: dict[str, Any]) -> Any:
        # Adding zeros spreads a default's single row over the batch.
        spread = {name: given[name] + np.zeros_like(given[name].array) for name in defaults}
        return network({**given, **spread})

    graph = capture(model, (examples,), variable_batch_size=False, shapes=shapes)
    _name_as_in_file(graph, network)
    return passes.with_weights_laid_out(graph)


def _name_as_in_file(graph: Graph, network: nnp.NnpNetwork) -> None:
    variables = network.variables
    weights = {id(as_array(each.value)): name for name, each in variables.items()}
    for value in graph.stored:
        # The exporter would spell a parameter's name in its own way.
        value.name, value.kind = weights.get(id(value.array), value.name), "constant"
    for value, name in zip(
        graph.inputs + graph.outputs, [*network.inputs, *network.outputs], strict=True
    ):
        value.name = name
    for node in graph.nodes:
        node.name = node.outputs[0].name


def _defaults(network: nnp.NnpNetwork, is_free: bool) -> dict[str, Any]:
    """Return the values of the generators that are not random, for a batch of 1 if it is free."""
    inputs = network.inputs.values()
    if is_free and next(each for each in inputs if each.batch_axes).generator:
        return {}  # that input tells the batch size
    return {
        each.name: filled(each.generator, _shape(each, 1 if is_free else network.batch_size))
        for each in inputs
        if each.generator and each.generator.type in ("Constant", "Range")
        if each.dtype == np.float32 and len(each.shape) - 1 not in each.batch_axes
    }


def _add_defaults(proto: Any, defaults: dict[str, Any], graph: Graph) -> None:
    """An input that also has an initializer may be left out."""
    for entry in (entry for entry in proto.graph.input if entry.name in defaults):
        array = load_onnx().numpy_helper.from_array(defaults[entry.name], entry.name)
        proto.graph.initializer.append(array)
        for length in entry.type.tensor_type.shape.dim:
            if length.dim_param:
                length.dim_param = f"{entry.name}_batch"
    runtime = require("onnxruntime", "onnx", "Verifying a conversion")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    session = runtime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    given = dict(zip((x.name for x in graph.inputs), graph.samples[-1].inputs, strict=True))
    found = session.run(None, {name: x for name, x in given.items() if name not in defaults})
    wanted = graph.run([np.broadcast_to(defaults.get(n, x), x.shape) for n, x in given.items()])
    if not graph.is_random and (fault := next(filter(None, map(difference, found, wanted)), None)):
        raise onnx.ExportError(f"Without the inputs {list(defaults)}, the result is {fault}.")


def convert(args: argparse.Namespace) -> tuple[Graph, Collection[str]]:
    """Write the file, and return its graph and its optional inputs."""
    if Path(args.target).suffix.lower() != ".onnx":
        raise ValueError(f"The file to write must end in .onnx, but is {args.target}.")
    require("onnxruntime", "onnx", "Verifying a conversion")
    loader = nnp.NnpLoader(args.source, parameters=args.parameters, **vars(limits_of(args)))
    edits = nnp.NnpNetworkPass()
    edits.use_up_to(*args.up_to)
    for name in args.remove:
        edits.remove_and_rewire(name)
    network = loader.get_network(args.network, args.batch_size, edits)
    if not network.inputs:
        raise ValueError("The network has no inputs, so it cannot be captured.")
    is_free = args.batch_size is None and any(each.batch_axes for each in network.inputs.values())
    if is_free and not _runs_at(network, 2, 3):
        is_free = False
        warnings.warn(f"The network only runs at a batch of {network.batch_size}.", stacklevel=1)
    defaults = _defaults(network, is_free)
    try:
        graph = _captured(network, is_free, defaults)
    except onnx.CaptureError as error:
        for step in network._plan.steps:
            if step.type == "ImageAugmentation":
                raise ValueError(
                    f"ONNX cannot draw as the {step} does. Leave it out with --remove."
                ) from error
        advice = " --batch-size N fixes the batch size." * is_free
        raise ValueError(f"The network cannot be converted. {error}{advice}") from error
    proto = onnx.export_graph(graph, opset_version=args.opset)
    if defaults:
        _add_defaults(proto, defaults, graph)
    with replacing(args.target) as scratch:
        Path(scratch).write_bytes(proto.SerializeToString())
    return graph, defaults
