"""A node of the file that stays in the graph as it is."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kusari.autograd import Variable, peek
from kusari.graph import Value
from kusari.graph.structure import Foreign
from kusari.onnx.onnx_helper import load_onnx
from kusari.onnx.reading.registry import RUNNERS
from kusari.onnx.reading.standard import kind_of, signature, signature_of, type_of
from kusari.onnx.writer import ExportError, Writer


@dataclass(eq=False)
class Operator:
    """Runs an ONNX node by its runner, or by translating it anew for each run's numbers.

    Attributes:
        attrs: For the runner; None if it is translated.
        of_data: The inputs that do not follow from lengths alone.
        reads: Those whose contents decide what is computed.
    """

    node: Any
    opsets: dict[str, int]
    attrs: dict[str, Any] | None
    of_data: frozenset[int]
    reads: frozenset[int]

    @property
    def foreign(self) -> Foreign:
        return Foreign(self.node.op_type, self, self, self.is_whole)

    @property
    def opset(self) -> int:
        """The first that has the operator in this form."""
        found = signature_of(self.node, self.opsets)
        return found.version if found else 1

    def is_whole(self, is_one_call: bool) -> bool:
        if self.reads & self.of_data:  # a trace must see that read, and a file must not freeze it
            return not is_one_call
        return self.attrs is not None

    def __call__(self, *xs: Variable) -> Sequence[Any]:
        given = iter(xs)
        operands = [next(given) if name else None for name in self.node.input]
        if self.attrs is None:
            return self._translated(operands)
        for i in self.reads & self.of_data:
            self._read(operands, i)
        with np.errstate(all="ignore"):
            ys = RUNNERS[kind_of(self.node)].function(*operands, **self.attrs)
        ys = ys if isinstance(ys, tuple | list) else [ys]
        return [y for name, y in zip(self.node.output, ys, strict=False) if name]

    def _read(self, operands: Sequence[Any], i: int) -> Any:
        return operands[i].array if i in self.of_data else peek(operands[i])

    def _translated(self, operands: Sequence[Variable | None]) -> Sequence[Variable]:
        from kusari.onnx.reading.translation import Source, Translator

        g = Translator(Source(self.opsets))
        inputs = [None if x is None else Value("", x.shape, x.dtype, "input") for x in operands]
        for i, x in enumerate(inputs):
            if x is not None:
                g.given[x] = functools.partial(self._read, operands, i)
        ys = g.converted(self.node, self.opsets, inputs)
        named = [y for name, y in zip(self.node.output, ys, strict=False) if name]
        return g.graph(list(g.given), named).run([x for x in operands if x is not None])

    def to_onnx(self, w: Writer, *names: str) -> list[str]:
        """Write the node again, in the writer's opset."""
        onnx, operands = load_onnx(), iter(w.inputs)
        places = [f"input_{i}" if name else "" for i, name in enumerate(self.node.input)]
        results = [f"output_{i}" if name else "" for i, name in enumerate(self.node.output)]
        node = onnx.NodeProto(op_type=self.node.op_type, input=places, output=results)
        node.attribute.extend(self.node.attribute)
        inputs = [onnx.helper.make_value_info(x, type_of(next(operands))) for x in places if x]
        outputs = [onnx.ValueInfoProto(name=name) for name in results if name]
        graph = onnx.helper.make_graph([node], "node", inputs, outputs)
        found = signature(node.op_type, "", w.opset)
        if found is None or found.version != self.opset:
            model = onnx.helper.make_model(
                graph, opset_imports=[onnx.helper.make_opsetid("", self.opset)]
            )
            try:
                graph = onnx.version_converter.convert_version(model, w.opset).graph
            except Exception:
                raise ExportError(
                    f"onnx cannot convert it to opset {w.opset} from {self.opset}, which it is "
                    "written in. Pass an opset_version nearer to that"
                ) from None
        renamed = {"": "", **dict(zip(filter(None, places), names, strict=True))}
        renamed.update(
            (x.name, w.constant(onnx.numpy_helper.to_array(x))) for x in graph.initializer
        )
        for node in graph.node:
            node.name = w.unique(f"{w.prefix}/{node.op_type}")
            renamed.update((name, w.unique(node.name)) for name in node.output if name)
            for field in node.input, node.output:
                field[:] = [renamed[name] for name in field]
            w.nodes.append(node)
        return [renamed[name] for name in results if name]
