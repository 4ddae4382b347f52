"""Appends nodes to a graph, and works out the shapes and dtypes of their results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kusari.graph.indexing import indexed
from kusari.graph.lengths import Dim
from kusari.graph.rejoining import rejoined
from kusari.graph.schema import OPERATIONS, Operation
from kusari.graph.structure import WHOLE, Graph, Node, Value, one_or_tuple
from kusari.utils.array import Array
from kusari.utils.dtypes import working_dtype


class Builder:
    """Call it with an operation's name, operands and attributes to add a node.

    It returns the result, or a list of results. An operand is a Value or a number.

    >>> g = Builder()
    >>> x = Value("x", (Dim(), 3), np.dtype("f"), "input")
    >>> g("sum", g("mul", x, 2), axes=(1,), keepdims=False).shape == (Dim(),)
    True

    Attributes:
        symbols: As in `Graph`. A length that a shape rule cannot tell gets a new one.
        path, line, origin: What the next nodes get.
    """

    def __init__(self, symbols: dict[str, tuple[Value, int]] | None = None) -> None:
        self.nodes: list[Node] = []
        self.producers: dict[Value, Node] = {}
        self.symbols = {} if symbols is None else symbols
        self.path, self.line, self.origin = "/", "", ("", 0)

    def __call__(self, op: str, /, *operands: Any, **attrs: Any) -> Any:
        if op not in OPERATIONS:
            raise ValueError(f"There is no operation {op!r}. kusari.graph.define adds one.")
        operation = OPERATIONS[op]
        operation.check(len(operands), attrs)
        inputs, dtype = self._unified(operation, operands)
        if "axis" in attrs:
            attrs["axis"] = int(attrs["axis"]) % inputs[0].ndim
        shapes = operation.shape(*inputs, **attrs)
        listed = shapes if isinstance(shapes, list) else [shapes]
        pairs = zip(listed, operation.dtypes or [None] * len(listed), strict=True)
        outputs = [self._result(shape, own or attrs.get("dtype", dtype)) for shape, own in pairs]
        self.append(op, inputs, outputs, attrs)
        return outputs if isinstance(shapes, list) else outputs[0]

    def _unified(self, operation: Operation, operands: Sequence[Any]) -> tuple[list[Value], Any]:
        """Return the operands as Values of the dtypes that it takes, and the main dtype."""
        fixed = int(operation.inputs[:1] == ("condition",))
        dtypes = [x.dtype for x in operands[fixed:] if isinstance(x, Value)]
        dtypes = [dtype for dtype in dtypes if dtype.kind == "f"] or dtypes or [np.dtype("f")]
        promotes = operation.operands == "promoted"
        dtype = np.result_type(*dtypes) if promotes else dtypes[0]
        inputs = list(operands[:fixed])
        for x in operands[fixed:]:
            x = x if isinstance(x, Value) else self.constant(x, dtype)
            converts = promotes or (operation.operands == "first" and x.dtype.kind == "f")
            inputs.append(self.cast(x, dtype) if converts else x)
        return inputs, dtype

    def _result(self, shape: Sequence[Any], dtype: Any) -> Value:
        y, lengths = Value("", (), np.dtype(dtype)), list(shape)
        for axis in (axis for axis, n in enumerate(shape) if n is None):
            name = f"length_{len(self.symbols)}"
            while name in self.symbols:
                name += "_"
            self.symbols[name], lengths[axis] = (y, axis), Dim((name,))
        y.shape = tuple(lengths)
        return y

    def append(self, op: str, inputs: list[Value], outputs: list[Value], attrs: Any) -> Node:
        """Add a node as it is given."""
        node = Node(op, inputs, outputs, attrs, "", self.path, self.line, None, self.origin)
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(outputs, node))
        return node

    def graph(self, inputs: list[Value], outputs: Iterable[Value]) -> Graph:
        """Return the graph so far. Each output is the result of a node, and occurs once."""
        distinct: dict[Value, None] = {}
        for y in outputs:
            distinct[self("identity", y) if y.kind != "result" or y in distinct else y] = None
        symbols = {
            n.symbols[0]: (x, axis)
            for x in reversed(inputs)
            for axis, n in enumerate(x.shape)
            if isinstance(n, Dim) and n == Dim(n.symbols[:1])
        }
        return Graph(inputs, list(distinct), self.nodes, symbols | self.symbols, pack=one_or_tuple)

    def value(self, array: Array) -> Value:
        """Return what stands for an array that a node holds as an attribute."""
        return self.constant(array)

    def constant(self, array: Any, dtype: Any = None) -> Value:
        if dtype is not None:
            array = np.asarray(array).astype(dtype)
        return Value("", array.shape, array.dtype, "constant", array)

    # Short forms, which take axes and lengths in any form and leave out what would do nothing

    def size(self, length: int | Dim, dtype: Any) -> Any:
        if isinstance(length, Dim):
            return self("size", length=length, dtype=np.dtype(dtype).name)
        return self.constant(length, dtype)

    def arange(self, length: int | Dim) -> Any:
        return self("arange", length=length, dtype="int64")

    def cast(self, x: Value, dtype: Any) -> Any:
        return x if x.dtype == dtype else self("cast", x, dtype=np.dtype(dtype).name)

    def widened(self, x: Value) -> Any:
        return self.cast(x, working_dtype(x.dtype))

    def reshape(self, x: Value, shape: Sequence[Any]) -> Any:
        lengths = OPERATIONS["reshape"].shape(x, shape=tuple(shape))
        return self(
            "reshape", self.unshaped(x), shape=tuple(-1 if n is None else n for n in lengths)
        )

    def unshaped(self, x: Value) -> Value:
        node = self.producers.get(x)
        return node.inputs[0] if node is not None and node.op == "reshape" else x

    def transpose(self, x: Value, axes: Sequence[int]) -> Any:
        axes = tuple(int(axis) % x.ndim for axis in axes)
        return x if axes == tuple(range(x.ndim)) else self("transpose", x, axes=axes)

    def moveaxis(self, x: Value, source: int, destination: int) -> Any:
        axes = list(range(x.ndim))
        axes.insert(destination % x.ndim, axes.pop(source))
        return self.transpose(x, axes)

    def sliced(self, x: Value, slices: Sequence[tuple[Any, Any, int]]) -> Any:
        is_whole = all(part == WHOLE for part in slices)
        return x if is_whole else self("slice", x, slices=tuple(slices))

    def cut(self, x: Value, axis: int, start: Any, stop: Any, step: int = 1) -> Any:
        axis %= x.ndim
        return self.sliced(x, [(start, stop, step) if i == axis else WHOLE for i in range(x.ndim)])

    def index(self, x: Value, index: tuple[Any, ...], shape: Sequence[int]) -> Any:
        """Return ``x[index]``, which has `shape`; or None if a computed mask selects."""
        return indexed(self, x, index, shape)

    def pad(self, x: Value, widths: Any, value: float = 0.0, mode: str = "constant") -> Any:
        return self("pad", x, widths=tuple(map(tuple, widths)), mode=mode, value=value)

    def take(self, x: Value, positions: Array, axis: int) -> Any:
        return self("gather", x, self.constant(positions, np.int64), axis=axis)

    def reduce(self, op: str, x: Value, axes: Iterable[int], keepdims: bool = True) -> Any:
        axes = tuple(sorted(axis % x.ndim for axis in axes))
        return self(op, x, axes=axes, keepdims=bool(keepdims)) if axes else x

    def concat(self, xs: Sequence[Value], axis: int) -> Any:
        """For fixed shapes. Pieces that were cut from one value become that value again."""
        first, axis = xs[0], axis % xs[0].ndim
        if len(xs) == 1:
            return first
        whole = rejoined(self, xs) if not axis or len({x.shape for x in xs}) == 1 else None
        if whole is None:
            return self("concat", *xs, axis=axis)
        if axis:
            whole = self.moveaxis(self.reshape(whole, (len(xs), *first.shape)), 0, axis)
        return self.reshape(whole, OPERATIONS["concat"].shape(*xs, axis=axis))
