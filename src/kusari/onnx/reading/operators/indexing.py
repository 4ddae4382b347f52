"""Reading and writing elements by their positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, as_variable, peek
from kusari.functions.array.indexing import check_in_range
from kusari.functions.composition import along
from kusari.graph import Value
from kusari.graph.lengths import spliced
from kusari.graph.replay import to_host
from kusari.graph.schema import OPERATIONS
from kusari.graph.structure import WHOLE
from kusari.onnx.reading.operators.shapes import axis_of, positions, unsqueeze
from kusari.onnx.reading.registry import choice, reads, runs
from kusari.onnx.reading.translation import Translator
from kusari.utils import force_array


@reads("Gather")
def _gather(g: Translator, x: Value, indexes: Value, axis: int) -> Any:
    axis = axis_of(axis, x.ndim)
    if x.kind == "parameter" and x.ndim == 2 and not axis and indexes.ndim:
        return g("embed", indexes, x, ignore_label=None)
    if indexes.kind == "constant" and not indexes.ndim and not g.follows_shapes(x):
        at, length = g.number(indexes), x.shape[axis]
        if isinstance(length, int) and -length <= at < length:  # a view, where a gather copies
            return g.reshape(g.cut(x, axis, at, at + 1 or None), spliced(x.shape, axis))
    return g("gather", x, indexes, axis=axis)


@reads("GatherElements")
def _gather_elements(g: Translator, x: Value, indexes: Value, axis: int) -> Any:
    axis, pairs = axis_of(axis, x.ndim), zip(x.shape, indexes.shape, strict=True)
    parts = [WHOLE if i == axis or n == m else (None, m, 1) for i, (n, m) in enumerate(pairs)]
    return g("take_along_axis", g.sliced(x, parts), indexes, axis=axis)


@reads("OneHot")
def _one_hot(g: Translator, indexes: Value, depth: Any, values: Value, axis: int) -> Any:
    (depth,) = g.lengths(depth) if depth.dtype.kind != "f" else g.ints(depth)
    axis = axis_of(axis, indexes.ndim + 1)
    indexes = unsqueeze(g, g.cast(indexes, np.int64), [axis])
    wrapped = g("where", g("less", indexes, 0), g("add", indexes, g.size(depth, np.int64)), indexes)
    is_hot = g(
        "equal", wrapped if g.version >= 11 else indexes, positions(g, depth, axis, indexes.ndim)
    )
    return g("gather", values, g.cast(is_hot, np.int64), axis=0)


def reversed_within(g: Translator, x: Value, lengths: Value) -> Any:
    """Reverse the first steps of each sequence of `x`, which is ``(time, batch, ...)``."""
    steps = positions(g, x.shape[0], 0, x.ndim)
    ends = g.reshape(g.cast(lengths, np.int64), (1, x.shape[1], *(1,) * (x.ndim - 2)))
    order = g("where", g("less", steps, ends), g("sub", g("sub", ends, 1), steps), steps)
    return g("take_along_axis", x, order, axis=0)


@reads("ReverseSequence")
def _reverse_sequence(
    g: Translator, x: Value, lengths: Value, batch_axis: int, time_axis: int
) -> Any:
    return g.moveaxis(reversed_within(g, g.moveaxis(x, time_axis, 0), lengths), 0, time_axis)


def _open_grid(x: Variable, ndim: int) -> list[Any]:
    """Return the indexes of each of the first `ndim` axes, in shapes that broadcast."""
    return [x.xp.arange(n).reshape(n, *(1,) * (ndim - 1 - i)) for i, n in enumerate(x.shape[:ndim])]


@reads("GatherND")
def _gather_nd(g: Translator, x: Value, indexes: Value, batch_dims: int = 0) -> Any:
    count, flat = batch_dims + g.fixed(indexes.shape[-1])[0], None
    for axis, n in enumerate(x.shape[:count]):
        if axis < batch_dims:
            place = positions(g, n, axis, indexes.ndim - 1)
        else:  # this counts a negative index from the end, and refuses one that is out of range
            given = g.cut(indexes, -1, axis - batch_dims, axis - batch_dims + 1)
            place = g("gather", g.arange(n), g.reshape(given, indexes.shape[:-1]), axis=0)
        flat = place if flat is None else g("add", g("mul", flat, g.size(n, np.int64)), place)
    return g("gather", g.reshape(x, (g.product(x.shape[:count]), *x.shape[count:])), flat, axis=0)


def scattered(x: Variable, index: Sequence[Any], updates: Variable, reduction: str = "none") -> Any:
    """Return `x` with `updates` at `index`, which has an array for each of the first axes."""
    xp, outer, inner = x.xp, x.shape[: len(index)], x.shape[len(index) :]
    check_in_range(x, tuple(index))
    places: Any = 0
    for part, length in zip(index, outer, strict=True):
        places = places * length + part.astype(np.int64) % max(length, 1)
    places, count = force_array(places).ravel(), math.prod(outer)
    rows, updates = x.reshape(count, *inner), updates.reshape(len(places), *inner)
    if reduction in ("add", "mean"):
        if x.dtype.kind == "f":
            rows = F.scatter_add(rows, places, updates)
        else:
            rows = peek(rows).copy()
            xp.add.at(rows, places, peek(updates))
        if reduction == "mean":
            counts = 1 + xp.bincount(places, minlength=count).reshape(count, *(1,) * len(inner))
            rows = rows / counts
        return as_variable(rows).reshape(x.shape)
    # In each round, a row gets one update at most. Without a reduction, the last one wins.
    combine = {"none": None, "mul": "mul", "max": "maximum", "min": "minimum"}[reduction]
    left = xp.arange(len(places))[::-1]
    while len(left):
        targets, firsts = xp.unique(places[left], return_index=True)
        new = updates[left[firsts]]
        new = OPERATIONS[combine].compute(rows[targets], new) if combine else new
        sources = xp.arange(count)
        sources[targets] = count + xp.arange(len(targets))
        rows = F.concat([rows, new], 0)[sources]
        left = xp.delete(left, firsts) if combine else left[:0]
    return rows.reshape(x.shape)


@reads("ScatterND", "ScatterElements")
def _check_reduction(
    g: Translator, x: Value, *_: Value, reduction: str = "none", axis: int = 0
) -> Any:
    means = ("mean",) if x.dtype.kind == "f" else ()
    choice("reduction", reduction, "none", "add", "mul", "max", "min", *means)
    return NotImplemented


@runs("ScatterND")
def _scatter_nd(x: Variable, indexes: Variable, updates: Variable, reduction: str = "none") -> Any:
    return scattered(x, list(x.xp.moveaxis(peek(indexes), -1, 0)), updates, reduction)


@runs("ScatterElements", "Scatter")
def _scatter_elements(
    x: Variable, indexes: Variable, updates: Variable, axis: int, reduction: str = "none"
) -> Any:
    index = _open_grid(indexes, x.ndim)
    index[axis] = peek(indexes)
    return scattered(x, index, updates, reduction)


@runs("TensorScatter")
def _tensor_scatter(
    x: Variable, update: Variable, starts: Any = None, *, axis: int, mode: str
) -> Any:
    axis = axis_of(axis, x.ndim)
    index = _open_grid(update, axis + 1)
    if starts is not None:
        index[axis] = index[axis] + peek(starts).reshape(-1, *(1,) * axis)
    if mode == "circular":
        index[axis] %= x.shape[axis]
    return scattered(x, index, update)


@runs("NonZero", shaped_by=(0,))
def _nonzero(x: Variable) -> Any:
    return x.xp.argwhere(peek(x)).T.astype(np.int64)


@runs("Compress", shaped_by=(1,))
def _compress(x: Variable, condition: Variable, axis: int | None = None) -> Any:
    (kept,) = peek(condition).nonzero()
    return x.reshape(x.size)[kept] if axis is None else x[along(axis_of(axis, x.ndim), kept)]


@runs("Unique", shaped_by=(0,))
def _unique(x: Variable, sorted: int, axis: int | None = None) -> Any:
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, axis_of(axis, x.ndim))
    _, firsts, inverse, counts = np.unique(
        to_host(x), True, True, True, axis if x.ndim > 1 else None
    )
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    found = [x.xp.asarray(each.ravel(), np.int64) for each in (firsts, inverse, counts)]
    return x[along(axis, found[0])], *found
