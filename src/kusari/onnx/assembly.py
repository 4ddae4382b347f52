"""Turns a Graph into an ONNX model."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import kusari
import kusari.onnx.control
import kusari.onnx.layers
from kusari.autograd import Variable
from kusari.configuration import force_backprop_mode
from kusari.graph import Graph, Node, Value
from kusari.graph.lengths import ANY_RANK
from kusari.graph.replay import to_host
from kusari.graph.state import seeded
from kusari.onnx import onnx_helper
from kusari.onnx.context import Context, FunctionConverterParams
from kusari.onnx.writer import Converter, ExportError, Writer, converter_of

LARGEST_MESSAGE = 2**31 - 2**26
"""Protobuf's limit, less room for the nodes."""


def _roi_pooling(params: FunctionConverterParams) -> Any:
    f, (x, rois), nodes = params.func, params.input_names, onnx_helper.GraphBuilder()
    # Runtimes round halves away from zero, and Kusari to even.
    scales = params.context.add_const(
        np.array([1, *[f.spatial_scale] * 4], f.inputs[1].dtype), "scales"
    )
    pixels = nodes.op("Round", [nodes.op("Mul", [rois, scales])])
    nodes.op("MaxRoiPool", [x, pixels], pooled_shape=(f.outh, f.outw))
    return nodes.nodes(params.output_names)


@dataclass(frozen=True)
class Options:
    """The arguments of `export` that shape the file."""

    model: Any
    opset: int
    graph_name: str
    export_params: bool
    converters: Mapping[str, Converter]
    opset_imports: Mapping[str, int]


@dataclass(frozen=True)
class Assembled:
    """An ONNX model.

    Attributes:
        names: The name that each value of the graph has in it.
        feeds: The weights that are inputs.
        external: The arrays that it expects in a data file, by offset.
    """

    proto: Any
    names: dict[Value, str]
    feeds: dict[str, Any]
    external: dict[int, Any]


class _Externals:
    """Calls the users' converters, with nodes that have been applied to the example."""

    def __init__(self, w: Writer, options: Options) -> None:
        self.w, self.context, self.counts = w, Context(options.model), Counter[str]()
        self.converters = {"ROIPooling2D": _roi_pooling, **options.converters}
        custom = [(node, node.kind) for node in w.graph.nodes if converter_of(node) is None]
        self.nodes = {node for node, _ in custom}
        missing = {name: str(node) for node, name in custom[::-1] if name not in self.converters}
        if missing:
            nodes, example = "; ".join(reversed(missing.values())), next(reversed(missing))
            raise ExportError(
                f"There is no ONNX converter for {nodes}. Write it with other functions, or pass "
                f"external_converters={{{example!r}: ...}}."
            )
        wanted = {value for node, _ in custom for value in node.inputs + node.outputs}
        inputs = [Variable(x.copy()) for x in w.graph.samples[0].inputs]
        self.variables = dict(zip(w.graph.inputs, inputs, strict=True))
        with force_backprop_mode(), seeded(0):
            for node, results in w.graph.steps(inputs) if custom else ():
                pairs = zip(node.outputs, results, strict=True)
                self.variables.update(pair for pair in pairs if pair[0] in wanted)

    def convert(self, node: Node, kind: str) -> None:
        w, context = self.w, self.context
        inputs, outputs = (list(map(w.name, values)) for values in (node.inputs, node.outputs))
        for value in node.inputs + node.outputs:
            held = value.array if value.parameter is None else value.parameter
            context.set_name(self.variables.get(value, held), w.name(value))
        name = f"{kind}_{self.counts[kind]}"
        self.counts[kind] += 1
        onnx_helper.set_func_name(name)
        func = self.variables[node.outputs[0]].creator
        made = self.converters[kind](
            FunctionConverterParams(func, w.opset, inputs, outputs, context)
        )
        nodes = list(made) if isinstance(made, tuple | list) else [made]
        produced = {y for part in nodes for y in getattr(part, "output", ())}
        if not produced >= set(outputs) or not all(hasattr(part, "op_type") for part in nodes):
            raise ExportError(
                f"its converter must return ONNX nodes that give {outputs}, the output_names"
            )
        for part in nodes:
            part.name = w.unique(f"{node.name}/{part.op_type}")
        w.nodes += nodes
        for table, added in (w.constants, context.constants), (w.weights, context.parameters):
            table.update((key, to_host(array)) for key, array in added.items())
            added.clear()


def assemble(graph: Graph, options: Options, data_file: str) -> Assembled:
    """Convert every node. Arrays too large for one message are expected in `data_file`."""
    onnx, w = onnx_helper.load_onnx(), Writer(graph, options.opset)
    externals = _Externals(w, options)
    for node in graph.nodes:
        try:
            externals.convert(node, node.kind) if node in externals.nodes else w.write(node)
        except ExportError as error:
            raise ExportError(f"Cannot export {node}: {error}.") from None

    def described(name: str, like: Any) -> Any:
        # A loaded model has "batch#2" for the second axis that its file called "batch".
        shape: Any = [n if isinstance(n, int) else re.sub(r"#\d+", "", str(n)) for n in like.shape]
        if like.shape == ANY_RANK:  # a file must state a rank
            ends, arrays = graph.inputs + graph.outputs, itertools.chain(*graph.samples[0])
            shape = [None] * dict(zip(ends, arrays, strict=True))[like].ndim
        return onnx.helper.make_tensor_value_info(name, w.type(like.dtype), shape)

    feeds = {} if options.export_params else w.weights
    inputs = [described(w.name(x), x) for x in graph.inputs]
    inputs += (described(name, array) for name, array in feeds.items())
    outputs = [described(w.name(y), y) for y in graph.outputs]
    domains = {node.domain: 1 for node in w.nodes} | {**options.opset_imports, "": options.opset}
    opsets = [onnx.helper.make_opsetid(*pair) for pair in sorted(domains.items())]
    proto = onnx.helper.make_model(
        onnx.helper.make_graph(w.nodes, options.graph_name, inputs, outputs),
        opset_imports=opsets,
        ir_version=onnx.helper.find_min_ir_version_for(opsets[:1]),
        producer_name="Kusari",
        producer_version=kusari.__version__,
    )
    arrays = {**(w.weights if options.export_params else {}), **w.constants}
    return Assembled(proto, w.names, feeds, _store(proto.graph, arrays, w, data_file))


def _store(graph: Any, arrays: dict[str, Any], w: Writer, data_file: str) -> dict[int, Any]:
    too_large = sum(array.nbytes for array in arrays.values()) > LARGEST_MESSAGE
    external, offset = {}, 0
    for name, array in arrays.items():
        tensor = graph.initializer.add(name=name, dims=array.shape, data_type=w.type(array.dtype))
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        if too_large and array.nbytes >= 1024:
            tensor.data_location = tensor.EXTERNAL
            for key, entry in ("location", data_file), ("offset", offset), ("length", array.nbytes):
                tensor.external_data.add(key=key, value=str(entry))
            external[offset] = array
            offset += -(-array.nbytes // 4096) * 4096  # so that runtimes can map it
        else:
            tensor.raw_data = array.tobytes()
    return external
