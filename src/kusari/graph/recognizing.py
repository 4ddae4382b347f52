"""Finds the layers that an exporter has spelled out in simpler operations."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kusari.graph import passes
from kusari.graph.builder import Builder
from kusari.graph.lengths import Dim, symbols_in
from kusari.graph.structure import Graph, Value

Match = tuple[str, list[Value], dict[str, Any]] | None
"""The operation, inputs and attributes of a node that gives the same result."""
_DEEPEST = 4  # of the products that are looked into


def _number(x: Value) -> float | None:
    return float(x.live.item()) if x.kind == "constant" and x.live.size == 1 else None


def _is_near(found: float | None, wanted: float, like: Value) -> bool:
    tolerance = 2e-3 if like.dtype == np.float16 else 1e-4  # exporters write five or six digits
    return found is not None and math.isclose(found, wanted, rel_tol=tolerance)


class _Matcher(Builder):
    def __init__(self, graph: Graph) -> None:
        super().__init__(dict(graph.symbols))
        self.uses = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])

    def made_by(self, op: str, y: Value, alone: bool = False) -> list[Value]:
        """Return the operands of `y`, if it is a result of `op`; with `alone`, used only once."""
        node = self.producers.get(y)
        fits = node is not None and node.op == op and not (alone and self.uses[y] > 1)
        return node.inputs if node and fits else []

    def pairs(self, op: str, y: Value, alone: bool = False) -> list[list[Value]]:
        """Return the two operands in both orders."""
        operands = self.made_by(op, y, alone)
        return [operands, operands[::-1]] if operands else []

    def beside(self, op: str, y: Value, number: float) -> Value | None:
        pairs = self.pairs(op, y)
        return next((a for a, b in pairs if _is_near(_number(b), number, y)), None)

    def unscaled(self, y: Value) -> tuple[float, Value]:
        """Return `y` as a number times a value of the same shape."""
        for op, pairs in ("mul", self.pairs("mul", y)), ("div", self.pairs("div", y)[:1]):
            for a, b in pairs:
                if (number := _number(b)) and a.ndim == y.ndim and math.isfinite(number):
                    return number if op == "mul" else 1 / number, a
        return 1.0, y

    def factors(self, y: Value, x: Value, depth: int = _DEEPEST) -> tuple[float, int, list[Value]]:
        """Return `y` as a number, a power of `x`, and other factors."""
        number, inner = self.unscaled(y)
        if y is x or not depth:
            return (1.0, 1, []) if y is x else (1.0, 0, [y])
        parts = (
            [inner] if inner is not y else self.made_by("mul", y) or self.made_by("square", y) * 2
        )
        if not parts:
            return 1.0, 0, [y]
        numbers, powers, others = zip(*(self.factors(p, x, depth - 1) for p in parts), strict=True)
        return number * math.prod(numbers), sum(powers), [z for each in others for z in each]

    def is_term(self, y: Value | None, x: Value, number: float, power: int) -> bool:
        found, *rest = self.factors(y, x) if y is not None else (None,)
        return rest == [power, []] and _is_near(found, number, x)

    def among_factors(self, y: Value, depth: int = 2) -> Iterator[Value]:
        for x in (self.made_by("mul", y) or self.made_by("div", y)[:1]) if depth else ():
            yield x
            yield from self.among_factors(x, depth - 1)

    def mean_of(self, y: Value) -> Value | None:
        """Return what `y` is the mean of, along the last axis."""
        attrs = {"axes": (y.ndim - 1,), "keepdims": True}
        operands = self.made_by("mean", y)
        return operands[0] if operands and self.producers[y].attrs == attrs else None

    def centred(self, y: Value) -> Value | None:
        operands = self.made_by("sub", y)
        return operands[0] if operands and self.mean_of(operands[1]) is operands[0] else None

    def vector(self, x: Value, like: Value) -> Value | None:
        """Return a stored array as a vector, if it has a number for each last index of `like`."""
        is_row = 0 < x.ndim <= like.ndim and x.shape == (*(1,) * (x.ndim - 1), like.shape[-1])
        if not is_row or x.kind == "result" or not isinstance(x.shape[-1], int):
            return None
        return x if x.ndim == 1 else self.reshape(x, x.shape[-1:])


def _silu(m: _Matcher, y: Value) -> Match:
    for x, gate in m.pairs("mul", y):
        if m.made_by("sigmoid", gate) == [x]:
            return "silu", [x], {}
    return None


def _is_cubic(m: _Matcher, y: Value, x: Value) -> bool:
    """Tell whether `y` is the argument of tanh in GELU's approximation."""
    number, power, others = m.factors(y, x)
    if len(others) != 1 or not _is_near(number, math.sqrt(2 / math.pi), x):
        return False
    if power:
        return power == 1 and m.is_term(m.beside("add", others[0], 1), x, 0.044715, 2)
    return any(a is x and m.is_term(b, x, 0.044715, 3) for a, b in m.pairs("add", others[0]))


def _gelu(m: _Matcher, y: Value) -> Match:
    for x in m.among_factors(y):
        number, power, others = m.factors(y, x)
        if power != 1 or len(others) != 1 or x.ndim != y.ndim or not _is_near(number, 0.5, x):
            continue
        if (gate := m.beside("add", others[0], 1)) is None:
            continue
        if any(m.is_term(z, x, math.sqrt(0.5), 1) for z in m.made_by("erf", gate)):
            return "gelu", [x], {"approximate": "none"}
        if any(_is_cubic(m, z, x) for z in m.made_by("tanh", gate)):
            return "gelu", [x], {"approximate": "tanh"}
    return None


def _standardizing(m: _Matcher, y: Value) -> Match:
    ratios = m.pairs("div", y)[:1]
    for a, b in m.pairs("mul", y):
        ratios += [[a, below] for one, below in m.pairs("div", b)[:1] if _number(one) == 1]
    for above, below in ratios:
        x = m.centred(above)
        if x is None or x.ndim != y.ndim or not isinstance(x.shape[-1], int) or x.shape[-1] < 2:
            continue
        for variance, eps in (p for z in m.made_by("sqrt", below) for p in m.pairs("add", z)):
            squares = m.mean_of(variance)
            roots = (m.made_by("square", squares) or m.made_by("mul", squares)) if squares else []
            if roots and all(m.centred(z) is x for z in roots) and _number(eps) is not None:
                gamma, beta = (m.constant(np.full(x.shape[-1], n), x.dtype) for n in (1, 0))
                return "layer_norm", [x, gamma, beta], {"eps": _number(eps)}
    return None


def _is_all(x: Value, number: float) -> bool:
    return x.kind == "constant" and bool((x.live == number).all())


def _scale_or_shift(m: _Matcher, y: Value) -> Match:
    """Take a factor or a term into the layer normalization before it."""
    op = m.producers[y].op
    for h, other in m.pairs(op, y):
        if operands := m.made_by("layer_norm", h, alone=True):
            x, gamma, beta = operands
            is_open = _is_all(beta, 0) and (op == "add" or _is_all(gamma, 1))
            if is_open and (vector := m.vector(other, h)):
                vectors = [vector, beta] if op == "mul" else [gamma, vector]
                return "layer_norm", [x, *vectors], m.producers[h].attrs
    return None


def _linear(m: _Matcher, y: Value) -> Match:
    for h, bias in m.pairs("add", y):
        x, W = m.made_by("matmul", h, alone=True) or (h, h)
        is_matrix = W.kind != "result" and W.ndim == 2 and isinstance(W.shape[0], int)
        if is_matrix and W.shape[0] and x.shape[-1] == W.shape[0] and (b := m.vector(bias, h)):
            if x.ndim == 2:
                return "linear", [x, m.transpose(W, (1, 0)), b], {}
            rows = m("linear", m("reshape", x, shape=(-1, W.shape[0])), m.transpose(W, (1, 0)), b)
            return "reshape", [rows], {"shape": (*x.shape[:-1], W.shape[1])}
    return None


def _masked(m: _Matcher, scores: Value) -> Iterator[tuple[Value, Value | None, bool]]:
    """Yield what the plain scores may be, with the mask and whether it marks the hidden keys."""
    yield scores, None, False
    for plain, mask in m.pairs("add", scores):
        yield plain, mask, False
    if operands := m.made_by("where", scores):
        condition, a, b = operands
        for plain, filling, hides in (a, b, False), (b, a, True):
            if _number(filling) == -math.inf:
                yield plain, condition, hides


def _attention(m: _Matcher, y: Value) -> Match:
    weights, v = m.made_by("matmul", y)
    if (guard := m.made_by("where", weights, alone=True)) and _number(guard[1]) == 0:
        # Zeros for a query that sees no key, as attention gives by itself.
        if m.made_by("not_equal", guard[0]) != [guard[2]] * 2 or m.uses[guard[2]] > 3:
            return None
        weights = guard[2]
    elif m.uses[weights] > 1:
        return None
    if not m.made_by("softmax", weights) or m.producers[weights].attrs["axis"] != weights.ndim - 1:
        return None
    for plain, mask, hides in _masked(m, m.made_by("softmax", weights)[0]):
        scale, product = m.unscaled(plain)
        if (
            not (operands := m.made_by("matmul", product, alone=True))
            or product.ndim != weights.ndim
        ):
            continue
        lengths = zip(product.shape[::-1], mask.shape[::-1] if mask else (), strict=False)
        if any(n == 1 and of_mask != 1 for n, of_mask in lengths):
            continue
        (left, q), (right, turned) = map(m.unscaled, operands)
        axes = m.producers[turned].attrs["axes"] if m.made_by("transpose", turned) else None
        (source,), axes = m.made_by("transpose", turned) or [turned], axes or range(turned.ndim)
        k = m.transpose(source, (*axes[:-2], axes[-1], axes[-2]))
        masks = [] if mask is None else [m("logical_not", mask) if hides else mask]
        return "attention", [q, k, v, *masks], {"causal": False, "scale": scale * left * right}
    return None


_RULES: dict[str, tuple[Callable[[_Matcher, Value], Match], ...]] = {
    "mul": (_silu, _gelu, _standardizing, _scale_or_shift),
    "div": (_gelu, _standardizing),
    "add": (_scale_or_shift, _linear),
    "matmul": (_attention,),
}


def _without_identities(graph: Graph) -> Graph:
    sources: dict[Value, Value] = {}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        is_inner = node.op == "identity" and node.outputs[0] not in outputs
        if is_inner and node.inputs[0].kind != "constant":
            sources[node.outputs[0]] = sources.get(node.inputs[0], node.inputs[0])
    nodes = [node for node in graph.nodes if node.outputs[0] not in sources]
    return passes.substituted(replace(graph, nodes=nodes), sources)


def _with_symbols_moved(graph: Graph) -> Graph:
    """Read each length off a value that is needed anyway, so that it keeps no other node alive."""
    needed = {*graph.inputs, *graph.outputs}
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
    symbols = dict(graph.symbols)
    open_names = {name for name, (home, _) in symbols.items() if home not in needed}
    for node in graph.nodes:
        open_names.difference_update(symbols_in(tuple(node.attrs.values())))
        for y in needed.intersection(node.outputs):
            for axis, n in enumerate(y.shape):
                if isinstance(n, Dim) and n == Dim(n.symbols[:1]) and n.symbols[0] in open_names:
                    open_names.remove(n.symbols[0])
                    symbols[n.symbols[0]] = y, axis
    return replace(graph, symbols=symbols)


def recognized(graph: Graph) -> Graph:
    """Make one node of each layer normalization, GELU, SiLU, attention and linear layer.

    Results that no output needs any more are dropped. The others keep their Values.
    """
    graph = passes.pruned(_without_identities(graph))
    m = _Matcher(graph)
    for node in graph.nodes:
        m.path, m.line, m.origin = node.path, node.line, node.origin
        m.producers.update(dict.fromkeys(node.outputs, node))
        y = node.outputs[0]
        rules = _RULES.get(node.op, ()) if y.dtype.kind == "f" else ()
        if match := next(filter(None, (rule(m, y) for rule in rules)), None):
            m.append(match[0], match[1], [y], match[2])
        else:
            m.nodes.append(node)
    return passes.pruned(_with_symbols_moved(replace(graph, nodes=m.nodes, symbols=m.symbols)))
