"""Reductions, running totals, and the positions of extremes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, peek
from kusari.graph import Value
from kusari.onnx.reading.operators.elementwise import filled
from kusari.onnx.reading.operators.shapes import axes_of, axis_of, positions, unsqueeze
from kusari.onnx.reading.registry import CONVERTERS, reads, runs
from kusari.onnx.reading.translation import Translator


def _extreme(op: str) -> Any:
    def reduce(g: Translator, x: Value, axes: list[int], keepdims: bool) -> Any:
        if x.dtype == bool:  # runtimes long lacked these
            y = g.cast(
                g.reduce("sum" if op == "max" else "prod", g.cast(x, "i"), axes, keepdims), bool
            )
            return y
        if all(x.shape[i] != 0 for i in axes):
            return g.reduce(op, x, axes, keepdims)
        ends = (
            (-math.inf, math.inf)
            if x.dtype.kind == "f"
            else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        )
        return filled(g, g.reduce("sum", x, axes, keepdims).shape, ends[op == "min"], x.dtype)

    return reduce


def _floats(g: Translator, x: Value) -> Any:
    return g.widened(x) if x.dtype.kind == "f" else g.cast(x, float)


def _log_sum_exp(g: Translator, x: Value, axes: list[int], keepdims: bool) -> Any:
    if not axes or any(x.shape[i] == 0 for i in axes):
        return g("log", g.reduce("sum", g("exp", x), axes, keepdims)) if axes else x
    y = g("logsumexp", _floats(g, x), axes=tuple(sorted(axes)))
    return unsqueeze(g, y, axes) if keepdims else y


_REDUCTIONS: dict[str, Any] = {
    "Sum": lambda g, x, *how: g.reduce("sum", x, *how),
    "Mean": lambda g, x, *how: g.reduce("mean", x, *how),
    "Prod": lambda g, x, *how: g.reduce("prod", x, *how),
    "Max": _extreme("max"),
    "Min": _extreme("min"),
    "L1": lambda g, x, *how: g.reduce("sum", g("absolute", x), *how),
    "L2": lambda g, x, *how: norm(g, _floats(g, x), 2, *how),
    "SumSquare": lambda g, x, *how: g.reduce("sum", g("mul", x, x), *how),
    "LogSum": lambda g, x, *how: g("log", g.reduce("sum", _floats(g, x), *how)),
    "LogSumExp": _log_sum_exp,
}


def norm(g: Translator, x: Value, p: float, axes: Any, keepdims: bool = True) -> Any:
    if p == 1:
        return g.reduce("sum", g("absolute", x), axes, keepdims)
    powers = g("square", x) if p == 2 else g("pow", g("absolute", x), p)
    return root(g, g.reduce("sum", powers, axes, keepdims), p)


def root(g: Translator, total: Value, p: float) -> Any:
    """Return a root whose slope at 0 is 0, as that of a norm is taken to be."""
    is_zero = g("equal", total, 0)
    total = g("where", is_zero, 1, total)
    return g("where", is_zero, 0, g("sqrt", total) if p == 2 else g("pow", total, 1 / p))


def _reduction(reduce: Any) -> Any:
    def convert(
        g: Translator, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        places = axes_of(g, axes, x.ndim) or ([] if noop_with_empty_axes else range(x.ndim))
        return g.cast(reduce(g, x, sorted(set(places)), bool(keepdims)), x.dtype)

    return convert


def _position(op: str) -> Any:
    def convert(
        g: Translator, x: Value, axis: int, keepdims: int, select_last_index: int = 0
    ) -> Any:
        axis = axis_of(axis, x.ndim)
        y = g.cast(
            g(op, g.cut(x, axis, None, None, -1 if select_last_index else 1), axis=axis), np.int64
        )
        if select_last_index:
            y = g("sub", g("sub", g.size(x.shape[axis], np.int64), 1), y)
        return unsqueeze(g, y, [axis]) if keepdims else y

    return convert


def _along_axis(apply: Any) -> Any:
    def convert(g: Translator, x: Value, axis: int) -> Any:
        axis = axis_of(axis, x.ndim)
        if g.version >= 13 or axis == x.ndim - 1:
            return apply(g, x, axis)
        rows = g.reshape(x, (*x.shape[:axis], g.product(x.shape[axis:])))
        return g.reshape(apply(g, rows, axis), x.shape)

    return convert


def _hardmax(g: Translator, x: Value, axis: int) -> Any:
    best = _position("argmax")(g, x, axis, 1)
    return g.cast(g("equal", best, positions(g, x.shape[axis], axis, x.ndim)), x.dtype)


CONVERTERS.update(
    {f"Reduce{name}": _reduction(reduce) for name, reduce in _REDUCTIONS.items()},
    ArgMax=_position("argmax"),
    ArgMin=_position("argmin"),
    Softmax=_along_axis(lambda g, x, axis: g("softmax", x, axis=axis)),
    LogSoftmax=_along_axis(lambda g, x, axis: g("log_softmax", x, axis=axis)),
    Hardmax=_along_axis(_hardmax),
)


@reads("CumSum")
def _cumsum(g: Translator, x: Value, axis: Any, exclusive: int, reverse: int) -> Any:
    axis, step, shape = axis_of(g.number(axis), x.ndim), -1 if reverse else 1, x.shape
    x = g.cut(x, axis, None, None, step)
    if exclusive:
        x = g.cut(g.pad(x, [(int(i == axis), 0) for i in range(x.ndim)], 0), axis, None, -1)
    y = g.cut(g("cumsum", x, axis=axis), axis, None, None, step)
    return y if y.shape == shape else g.reshape(y, shape)


@runs("CumProd")
def _cumprod(x: Variable, axis: Any, exclusive: int, reverse: int) -> Any:
    axis, step = axis_of(int(peek(axis).item()), x.ndim), -1 if reverse else 1
    rows = F.moveaxis(x, axis, 0)[::step]
    if exclusive:
        rows = F.concat([x.xp.ones_like(peek(rows)[:1]), rows[:-1]], 0)
    y = F.cumprod(rows, 0) if x.dtype.kind == "f" else peek(rows).cumprod(0, x.dtype)
    return F.moveaxis(y[::step], 0, axis)


@reads("TopK")
def _top_k(g: Translator, x: Value, k: Any, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    (k,) = g.lengths(k)
    values, places = g("topk", x, k=k, axis=axis_of(axis, x.ndim), largest=bool(largest))
    return values, g.cast(places, np.int64)
