"""Merges the graphs of several runs into one that describes them all, or says why it cannot."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kusari.graph import varying
from kusari.graph.lengths import Dim
from kusari.graph.passes import without_idle_nodes
from kusari.graph.replay import to_host
from kusari.graph.structure import CaptureError, Graph, Node, Value
from kusari.graph.trees import is_operand

_FROZEN = (
    "It was computed outside the graph, from .array or .data or at random, so a file would freeze "
    "it. Compute it with kusari.functions, pass it as an input, or wrap that code with as_funcnode."
)
_BRANCHES = (
    "Its control flow depends on the data. Choose between results with where, capture each branch "
    "by itself, or wrap that code with as_funcnode."
)


class _Unlike(Exception):
    pass


def _alike(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if is_operand(a) and is_operand(b):
        a, b = to_host(a), to_host(b)
        return a.dtype == b.dtype and np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
    if isinstance(a, dict) and isinstance(b, dict):
        return _alike(list(a.items()), list(b.items()))
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_alike, a, b))
    if isinstance(a, int | float | str | slice | np.generic | None):
        return not is_operand(b) and bool(a == b or (a != a and b != b))
    return type(a) is type(b)  # such as a closure, which is new in each run


class _Merger:
    """Walks the graphs side by side. A column is what stands at one place in each of them."""

    def __init__(self, graphs: Sequence[Graph], free: Mapping[str, tuple[int, int]]) -> None:
        self.graphs, self.nodes = graphs, list[Node]()
        self.values: dict[tuple[Value, ...], Value] = {}
        self.symbols: dict[str, tuple[Value, int]] = {}
        self.lengths = {
            name: tuple(graph.inputs[i].shape[axis] for graph in graphs)
            for name, (i, axis) in free.items()
        }
        self.dims = {column: Dim((name,)) for name, column in self.lengths.items()}
        self.has_free_lengths = bool(free)
        self.cause = f"the length of {' or '.join(free)}" if free else "the data"
        inputs = zip(*(graph.inputs for graph in graphs), strict=True)
        self.inputs = [self._defined(column) for column in inputs]
        self.symbols = {name: (self.inputs[i], axis) for name, (i, axis) in free.items()}

    def _length(self, column: tuple[int, ...]) -> Any:
        if len(set(column)) == 1:
            return column[0]
        if column not in self.dims:
            self.dims[column] = self._fitted(column)
        return self.dims[column]

    def _fitted(self, column: tuple[int, ...]) -> Dim:
        fits = []
        for count in 1, 2, 3:
            for names in itertools.combinations_with_replacement(self.lengths, count):
                products = list(
                    map(math.prod, zip(*map(self.lengths.__getitem__, names), strict=True))
                )
                low, high = products.index(min(products)), products.index(max(products))
                scale = (column[high] - column[low]) // (products[high] - products[low] or 1)
                offset = column[low] - scale * products[low]
                if tuple(scale * product + offset for product in products) == column:
                    fits.append(Dim(names, scale, offset))
        if not fits:
            raise _Unlike
        return min(fits, key=lambda dim: abs(dim.offset))

    def _defined(self, column: tuple[Value, ...]) -> Value:
        first = column[0]
        value = self.values[column] = Value(first.name, first.shape, first.dtype, first.kind)
        if any(other.shape != first.shape or other.dtype != first.dtype for other in column):
            if not self.lengths or len({(other.ndim, other.dtype) for other in column}) > 1:
                raise _Unlike
            shape = []
            for axis, lengths in enumerate(zip(*(other.shape for other in column), strict=True)):
                try:
                    shape.append(self._length(lengths))
                except _Unlike:  # it becomes a symbol of its own
                    name = f"length_{len(self.lengths)}"
                    self.lengths[name], self.symbols[name] = lengths, (value, axis)
                    shape.append(self.dims.setdefault(lengths, Dim((name,))))
            value.shape = tuple(shape)
        return value

    def _attribute(self, column: tuple[Any, ...]) -> Any:
        first = column[0]
        if all(_alike(first, other) for other in column[1:]):
            return first
        if all(type(part) is tuple and len(part) == len(first) for part in column):
            return tuple(map(self._attribute, zip(*column, strict=True)))
        if all(type(part) is int for part in column):
            return self._length(column)
        raise _Unlike

    def _new_shape(self, column: tuple[Any, ...]) -> tuple[Any, ...]:
        shape = []
        for lengths in zip(*column, strict=False):
            try:
                shape.append(self._length(lengths))
            except _Unlike:
                shape.append(-1)
        if shape.count(-1) > self.has_free_lengths or len(set(map(len, column))) > 1:
            raise _Unlike
        return tuple(shape)

    def _made(self, user: Node, op: str, out: Any, /, *inputs: Value, **attrs: Any) -> Value:
        y = Value("", out, np.dtype(attrs["dtype"]) if "dtype" in attrs else inputs[0].dtype)
        self.nodes.append(
            replace(user, op=op, inputs=[*inputs], outputs=[y], attrs=attrs, foreign=None)
        )
        return y

    def _stored(self, column: tuple[Value, ...], user: Node) -> Value:
        """Return the stored value, or nodes that compute it from the free lengths."""
        first = column[0]
        if all(_alike(first.array, other.array) for other in column[1:]):
            return replace(first)
        arrays = [to_host(value.array) for value in column]
        if not self.lengths or len({x.ndim for x in arrays}) > 1:
            raise _Unlike
        if not first.ndim:
            return self._number(arrays, user)
        shape = self._attribute(tuple(x.shape for x in arrays))
        made = functools.partial(self._made, user)
        for describe in varying.FORMS:
            with contextlib.suppress(_Unlike):
                if value := describe(arrays, shape, self._attribute, made):
                    return value
        raise _Unlike

    def _number(self, arrays: list[Any], user: Node) -> Value:
        """Describe numbers such as ``len(x)``, ``0.5 / len(x)`` and ``len(x) ** -0.5``."""
        numbers, dtype = np.array(arrays, np.float64), arrays[0].dtype
        if np.isfinite(numbers).all() and (numbers == numbers.round()).all():
            length = self._length(tuple(map(int, numbers)))
            return self._made(user, "size", (), length=length, dtype=dtype.name)
        for power, (lengths, dim) in itertools.product((1, -1, 0.5, -0.5), self.dims.items()):
            factors = numbers / np.maximum(lengths, 1.0) ** power
            if np.allclose(factors, factors[0], 4 * np.finfo(dtype).eps, 0):
                y = self._made(user, "size", (), length=dim, dtype=dtype.name)
                for op, number in ("pow", power), ("mul", factors[0]):
                    operand = Value("", (), dtype, "constant", np.array(number, dtype))
                    y = self._made(user, op, (), y, operand)
                return y
        raise _Unlike

    def _varies(self, what: str, node: Node) -> CaptureError:
        if self.lengths:
            return CaptureError(f"{what} of {node} changes with {self.cause} in an unknown way.")
        return CaptureError(f"{what} of {node} changes from one run to the next. {_FROZEN}")

    def _other_steps(self, node: Node) -> CaptureError:
        advice = "" if self.lengths else f" {_BRANCHES}"
        return CaptureError(f"The model's steps change with {self.cause}, at {node}.{advice}")

    def _node(self, column: tuple[Any, ...]) -> None:
        first = next(node for node in column if node is not None)
        outlines = {node and (node.op, node.kind, len(node.inputs), *node.attrs) for node in column}
        if len(outlines) > 1 or any(len(node.outputs) != len(first.outputs) for node in column):
            raise self._other_steps(first)
        inputs, attrs = [], {}
        for i, values in enumerate(zip(*(node.inputs for node in column), strict=True)):
            if values not in self.values:
                names = {value.name for value in values}
                if len(names) > 1 or any(value.array is None for value in values):
                    raise self._other_steps(first)
                try:
                    self.values[values] = self._stored(values, first)
                except _Unlike:
                    raise self._varies(f"Operand {i}", first) from None
            inputs.append(self.values[values])
        for key, attribute in first.attrs.items():
            held = tuple(node.attrs[key] for node in column)
            try:
                if first.foreign and not all(_alike(attribute, other) for other in held):
                    raise _Unlike
                attrs[key] = (self._new_shape if first.op == "reshape" else self._attribute)(held)
            except _Unlike:
                raise self._varies(f"The attribute {key!r}", first) from None
        try:
            outputs = list(map(self._defined, zip(*(node.outputs for node in column), strict=True)))
        except _Unlike:
            raise self._varies("The result's shape", first) from None
        self.nodes.append(replace(first, inputs=inputs, outputs=outputs, attrs=attrs))

    def merged(self) -> Graph:
        for column in itertools.zip_longest(*(graph.nodes for graph in self.graphs)):
            self._node(column)
        columns = list(itertools.zip_longest(*(graph.outputs for graph in self.graphs)))
        if any(column not in self.values for column in columns):
            raise self._other_steps(self.nodes[-1])
        outputs = [self.values[column] for column in columns]
        return Graph(self.inputs, outputs, self.nodes, self.symbols, pack=self.graphs[0].pack)


def merge(graphs: Sequence[Graph], free: Mapping[str, tuple[int, int]]) -> Graph:
    """Return one graph for all `graphs`. `free` has the input and axis of each symbol."""
    # Only now is it known which reshapes and broadcasts do nothing at every size.
    return without_idle_nodes(_Merger(graphs, free).merged())
