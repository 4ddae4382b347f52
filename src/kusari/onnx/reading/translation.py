"""Walks ONNX nodes, and adds to a graph what each computes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kusari.graph import Node, Value
from kusari.graph.lengths import ANY_RANK
from kusari.graph.operations.control import common_shape
from kusari.onnx.onnx_helper import load_onnx
from kusari.onnx.reading import standard
from kusari.onnx.reading.folding import Folder
from kusari.onnx.reading.kept import Operator
from kusari.onnx.reading.registry import CONVERTERS, RUNNERS, Refused, Unknown, accepted
from kusari.onnx.reading.standard import Opsets
from kusari.onnx.reading.tensors import Tensors, is_plain
from kusari.onnx.reading.weights import Weights

MOST_NODES = 500_000
_MOST_PARTS = 2**14
_STATISTICS = {"BatchNormalization": (3, 4), "RotaryEmbedding": (1, 2)}
_TAKE_ANY_RANK = ("If", "Loop", "Identity", "Cast", "CastLike")
_TAKE_ANY_DTYPE = ("Cast", "DequantizeLinear")  # they widen a constant at once


@dataclass
class Source:
    """What all the graphs of one model share.

    Attributes:
        twins: For a weight and a kind, the copy of that kind.
        behind: For an input of a body, the stored value that it stands for.
        count: Of the nodes so far.
    """

    opsets: dict[str, int]
    tensors: Tensors = field(default_factory=lambda: Tensors(None, 2**63))
    weights: Weights | None = None
    functions: dict[tuple[str, str, str], Any] = field(default_factory=dict)
    twins: dict[tuple[Value, str], Value] = field(default_factory=dict)
    behind: dict[Value, Value] = field(default_factory=dict)
    count: int = 0


def function_key(item: Any, name: str) -> tuple[str, str, str]:
    return standard.domain_of(item), name, getattr(item, "overload", "")


class Scope(dict[str, Any]):
    """By name, a Value, a list of them for a sequence, or None for an input that is left out."""

    def __init__(self, outer: Callable[[str], Any] | None = None) -> None:
        super().__init__({"": None})
        self.outer = outer

    def __missing__(self, name: str) -> Any:
        if self.outer is None:
            raise Refused(f"nothing before it gives the value {name!r}")
        return self.outer(name)


class Translator(Folder):
    """Builds one graph: the model's, or that of a body.

    Attributes:
        node: The one that is being converted.
        version: The opset that last changed its operator.
        wanted: For each of its outputs, whether that has a name.
        scope, opsets: Those that it is in.
        captured: In a body, the input that stands for each value from outside.
    """

    node: Any
    version: int
    wanted: list[bool]
    scope: Scope
    opsets: Opsets

    def __init__(self, source: Source, is_body: bool = False) -> None:
        super().__init__()
        self.source, self.is_body = source, is_body
        self.captured: dict[Value, Value] = {}

    def append(self, op: str, inputs: list[Value], outputs: list[Value], attrs: Any) -> Node:
        self.source.count += 1
        if self.source.count > 8 * MOST_NODES:
            raise Refused(f"the model takes over {8 * MOST_NODES:,} operations")
        for y in outputs:
            fixed = [n for n in y.shape if isinstance(n, int)]
            if min(fixed, default=0) < 0:
                raise Refused(f"its result would have the shape {y.shape}")
            self.source.tensors.check(math.prod(fixed) * y.dtype.itemsize, "its result")
        return super().append(op, inputs, outputs, attrs)

    @staticmethod
    def check_parts(count: int) -> None:
        """Refuse at once a node that would take a step for each of very many parts."""
        if count > _MOST_PARTS:
            raise Refused(f"it has {count:,} parts, over the limit of {_MOST_PARTS:,}")

    def walk(self, nodes: Iterable[Any], scope: Scope, opsets: Opsets, naming: bool) -> None:
        for node in nodes:
            if naming:
                self.path = "/" + (node.name or next(iter(node.output), "")).strip("/")
                self.origin = node.op_type, self.origin[1] + 1
            try:
                inputs = [scope[name] for name in node.input]
                self.scope = scope
                ys = self._translated(node, opsets, inputs)
                if any(name for name in node.output[len(ys) :]):
                    raise Refused(f"only {len(ys)} of its outputs are implemented")
                for name, y in zip(node.output, ys, strict=False):
                    if name:
                        scope[name] = self._named(y, name, node) if naming else y
            except (RecursionError, MemoryError):
                raise
            except Exception as error:
                label = f"{standard.kind_of(node)} {node.name or next(iter(node.output), '')!r}"
                why = str(error).rstrip(".")
                if not isinstance(error, ValueError):
                    why = f"its inputs or attributes do not fit ({type(error).__name__}: {why})"
                raise Refused(f"in the node {label}, {why}") from error

    def _named(self, y: Any, name: str, node: Any) -> Any:
        if not isinstance(y, Value):
            return y
        weights = self.source.weights
        if weights and y.kind == "constant":
            if weights.are_in_nodes and node.op_type == "Constant":
                return self.inside(weights.value(name, y.array))
            y.name = y.name or name
            return y
        if weights and y.array is not None and node.op_type == "Identity":
            # So PyTorch stores the weights that happen to be equal, such as fresh biases.
            self.source.tensors.reserve(y.shape, y.dtype, name)
            return weights.value(name, y.array.copy())
        y = y if y.kind == "result" and not y.name else self("identity", y)
        y.name = name
        return y

    def _settings_fixed(self, node: Any, opsets: Opsets, inputs: list[Any]) -> None:
        """Put a twin that does not train in place of a weight that is a statistic or setting."""
        found, statistics = standard.signature_of(node, opsets), _STATISTICS.get(node.op_type, ())
        is_quantized = "Quantize" in node.op_type or node.op_type.startswith("QLinear")
        for i, x in enumerate(inputs):
            x = self.source.behind.get(x, x) if isinstance(x, Value) else x
            if not isinstance(x, Value) or x.kind not in ("parameter", "buffer"):
                continue
            is_setting = found is not None and i in found.settings and (i or len(inputs) == 1)
            if i in statistics or is_setting or (is_quantized and i):
                kind: Any = "buffer" if i in statistics else "constant"
                twin = replace(x, kind=kind, array=x.live.copy())
                inputs[i] = self.inside(self.source.twins.setdefault((x, kind), twin))

    def _translated(self, node: Any, opsets: Opsets, inputs: list[Any]) -> Sequence[Any]:
        if function := self.source.functions.get(function_key(node, node.op_type)):
            return self._inlined(function, node, opsets, inputs)
        self._settings_fixed(node, opsets, inputs)
        values = [x for x in inputs if isinstance(x, Value)]
        for x in values:
            if not is_plain(x.dtype) and node.op_type not in _TAKE_ANY_DTYPE:
                raise Refused(f"the element type {x.dtype} is not implemented")
        start = len(self.nodes)
        try:
            if any(x.shape == ANY_RANK for x in values) and node.op_type not in _TAKE_ANY_RANK:
                raise Unknown
            return self.converted(node, opsets, inputs)
        except Unknown as unknown:
            del self.nodes[start:]
            needed = [i for i, x in enumerate(inputs) if x in unknown.args]
        if any(isinstance(x, list) for x in inputs):
            raise Refused("a sequence whose length or positions vary is not implemented")
        return self._kept(node, opsets, inputs, None, needed)

    def converted(self, node: Any, opsets: Opsets, inputs: list[Any]) -> Sequence[Any]:
        """Add a node by its converter, its runner or its function body."""
        kind, found = standard.kind_of(node), standard.signature_of(node, opsets)
        given = {a.name: standard.decoded(a, self.source.tensors.read) for a in node.attribute}
        defaults = found.defaults if found else {}
        if found is None and load_onnx().defs.has(node.op_type, standard.domain_of(node)):
            raise Refused(f"opset {opsets.get('')} does not have that operator yet")
        if converter := CONVERTERS.get(kind):
            self.version, self.opsets = found.version if found else 1, opsets
            self.node, self.wanted = node, list(map(bool, node.output))
            count = max((i + 1 for i, x in enumerate(inputs) if x is not None), default=0)
            ys = converter(self, *inputs[:count], **accepted(converter, given, defaults))
            if ys is not NotImplemented:
                return ys if isinstance(ys, tuple) else (ys,)
        if kind in RUNNERS:
            runner, shaped_by = RUNNERS[kind]
            return self._kept(node, opsets, inputs, accepted(runner, given, defaults), shaped_by)
        if found is None:
            raise Refused("it is not implemented")
        body = standard.body_of(node, found.schema, opsets[standard.domain_of(node)], inputs)
        return self._inlined(body, node, opsets, inputs)

    def _inlined(self, function: Any, call: Any, opsets: Opsets, inputs: list[Any]) -> list[Any]:
        scope = Scope()
        scope.update(dict.fromkeys(function.input))
        scope.update(zip(function.input, inputs, strict=False))
        opsets = {**opsets, **standard.opsets_of(function)}
        self.walk(standard.bound(function, call), scope, opsets, naming=False)
        return [scope.get(name) for name in function.output]

    def _kept(
        self, node: Any, opsets: Opsets, inputs: list[Any], attrs: Any, needed: Sequence[int]
    ) -> list[Any]:
        found = standard.signature_of(node, opsets)
        if found is None or any(standard.subgraphs(node)):
            raise Refused("it needs to know the shapes of its inputs, which depend on the data")
        types = standard.result_types(node, found.schema, opsets, inputs)
        outputs = [self.value_like(*each) for each in types]
        present = {i: x for i, x in enumerate(inputs) if x is not None}
        of_data = frozenset(i for i, x in present.items() if not self.follows_shapes(x))
        reads = present.keys() & {*needed, *(found.settings - {0} if attrs is None else ())}
        copy = type(node).FromString(node.SerializeToString())  # so that the model can be freed
        operator = Operator(copy, dict(opsets), attrs, of_data, frozenset(reads))
        made = self.append("custom", list(present.values()), outputs, {})
        made.foreign = operator.foreign
        is_random = "Random" in node.op_type or node.op_type in ("Bernoulli", "Dropout")
        ys = iter(outputs if is_random else self.settled(made))
        return [next(ys) if name else None for name in node.output]

    def inside(self, x: Any, follows_shapes: bool = False) -> Any:
        """Return what stands, in this graph, for a stored value or one of the graph around it."""
        if x.kind == "constant" or not self.is_body:
            return x
        x = self.source.behind.get(x, x)
        if x not in self.captured:
            y = self.captured[x] = self.value_like(common_shape(x), x.dtype, "input")
            if x.array is not None:
                self.source.behind[y] = x
            if follows_shapes:
                self.of_shapes.add(y)
        return self.captured[x]

    def read(self, graph: Any, scope: Scope, opsets: Opsets, naming: bool) -> list[Any]:
        """Add the initializers and nodes of an ONNX graph, and return its outputs."""
        if self.source.weights is not None:
            scope.update((x.name, self.inside(x)) for x in self.source.weights.of(graph))
        self.walk(graph.node, scope, opsets, naming)
        return [scope[y.name] for y in graph.output]
