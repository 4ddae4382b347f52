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
from kusari.onnx.reading.registry import RUNNERS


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
            ys = RUNNERS[self.kind].function(*operands, **self.attrs)
        ys = ys if isinstance(ys, tuple | list) else [ys]
        return [y for name, y in zip(self.node.output, ys, strict=False) if name]

    @property
    def kind(self) -> str:
        return ".".join(filter(None, (self.node.domain, self.node.op_type))).removeprefix(
            "ai.onnx."
        )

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
