"""A builder that works out at once what follows from constants and lengths alone."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kusari.autograd import as_variable
from kusari.configuration import no_backprop_mode
from kusari.graph import Dim, Node, Value
from kusari.graph.builder import Builder
from kusari.graph.lengths import ANY_RANK, is_symbolic
from kusari.graph.recording import suspended
from kusari.graph.replay import compute, to_host
from kusari.onnx.reading.registry import Unknown

_MOST_LENGTHS = 64  # in one array whose elements are followed one by one
_MOST_FOLDED = 2**16  # elements, unless an operand is as large
_MOST_BYTES = 2**30  # of all the constants that are worked out

# These move elements around, so they work on arrays of Dims too.
_MOVES: dict[str, Callable[..., Any]] = {
    "identity": lambda x: x,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.transpose(axes),
    "broadcast": lambda x, shape: np.broadcast_to(x, shape),
    "slice": lambda x, slices: x[(*(slice(*part) for part in slices), ...)],
    "concat": lambda *xs, axis: np.concatenate(xs, axis),
    "gather": lambda x, indexes, axis: x.take(indexes.astype(np.int64), axis),
    "where": lambda condition, a, b: np.where(condition.astype(np.int64), a, b),
}


def _term(n: Any) -> tuple[tuple[str, ...], int, int]:
    return (n.symbols, n.scale, n.offset) if isinstance(n, Dim) else ((), 0, int(n))


def _length(symbols: Iterable[str], scale: int, offset: int) -> int | Dim:
    symbols = tuple(sorted(symbols))
    return Dim(symbols, scale, offset) if symbols and scale else scale + offset


def _sum(a: Any, b: Any, sign: int = 1) -> int | Dim | None:
    (s, m, p), (t, n, q) = _term(a), _term(b)
    return None if s and t and s != t else _length(s or t, m + sign * n, p + sign * q)


def _product(a: Any, b: Any) -> int | Dim | None:
    (s, m, p), (t, n, q) = _term(a), _term(b)
    if s and t:
        return None if p or q else _length(s + t, m * n, 0)
    return _length(s or t, m * q + n * p, p * q)


def _ratio(a: Any, b: Any) -> int | Dim | None:
    """Divide where nothing remains."""
    (s, m, p), (t, n, q) = _term(a), _term(b)
    if not t:
        return _length(s, m // q, p // q) if q and not m % q and not p % q else None
    if p or q or m % n or Counter(t) - Counter(s):
        return None
    return _length((Counter(s) - Counter(t)).elements(), m // n, 0)


def size_of(x: Value) -> float:
    """Count the elements: infinitely many if a length is free."""
    return math.prod(x.shape) if all(isinstance(n, int) for n in x.shape) else math.inf


class Folder(Builder):
    """Turns a node of constants into a constant, and knows short integer arrays as `Dim`s.

    Attributes:
        of_shapes: The results that follow from constants and lengths, whatever the inputs hold.
        given: While one node is translated for one run, how to read each of its inputs.
    """

    def __init__(self) -> None:
        super().__init__()
        self.of_shapes: set[Value] = set()
        self.given: dict[Value, Callable[[], Any]] = {}
        self._contents: dict[Value, Any] = {}
        self._folded_bytes = 0

    def __call__(self, op: str, /, *operands: Any, **attrs: Any) -> Any:
        out = super().__call__(op, *operands, **attrs)
        ys = self.settled(self.nodes[-1])
        return ys if isinstance(out, list) else ys[0]

    def follows_shapes(self, x: Value) -> bool:
        return x.kind == "constant" or x in self.of_shapes

    def settled(self, node: Node) -> list[Value]:
        """Return the results of the last node: constants, without the node, if they are that."""
        if node.effect or not all(map(self.follows_shapes, node.inputs)):
            return node.outputs
        self.of_shapes.update(node.outputs)
        arrays = None if node.op == "identity" else self._folded(node)
        if arrays is None:
            contents = self._followed(node)
            if contents is None:
                return node.outputs
            self._contents[node.outputs[0]] = contents
            if node.op == "identity" or not all(isinstance(n, int) for n in contents.flat):
                return node.outputs
            arrays = [contents.astype(node.outputs[0].dtype)]
        self.nodes.pop()
        return list(map(self.constant, arrays))

    def _folded(self, node: Node) -> list[Any] | None:
        if is_symbolic(tuple(node.attrs.values())) or self._folded_bytes > _MOST_BYTES:
            return None
        if any(x.kind != "constant" for x in node.inputs):
            return None
        if max(map(size_of, node.outputs)) > max([_MOST_FOLDED, *map(size_of, node.inputs)]):
            return None
        with suspended(), no_backprop_mode(), np.errstate(all="ignore"):
            ys = compute(node, [as_variable(x.array) for x in node.inputs], node.attrs)
        arrays = [np.require(to_host(y), requirements=["C", "W"]) for y in ys]
        self._folded_bytes += sum(array.nbytes for array in arrays)
        return arrays

    def _followed(self, node: Node) -> Any:
        """Return the result's elements, with None for those that have no closed form."""
        op, y, attrs = node.op, node.outputs[0], node.attrs
        if not self._is_short(y):
            return None
        if op in ("size", "lengths"):
            return np.array(attrs["length" if op == "size" else op], object)
        if not all(map(self._is_short, node.inputs)) or is_symbolic(tuple(attrs.values())):
            return None
        rule: Any = {
            "add": _sum,
            "sub": functools.partial(_sum, sign=-1),
            "mul": _product,
            "div": _ratio,
            "equal": self._are_equal,
            "cast": lambda n: n,
        }.get(op)
        is_narrow = y.dtype.itemsize < 4 or y.dtype.kind == "u"  # such numbers may wrap around
        if rule is not None and (op == "equal" or not is_narrow):
            xs = list(map(self._elements, node.inputs))
            return np.array(np.frompyfunc(rule, len(xs), 1)(*xs), object)
        if op == "prod" and node.inputs[0].ndim == 1:
            total = self._closed_product(self._elements(node.inputs[0]))
            return np.full(y.shape, total, object)
        if op not in _MOVES:
            return None
        xs = list(map(self._elements, node.inputs))
        selector = {"gather": xs[-1], "where": xs[0]}.get(op)
        if selector is not None and is_symbolic(tuple(selector.flat)):
            return None
        return np.array(_MOVES[op](*xs, **attrs), object)

    def _are_equal(self, a: Any, b: Any) -> int | None:
        gap = _sum(a, b, -1)
        if isinstance(gap, int):
            return int(not gap)
        below, above = _sum(gap, 1, -1) if gap else None, _sum(-1, gap, -1) if gap else None
        return 0 if self.is_length(below) or self.is_length(above) else None

    def is_length(self, n: Any) -> bool:
        """Tell whether `n` is surely not negative."""
        if isinstance(n, Dim):
            are_axes = all(self.symbols[name][1] >= 0 for name in n.symbols)
            return are_axes and n.scale > 0 and n.offset >= 0
        return n is not None and n >= 0

    @staticmethod
    def _is_short(x: Value) -> bool:
        return x.dtype.kind in "iub" and size_of(x) <= _MOST_LENGTHS

    def _elements(self, x: Value) -> Any:
        if x.kind == "constant":
            return x.array.astype(np.int64).astype(object)
        contents = self._contents.setdefault(x, np.full(x.shape, None))
        for i, n in enumerate(contents.flat):
            if n is None:
                contents.flat[i] = self.symbol(x, ~i)
        return contents

    def symbol(self, x: Value, axis: int, name: str = "") -> Dim:
        name = name or f"length_{len(self.symbols)}"
        while name in self.symbols:
            name += f"#{len(self.symbols)}"
        self.symbols[name] = x, axis
        return Dim((name,))

    def value_like(self, shape: Sequence[Any], dtype: Any, kind: Any = "result") -> Value:
        """Return a new value, with a symbol for each length that is None or a name."""
        x = Value("", ANY_RANK, np.dtype(dtype), kind)
        x.shape = tuple(
            self.symbol(x, axis, n or "") if n is None or isinstance(n, str) else n
            for axis, n in enumerate(shape)
        )
        return x

    def unshaped(self, x: Value) -> Value:
        return x if x.name else super().unshaped(x)  # gradients must pass through named values

    # What converters ask. Each takes a Value or an attribute, and may raise Unknown.

    def known(self, x: Any) -> Any:
        """Return the contents as an array."""
        if not isinstance(x, Value):
            return np.asarray(x)
        if x.kind == "constant":
            return x.array
        if x in self.given:
            return to_host(self.given[x]())
        if not size_of(x):
            return np.zeros(x.shape, x.dtype)
        raise Unknown(x)

    def number(self, x: Any, default: Any = None) -> Any:
        return default if x is None else self.known(x).item()

    def ints(self, x: Any) -> list[int]:
        return [] if x is None else list(map(int, self.known(x).flat))

    def lengths(self, x: Any) -> list[Any]:
        """Return the elements, each as an int or a `Dim`."""
        if isinstance(x, Value) and x in self.of_shapes and self._is_short(x):
            return list(self._elements(x).flat)
        return self.ints(x)

    @staticmethod
    def fixed(*lengths: Any) -> tuple[int, ...]:
        if is_symbolic(lengths):
            raise Unknown
        return lengths

    def measure(self, op: str, a: Any, b: Any) -> Any:
        """Apply an operation to two lengths."""
        if isinstance(a, int) and isinstance(b, int) and op in ("add", "sub", "mul"):
            return a * b if op == "mul" else a + b if op == "add" else a - b
        return self.lengths(self(op, self.size(a, np.int64), self.size(b, np.int64)))[0]

    @staticmethod
    def _closed_product(lengths: Iterable[Any]) -> int | Dim | None:
        total: Any = 1
        for n in lengths:
            total = None if total is None else _product(total, n)
        return total

    def product(self, lengths: Sequence[Any]) -> Any:
        total = self._closed_product(lengths)
        multiply = functools.partial(self.measure, "mul")
        return functools.reduce(multiply, lengths) if total is None else total

    def remaining(self, x: Value, others: Sequence[Any]) -> Any:
        """Return the length that -1 stands for beside `others`, or -1 if it has no closed form."""
        whole, part = map(self._closed_product, (x.shape, others))
        rest = None if whole is None or part is None else _ratio(whole, part)
        return -1 if rest is None else rest
