"""Matrix products and attention."""

from __future__ import annotations

import itertools
import math
from typing import Any

import kusari.functions as F
from kusari.autograd import Variable
from kusari.graph import Value
from kusari.graph.lengths import is_symbolic
from kusari.onnx.reading.operators.elementwise import scaled
from kusari.onnx.reading.operators.shapes import squeeze, unsqueeze
from kusari.onnx.reading.registry import Refused, reads, runs
from kusari.onnx.reading.translation import Translator


@reads("MatMul")
def matmul(g: Translator, a: Value, b: Value) -> Any:
    lengths = a.shape[-1], b.shape[-2:][0]
    if not is_symbolic(lengths) and lengths[0] != lengths[1]:
        raise Refused(f"the shapes {a.shape} and {b.shape} cannot be multiplied")
    left, right = (
        a if a.ndim > 1 else unsqueeze(g, a, [0]),
        b if b.ndim > 1 else unsqueeze(g, b, [1]),
    )
    y = g("matmul", left, right)
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    return squeeze(g, y, added) if added else y


@reads("Gemm")
def _gemm(
    g: Translator,
    a: Value,
    b: Value,
    c: Any = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Any:
    a = g.moveaxis(a, -1, -2) if transA and a.ndim > 1 else a
    c, W = scaled(g, c, beta) if c and beta else None, b if transB else g.transpose(b, (1, 0))
    if a.ndim == 2 and a.dtype.kind == "f" and alpha == 1 and a.shape[1] != 0:
        if c and c.shape == W.shape[:1]:
            return g("linear", a, W, c)
        y = g("linear", a, W)
    else:
        y = scaled(g, matmul(g, a, g.transpose(W, (1, 0))), alpha)
    return g("add", y, c) if c else y


def _labels(term: str, ndim: int, spare: str) -> str:
    """Spell out the ellipsis."""
    count = ndim - len(term.replace("...", ""))
    return term.replace("...", spare[len(spare) - count :])


def _narrowed(g: Translator, x: Value, labels: str, kept: str) -> tuple[Value, str]:
    """Take the diagonal of each repeated label, and sum over the labels that are not kept."""
    for label in [c for i, c in enumerate(labels) if c in labels[:i]]:
        pair = labels.index(label), labels.rindex(label)
        others = [axis for axis in range(x.ndim) if axis not in pair]
        n, shape = x.shape[pair[0]], [x.shape[axis] for axis in others]
        square = g.reshape(g.transpose(x, [*others, *pair]), (*shape, g.measure("mul", n, n)))
        x = g.cut(square, -1, None, None, g.measure("add", n, 1))
        labels = "".join(labels[axis] for axis in others) + label
    x = g.reduce("sum", x, [i for i, label in enumerate(labels) if label not in kept], False)
    return x, "".join(label for label in labels if label in kept)


def _contracted(
    g: Translator, a: Any, left: str, b: Any, right: str, kept: str
) -> tuple[Value, str]:
    (a, left), (b, right) = _narrowed(g, a, left, right + kept), _narrowed(g, b, right, left + kept)
    shared = [label for label in left if label in right]
    batch, inner = [c for c in shared if c in kept], [c for c in shared if c not in kept]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]

    def lengths(x: Value, labels: str, group: list[str]) -> list[Any]:
        return [x.shape[labels.index(label)] for label in group]

    def matrices(x: Value, labels: str, *groups: list[str]) -> Any:
        merged = [g.product(lengths(x, labels, group)) for group in groups]
        moved = g.transpose(x, list(map(labels.index, itertools.chain(batch, *groups))))
        return g.reshape(moved, (*lengths(x, labels, batch), *merged))

    y = g("matmul", matrices(a, left, rows, inner), matrices(b, right, inner, columns))
    shape = *y.shape[:-2], *lengths(a, left, rows), *lengths(b, right, columns)
    return g.reshape(y, shape), "".join(batch + rows + columns)


@reads("Einsum")
def _einsum(g: Translator, *xs: Value, equation: str) -> Any:
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    count = max(x.ndim - len(term.replace("...", "")) for x, term in zip(xs, terms, strict=True))
    spare = "".join(chr(0x3B1 + i) for i in range(count))
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    result = result.replace("...", spare)
    terms = [_labels(term, x.ndim, spare) for x, term in zip(xs, terms, strict=True)]
    y, labels = xs[0], terms[0]
    for i in range(1, len(xs)):
        y, labels = _contracted(g, y, labels, xs[i], terms[i], "".join([result, *terms[i + 1 :]]))
    y, labels = _narrowed(g, y, labels, result)
    return g.transpose(y, list(map(labels.index, result)))


@runs("Det")
def _det(x: Variable) -> Any:
    return F.batch_det(x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])).reshape(x.shape[:-2])


@reads("Attention")
def _attention(g: Translator, q: Value, k: Value, v: Value, *more: Any, **attrs: Any) -> Any:
    """The plain forms as one node. The standard's body has those with caches and windows."""
    plain = {"softcap": 0, "left_window_size": -1, "right_window_size": -1, "softmax_precision": 0}
    if more[1:] or any(g.wanted[1:]) or any(attrs.get(key, n) != n for key, n in plain.items()):
        return NotImplemented
    if q.ndim != 4 or len({q.dtype, k.dtype, v.dtype}) > 1 or q.shape[1] != k.shape[1]:
        return NotImplemented
    keys, causal = k.shape[2], bool(attrs["is_causal"])
    if more and (more[0].dtype not in (bool, q.dtype) or more[0].shape[-1:] != (keys,)):
        return NotImplemented
    if causal and q.shape[2] != keys:  # ONNX counts from the first key, and Kusari from the last
        return NotImplemented
    return g("attention", q, k, v, *more, causal=causal, scale=attrs.get("scale"))
