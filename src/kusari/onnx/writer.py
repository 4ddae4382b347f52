"""Collects the nodes and arrays of an ONNX graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari.graph import Dim, Graph, Node, Value, passes
from kusari.graph.lengths import is_symbolic
from kusari.graph.replay import to_host
from kusari.graph.structure import unique_names
from kusari.onnx.onnx_helper import cleanse_param_name, load_onnx

MINIMUM_OPSET_VERSION = 11
MAXIMUM_OPSET_VERSION = 23

Converter = Callable[..., Any]
CONVERTERS: dict[str, Converter] = {}
"""By operation: ``converter(writer, *input_names, **attrs)`` returns the outputs' names."""
SINCE = {"layer_norm": 17, "gelu": 20}
"""Below these opsets an operation is written in its parts, as are those without a converter."""


class ExportError(ValueError):
    """A model has no ONNX form, or its ONNX form computes something else."""


def converts(*ops: str) -> Callable[[Converter], Converter]:
    def register(function: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(ops, function))
        return function

    return register


def converter_of(node: Node) -> Converter | None:
    """A node that was loaded from ONNX and kept as it was writes itself."""
    if node.foreign:
        return (
            getattr(type(node.foreign.function), "to_onnx", None) and node.foreign.function.to_onnx
        )
    return CONVERTERS[node.op]


def in_operators(graph: Graph, opset: int) -> Graph:
    return passes.for_export(graph, lambda n: n.op in CONVERTERS and opset >= SINCE.get(n.op, 0))


class Writer:
    """Call it to add an ONNX node. Operands are names, and anything else becomes a constant.

    Attributes:
        inputs, y: The inputs and the first output of the graph's node that is being converted.
        constants, weights: The arrays that nodes read, by name.
    """

    inputs: list[Value]
    y: Value

    def __init__(self, graph: Graph, opset: int) -> None:
        self.graph, self.opset, self.helper = graph, opset, load_onnx().helper
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.weights: dict[str, Any] = {}
        self.unique, self.prefix = unique_names(), ""
        self.names = {value: self.unique(value.name) for value in graph.inputs + graph.outputs}
        self._shared: dict[Any, str] = {}

    @property
    def x(self) -> Value:
        return self.inputs[0]

    def name(self, value: Value) -> str:
        if value not in self.names:
            weight = value.kind in ("parameter", "buffer")
            name = self.unique(
                cleanse_param_name(value.name) if weight and value.name[0] == "/" else value.name
            )
            self.names[value] = name
            if value.array is not None:
                (self.weights if weight else self.constants)[name] = to_host(value.array)
        return self.names[value]

    def nested(self, body: Graph) -> Writer:
        """Return a writer for a subgraph, whose names and arrays are among this one's."""
        inner = Writer(in_operators(body, self.opset), self.opset)
        inner.unique, inner.constants, inner.prefix = self.unique, self.constants, self.prefix
        inner.names = {}
        return inner

    def write(self, node: Node) -> None:
        self.prefix, self.inputs, self.y = node.name, node.inputs, node.outputs[0]
        start, convert = len(self.nodes), converter_of(node)
        assert convert is not None
        is_empty = all(0 in value.shape for value in node.outputs)  # runtimes stumble over these
        if is_empty and not any(value in node.outputs for value, _ in self.graph.symbols.values()):
            empty = [
                (self("ConstantOfShape", self.lengths(y.shape)), y.dtype) for y in node.outputs
            ]
            results = [self.cast(zeros, np.float32, dtype) for zeros, dtype in empty]
        else:
            results = convert(self, *map(self.name, node.inputs), **node.attrs)
        for y, value in zip(
            [results] if isinstance(results, str) else results, node.outputs, strict=True
        ):
            is_last = len(self.nodes) > start and self.nodes[-1].output == [y]
            if not is_last:
                self("Identity", y)
            self.nodes[-1].output[0] = self.name(value)

    def __call__(self, op: str, /, *operands: Any, outputs: int = 1, **attrs: Any) -> Any:
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        names = [self.unique(f"{self.prefix}/{op}") for _ in range(outputs)]
        self.nodes.append(self.helper.make_node(op, inputs, names, names[0], **attrs))
        return names[0] if outputs == 1 else names

    def constant(self, data: Any) -> str:
        """Store an array. A number takes the dtype of `y`, and a sequence int64."""
        if not isinstance(data, np.ndarray | np.generic):
            data = np.array(data, self.y.dtype if isinstance(data, int | float) else np.int64)
        key = data.dtype, data.shape, data.tobytes()
        if key not in self._shared:
            name = self._shared[key] = self.unique(f"{self.prefix}/constant")
            self.constants[name] = np.asarray(data)
        return self._shared[key]

    def type(self, dtype: Any) -> int:
        return int(self.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def cast(self, x: str, source: Any, target: Any) -> str:
        return x if np.dtype(source) == target else str(self("Cast", x, to=self.type(target)))

    def _length(self, length: int | Dim) -> str:
        if isinstance(length, int):
            return self.constant([length])
        if length not in self._shared:
            first, *others = length.symbols
            if length == Dim((first,)):
                value, axis = self.graph.symbols[first]
                if axis < 0:
                    elements = self.cast(self.name(value), value.dtype, np.int64)
                    y = self("Gather", self("Reshape", elements, [-1]), [~axis])
                else:
                    y = self("Gather", self("Shape", self.name(value)), [axis])
            else:
                y = self._length(Dim((first,)))
                for symbol in others:
                    y = self("Mul", y, self._length(Dim((symbol,))))
                y = y if length.scale == 1 else self("Mul", y, [length.scale])
                y = self("Add", y, [length.offset]) if length.offset else y
            self._shared[length] = y
        return self._shared[length]

    def lengths(self, lengths: Sequence[int | Dim]) -> str:
        """Return an int64 vector, which is computed from the inputs' shapes where it must be."""
        if not is_symbolic(tuple(lengths)):
            return self.constant(lengths)
        parts = list(map(self._length, lengths))
        return parts[0] if len(parts) == 1 else str(self("Concat", *parts, axis=0))

    def length(self, length: int | Dim) -> str:
        """Return an int64 scalar."""
        if isinstance(length, int):
            return self.constant(np.int64(length))
        return str(self("Gather", self._length(length), np.int64(0)))

    def with_axes(self, op: str, x: str, axes: Sequence[int], since: int = 13, **attrs: Any) -> Any:
        """Add a node whose axes moved from an attribute to an input in the opset `since`."""
        if self.opset >= since:
            return self(op, x, list(axes), **attrs)
        return self(op, x, axes=list(axes), **attrs)
