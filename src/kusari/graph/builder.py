"""Appends nodes to a graph whose shapes are all known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari.graph.operations import WHOLE
from kusari.graph.rejoining import rejoined
from kusari.graph.structure import Node, Value
from kusari.utils.array import Array

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
"""By name of a built-in node class or whole function: ``rule(builder, node, *input_values)``, or
``rule(builder, *arguments)``. It returns the output Values, or None if it has no way."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Builder:
    """Offers the operations as methods that work out the shapes of their results.

    Attributes:
        shapes: The shapes of the results that the current rule must give.
        before: A copy of the current rule's node, made before it ran.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.producers: dict[Value, Node] = {}
        self.path, self.line, self.origin = "/", "", ("", 0)
        self.shapes: list[tuple[int, ...]] = []
        self.before: Any = None

    def value(self, array: Array) -> Value:
        """Return what stands for an array that a node holds as an attribute."""
        return self.constant(array)

    def constant(self, array: Any, dtype: Any = None) -> Value:
        if dtype is not None:
            array = np.asarray(array).astype(dtype)
        return Value("", array.shape, array.dtype, "constant", array)

    def append(self, op: str, inputs: Sequence[Value], outputs: list[Value], **attrs: Any) -> Node:
        node = Node(op, list(inputs), outputs, attrs, "", self.path, self.line, None, self.origin)
        self.nodes.append(node)
        for value in outputs:
            self.producers[value] = node
        return node

    def shaped(self, op: str, out: Sequence[int], /, *inputs: Value, **attrs: Any) -> Value:
        """Add a node whose result has the shape `out`."""
        y = Value("", tuple(out), np.dtype(attrs["dtype"]) if "dtype" in attrs else inputs[0].dtype)
        self.append(op, inputs, [y], **attrs)
        return y

    def final(self, op: str, /, *inputs: Value, **attrs: Any) -> Value:
        """Add the node that gives the current rule's result, with one dtype for its floats."""
        first = inputs[0]
        alike = (self.cast(x, first.dtype) if x.dtype.kind == "f" else x for x in inputs[1:])
        return self.shaped(op, self.shapes[0], first, *alike, **attrs)

    def __call__(self, op: str, /, *operands: Any, **attrs: Any) -> Value:
        """Add an elementwise node. Numbers take the dtype of the Values beside them."""
        condition, rest = (operands[:1], operands[1:]) if op == "where" else ((), operands)
        dtypes = [x.dtype for x in rest if isinstance(x, Value)]
        floats = [dtype for dtype in dtypes if dtype.kind == "f"]
        dtype = dtypes[0] if len(dtypes) == 1 else np.result_type(*(floats or dtypes))
        inputs = [*condition]
        inputs += (
            self.cast(x, dtype) if isinstance(x, Value) else self.constant(x, dtype) for x in rest
        )
        shapes = {x.shape for x in inputs if x.shape} or {()}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        y = Value("", shape, np.dtype(bool) if op in ("equal", "less") else dtype)
        self.append(op, inputs, [y], **attrs)
        return y

    def cast(self, x: Value, dtype: Any) -> Value:
        return (
            x if x.dtype == dtype else self.shaped("cast", x.shape, x, dtype=np.dtype(dtype).name)
        )

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self.shaped("reshape", shape, self.unshaped(x), shape=tuple(shape))

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        return self.shaped("broadcast", shape, x, shape=tuple(shape))

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        axes = tuple(int(axis) % x.ndim for axis in axes)
        if axes == tuple(range(x.ndim)):
            return x
        return self.shaped("transpose", [x.shape[axis] for axis in axes], x, axes=axes)

    def moveaxis(self, x: Value, source: int, destination: int) -> Value:
        axes = list(range(x.ndim))
        axes.insert(destination % x.ndim, axes.pop(source))
        return self.transpose(x, axes)

    def sliced(self, x: Value, slices: Sequence[tuple[Any, Any, int]]) -> Value:
        if all(part == WHOLE for part in slices):
            return x
        shape = [len(range(n)[slice(*part)]) for n, part in zip(x.shape, slices, strict=True)]
        return self.shaped("slice", shape, x, slices=tuple(slices))

    def cut(self, x: Value, axis: int, start: Any, stop: Any, step: int = 1) -> Value:
        axis %= x.ndim
        return self.sliced(x, [(start, stop, step) if i == axis else WHOLE for i in range(x.ndim)])

    def pad(self, x: Value, widths: Any, value: float = 0.0, mode: str = "constant") -> Value:
        widths = tuple(map(tuple, widths))
        shape = [n + sum(width) for n, width in zip(x.shape, widths, strict=True)]
        return self.shaped("pad", shape, x, widths=widths, mode=mode, value=value)

    def gather(self, x: Value, indexes: Any, axis: int) -> Value:
        if not isinstance(indexes, Value):
            indexes = self.constant(indexes, np.int64)
        shape = x.shape[:axis] + indexes.shape + x.shape[axis + 1 :]
        return self.shaped("gather", shape, x, indexes, axis=axis)

    def arange(self, length: int) -> Value:
        return self.shaped("arange", (length,), length=length, dtype="int64")

    def reduce(self, op: str, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        axes = tuple(sorted(axis % x.ndim for axis in axes))
        if not axes:
            return x
        shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
        return self.shaped(op, shape, x, axes=axes, keepdims=bool(keepdims))

    def matmul(self, a: Value, b: Value) -> Value:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return self.shaped("matmul", (*batch, a.shape[-2], b.shape[-1]), a, b)

    def concat(self, xs: Sequence[Value], axis: int) -> Value:
        first = xs[0]
        axis %= first.ndim
        shape = (*first.shape[:axis], sum(x.shape[axis] for x in xs), *first.shape[axis + 1 :])
        if len(xs) == 1:
            return first
        if axis == 0 or all(x.shape == first.shape for x in xs):
            whole = rejoined(self, xs)
            if whole is not None:
                if axis:
                    whole = self.moveaxis(self.reshape(whole, (len(xs), *first.shape)), 0, axis)
                return self.reshape(whole, shape)
        return self.shaped("concat", shape, *xs, axis=axis)

    def unshaped(self, x: Value) -> Value:
        node = self.producers.get(x)
        return node.inputs[0] if node is not None and node.op == "reshape" else x
