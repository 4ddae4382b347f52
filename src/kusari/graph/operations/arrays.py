"""Operations that rearrange, cut, join and reduce arrays."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, peek
from kusari.backend import get_array_module
from kusari.functions.composition import along
from kusari.graph.builder import Builder
from kusari.graph.lengths import Lengths, derived, joint, same, spliced
from kusari.graph.operations.exact import also_exact
from kusari.graph.schema import define
from kusari.graph.structure import WHOLE, Value


def _reshaped(x: Value, shape: Lengths) -> Lengths:
    if -1 not in shape:
        return shape
    rest = derived(lambda old, new: math.prod(old) // (-math.prod(new) or 1), x.shape, shape)
    return tuple(rest if n == -1 else n for n in shape)


def _sliced(x: Value, slices: Any) -> Lengths:
    return tuple(
        n if part == WHOLE else derived(lambda n, part: len(range(n)[slice(*part)]), n, part)
        for n, part in zip(x.shape, slices, strict=True)
    )


def _padded(x: Value, widths: Any, **filling: Any) -> Lengths:
    pairs = zip(x.shape, widths, strict=True)
    return tuple(derived(sum, (n, *width)) if any(width) else n for n, width in pairs)


def _tiled(x: Value, reps: Any) -> Lengths:
    pairs = zip(x.shape, reps, strict=True)
    return tuple(n if count == 1 else derived(operator.mul, n, count) for n, count in pairs)


def _joined(*xs: Value, axis: int) -> Lengths:
    return spliced(xs[0].shape, axis, derived(sum, tuple(x.shape[axis] for x in xs)))


def _reduced(x: Value, axes: Any, keepdims: bool) -> Lengths:
    return tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes)


def _pad(x: Any, widths: Any, mode: str, value: float) -> Any:
    pad = F.pad if isinstance(x, Variable) else get_array_module(x).pad
    return pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))


def _reduction(name: str) -> Any:
    function = also_exact(getattr(F, name), name)
    return lambda x, axes, keepdims: function(x, axis=axes, keepdims=keepdims)


def _lengths(g: Builder, lengths: Lengths) -> Value:
    return g("concat", *(g.reshape(g.size(n, np.int64), (1,)) for n in lengths), axis=0)


def _logsumexp(g: Builder, x: Value, axes: Any) -> Value:
    peak = g.reduce("max", x, axes)
    peak = g("where", g("less", g("absolute", peak), math.inf), peak, 0)
    total = g.reduce("sum", g("exp", g("sub", x, peak)), axes)
    return g.reshape(g("add", g("log", total), peak), _reduced(x, axes, False))


def _var(g: Builder, x: Value, axes: Any, keepdims: bool, ddof: int) -> Value:
    x = g.widened(x)
    squares = g("square", g("sub", x, g.reduce("mean", x, axes)))
    if not ddof:
        return g.reduce("mean", squares, axes, keepdims)
    count = functools.reduce(
        functools.partial(g, "mul"), (g.size(x.shape[i], x.dtype) for i in axes)
    )
    return g("div", g.reduce("sum", squares, axes, keepdims), g("sub", count, ddof))


def _taken(x: Value, indexes: Value, axis: int) -> Lengths:
    outer = joint(spliced(x.shape, axis, 1), spliced(indexes.shape, axis, 1))
    return spliced(outer, axis, indexes.shape[axis])


def _take_along_axis(g: Builder, x: Value, indexes: Value, axis: int) -> Value:
    flat: Any = None
    for i, n in enumerate(x.shape):
        length = g.size(n, np.int64)
        if i == axis:
            place = g.cast(indexes, np.int64)
            place = g("where", g("less", place, 0), g("add", place, length), place)
        else:
            place = g.reshape(g.arange(n), (n, *(1,) * (x.ndim - 1 - i)))
        flat = place if flat is None else g("add", g("mul", flat, length), place)
    return g("gather", g.reshape(x, (-1,)), flat, axis=0)


define("reshape", "x", "shape", _reshaped, F.reshape)
define("broadcast", "x", "shape", lambda x, shape: shape, F.broadcast_to)
define("transpose", "x", "axes", lambda x, axes: tuple(x.shape[i] for i in axes), F.transpose)
define("tile", "x", "reps", _tiled, F.tile)
define("concat", "x xs*", "axis", _joined, lambda *xs, axis: F.concat(xs, axis))
# Python's (start, stop, step) for every axis: the ends may be None, negative or too large.
define("slice", "x", "slices", _sliced, lambda x, slices: x[tuple(slice(*s) for s in slices)])
# (before, after) for every axis. The modes are constant, edge and reflect.
define("pad", "x", "widths mode value", _padded, also_exact(_pad))
define(
    "gather",
    "x indexes",
    "axis",
    shape=lambda x, indexes, axis: spliced(x.shape, axis, *indexes.shape),
    compute=lambda x, indexes, axis: x[along(axis, peek(indexes))],
)
define("take_along_axis", "x indexes", "axis", _taken, F.take_along_axis, _take_along_axis)
# A length as a 0-d array, several as a vector, and the numbers below one.
define("size", "", "length dtype", lambda **_: (), lambda length, dtype: np.array(length, dtype))
define(
    "lengths",
    "",
    "lengths",
    shape=lambda lengths: (len(lengths),),
    compute=lambda lengths: np.array(lengths, np.int64),
    parts=_lengths,
    dtypes=("int64",),
)
define(
    "arange",
    "",
    "length dtype",
    shape=lambda length, dtype: (length,),
    compute=lambda length, dtype: np.arange(length, dtype=dtype),
)

for _name in "sum", "mean", "max", "min", "prod":  # over one axis or more
    define(_name, "x", "axes keepdims", _reduced, _reduction(_name))
define("cumsum", "x", "axis", same, also_exact(F.cumsum, "cumsum"))
for _name in "softmax", "log_softmax":
    define(_name, "x", "axis", same, getattr(F, _name))
for _name, _position in ("argmax", F.argmax), ("argmin", F.argmin):
    define(_name, "x", "axis", lambda x, axis: spliced(x.shape, axis), _position, dtypes=("int32",))
define(
    "logsumexp",
    "x",
    "axes",
    shape=lambda x, axes: _reduced(x, axes, False),
    compute=lambda x, axes: F.logsumexp(x, axes),
    parts=_logsumexp,
)
define(
    "var",
    "x",
    "axes keepdims ddof",
    shape=lambda x, axes, keepdims, ddof: _reduced(x, axes, keepdims),
    compute=lambda x, axes, keepdims, ddof: F.var(x, axes, keepdims, ddof=ddof),
    parts=_var,
)
define(
    "topk",
    "x",
    "k axis largest",
    shape=lambda x, k, axis, largest: [spliced(x.shape, axis, k)] * 2,
    compute=F.topk,
    dtypes=(None, "int32"),
)
