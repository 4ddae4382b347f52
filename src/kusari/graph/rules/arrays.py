"""Functions that rearrange, cut and join arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.backend import is_array
from kusari.graph.builder import RULES, WHOLE, Builder, rule
from kusari.graph.replay import to_host
from kusari.graph.structure import Value

RULES.update(
    dict.fromkeys(("Reshape", "ExpandDims", "Squeeze"), lambda g, f, x: g.reshape(x, g.shapes[0])),
    **dict.fromkeys(("Identity", "Copy"), lambda g, f, *xs: xs),
    Cast=lambda g, f, x: g.cast(x, f.type),
    BroadcastTo=lambda g, f, x: g.broadcast(x, g.shapes[0]),
    Flip=lambda g, f, x: g.cut(x, f.axis, None, None, -1),
    Concat=lambda g, f, *xs: g.concat(xs, f.axis),
    Reorder=lambda g, f, x: picked(g, x, [g.constant(f.order)], f.axis),
    SelectItem=lambda g, f, x, t: picked(g, x, [g.arange(x.shape[0]), t], 0),
)


@rule("Transpose", "Swapaxes", "Moveaxis", "Rollaxis")
def _transpose(g: Builder, f: Any, x: Value) -> Value:
    # The node itself shows where axes go, on an array whose axis i has length i.
    return g.transpose(x, f.forward((np.empty(range(x.ndim)),))[0].shape)


@rule("Stack")
def _stack(g: Builder, f: Any, *xs: Value) -> Value:
    axis, shape = f.axis % (xs[0].ndim + 1), xs[0].shape
    return g.concat([g.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in xs], axis)


@rule("Separate")
def _separate(g: Builder, f: Any, x: Value) -> list[Value]:
    return [g.reshape(g.cut(x, f.axis, i, i + 1), shape) for i, shape in enumerate(g.shapes)]


@rule("SplitAxis")
def _split(g: Builder, f: Any, x: Value) -> list[Value]:
    return [g.cut(x, f.axis, part.start, part.stop) for part in f._slices(x.shape[f.axis])]


@rule("PadSequence")
def _pad_sequence(g: Builder, f: Any, *xs: Value) -> Value:
    length, rest = g.shapes[0][1], [(0, 0)] * (xs[0].ndim - 1)
    padded = [
        x if x.shape[0] == length else g.pad(x, [(0, length - x.shape[0]), *rest], float(f.padding))
        for x in xs
    ]
    return g.reshape(g.concat(padded, 0), g.shapes[0])


@rule("Pad")
def _pad(g: Builder, f: Any, x: Value) -> Value | None:
    widths = f.pad_bw
    if f.mode == "constant":
        values = np.broadcast_to(f.keywords.get("constant_values", 0), (x.ndim, 2))
        if len(np.unique(values)) == 1:
            return g.pad(x, widths, float(values[0, 0]))
        for axis, side in np.ndindex(values.shape):
            one = np.zeros((x.ndim, 2), int)
            one[axis, side] = widths[axis][side]
            x = g.pad(x, one.tolist(), float(values[axis, side]))
        return x
    short = all(max(width) < n for width, n in zip(widths, x.shape, strict=True) if any(width))
    if f.mode == "edge" or (f.mode == "reflect" and short):
        return g.pad(x, widths, mode=f.mode)
    if f.mode not in ("reflect", "symmetric", "wrap"):
        return None
    for axis, width in enumerate(widths):
        if any(width):
            x = g.gather(x, np.pad(np.arange(x.shape[axis]), width, f.mode), axis)
    return x


@rule("Tile")
def _tile(g: Builder, f: Any, x: Value) -> Value:
    ndim = len(g.shapes[0])
    x = x if x.ndim == ndim else g.reshape(x, (1,) * (ndim - x.ndim) + x.shape)
    return g.final("tile", x, reps=(1,) * (ndim - len(f.reps)) + f.reps) if ndim else x


@rule("Repeat")
def _repeat(g: Builder, f: Any, x: Value) -> Value:
    x = g.reshape(x, (math.prod(x.shape),)) if f.axis is None or not x.ndim else x
    axis = (f.axis or 0) % x.ndim
    if len(f.repeats) > 1:
        return g.gather(x, np.arange(x.shape[axis]).repeat(f.repeats), axis)
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = g.broadcast(g.reshape(x, (*before, 1, *after)), (*before, *f.repeats, *after))
    return g.reshape(copies, g.shapes[0])


def _reordered(g: Builder, x: Value, order: Any, axis: int) -> Value | None:
    """Recognize the two orders that sequences of one length are put in, whatever their count."""
    if order.shape != (x.shape[axis],):
        return None
    if (order == np.arange(len(order))).all():
        return x
    if axis == 0 and len(order) > 1 and order[1] > 0 and len(order) % order[1] == 0:
        grid = np.arange(len(order)).reshape(-1, order[1])
        if (grid.T.ravel() == order).all():
            return g.reshape(g.moveaxis(g.reshape(x, grid.shape + x.shape[1:]), 0, 1), x.shape)
    return None


def picked(g: Builder, x: Value, indexes: Sequence[Value], axis: int) -> Value:
    """Index the axes from `axis` on, each with an array, as NumPy does."""
    if len(indexes) == 1:
        (index,) = indexes
        known = index.kind == "constant" and _reordered(g, x, to_host(index.array), axis)
        return known or g.gather(x, index, axis)
    lengths = x.shape[axis : axis + len(indexes)]
    flat: Any = None
    for index, length in zip(indexes, lengths, strict=True):
        index = g.cast(index, np.int64)
        index = g("where", g("less", index, 0), g("add", index, length), index)
        flat = index if flat is None else g("add", g("mul", flat, length), index)
    merged = (*x.shape[:axis], math.prod(lengths), *x.shape[axis + len(indexes) :])
    return g.gather(g.reshape(x, merged), flat, axis)


def _index_parts(g: Builder, index: tuple[Any, ...]) -> list[Any] | None:
    """Turn each array in an index into Values of positions, or return None if it cannot be."""
    parts: list[Any] = []
    for part in index:
        if isinstance(part, list | tuple | range):
            part = np.asarray(part) if len(part) else np.zeros(0, int)
        if isinstance(part, bool | np.bool_):
            return None
        if not is_array(part):
            parts.append(part)
        elif part.dtype != bool:
            parts.append(g.value(part))
        elif part.ndim and g.value(part).array is not None:
            parts += map(g.constant, to_host(part).nonzero())
        else:
            return None
    return parts


@rule("GetItem")
def _get_item(g: Builder, f: Any, x: Value) -> Value | None:
    parts = _index_parts(g, f.slices)
    if parts is None:
        return None
    advanced = any(isinstance(part, Value) for part in parts)
    if advanced:  # beside an array, NumPy takes a number for an array too
        parts = [g.constant(p, np.int64) if isinstance(p, int | np.integer) else p for p in parts]
    places = [i for i, part in enumerate(parts) if isinstance(part, Value)]
    apart = advanced and places[-1] - places[0] >= len(places)
    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    named = sum(part is not None and part is not ... for part in parts)
    parts[at : at + 1] = [slice(None)] * (x.ndim - named)
    real = [part for part in parts if part is not None]
    y = g.sliced(x, [_bounds(part) for part in real])
    if advanced:
        axes = [axis for axis, part in enumerate(real) if isinstance(part, Value)]
        if apart:
            y = g.transpose(y, axes + [axis for axis in range(y.ndim) if axis not in axes])
        y = picked(g, y, [real[axis] for axis in axes], 0 if apart else axes[0])
    keeps_axes = all(isinstance(part, slice | Value) for part in parts)
    return y if keeps_axes else g.reshape(y, g.shapes[0])


def _bounds(part: Any) -> tuple[Any, Any, int]:
    if isinstance(part, Value):
        return WHOLE
    if isinstance(part, slice):
        start, stop = (None if n is None else operator.index(n) for n in (part.start, part.stop))
        return start, stop, 1 if part.step is None else operator.index(part.step)
    return int(part), int(part) + 1 or None, 1
