"""NumPy's indexing as slices and gathers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari.backend import is_array
from kusari.graph.replay import to_host
from kusari.graph.structure import WHOLE, Value

if TYPE_CHECKING:
    from kusari.graph.builder import Builder


def _reordered(g: Builder, x: Value, order: Any, axis: int) -> Any:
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


def _picked(g: Builder, x: Value, indexes: Sequence[Value], axis: int) -> Any:
    """Index the axes from `axis` on, each with an array, as NumPy does."""
    if len(indexes) == 1:
        (index,) = indexes
        known = index.kind == "constant" and _reordered(g, x, to_host(index.array), axis)
        return known or g("gather", x, index, axis=axis)
    lengths = x.shape[axis : axis + len(indexes)]
    flat: Any = None
    for index, length in zip(indexes, lengths, strict=True):
        index = g.cast(index, np.int64)
        index = g("where", g("less", index, 0), g("add", index, length), index)
        flat = index if flat is None else g("add", g("mul", flat, length), index)
    merged = (*x.shape[:axis], math.prod(lengths), *x.shape[axis + len(indexes) :])
    return g("gather", g.reshape(x, merged), flat, axis=axis)


def _index_parts(g: Builder, index: tuple[Any, ...]) -> list[Any] | None:
    """Turn each array in an index into Values of positions, or return None if it cannot be."""
    parts: list[Any] = []
    for part in index:
        if isinstance(part, list | tuple | range):
            part = np.asarray(part) if len(part) else np.zeros(0, int)
        if isinstance(part, bool | np.bool_):
            return None
        if not is_array(part):  # a number, a slice, or positions that are a Value already
            parts.append(part)
        elif part.dtype != bool:
            parts.append(g.value(part))
        elif part.ndim and g.value(part).array is not None:
            parts += map(g.constant, to_host(part).nonzero())
        else:
            return None
    return parts


def indexed(g: Builder, x: Value, index: tuple[Any, ...], shape: Sequence[int]) -> Any:
    parts = _index_parts(g, index)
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
        y = _picked(g, y, [real[axis] for axis in axes], 0 if apart else axes[0])
    keeps_axes = all(isinstance(part, slice | Value) for part in parts)
    return y if keeps_axes else g.reshape(y, shape)


def _bounds(part: Any) -> tuple[Any, Any, int]:
    if isinstance(part, Value):
        return WHOLE
    if isinstance(part, slice):
        start, stop = (None if n is None else operator.index(n) for n in (part.start, part.stop))
        return start, stop, 1 if part.step is None else operator.index(part.step)
    return int(part), int(part) + 1 or None, 1
