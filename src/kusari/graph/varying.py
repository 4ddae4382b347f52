"""Describes an array that a model makes with NumPy, and that changes with a free length.

Each form gets the array of every run, and their common shape. `fit` turns a tuple of one number
for each run into an int or a `Dim`, and ``made(op, shape, *inputs, **attrs)`` adds a node. A form
returns the Value, or None if the arrays are not of its kind.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.graph.lengths import Dim, Lengths, joint
from kusari.graph.structure import Value

Call = Callable[..., Any]


def _constant(array: Any) -> Value:
    return Value("", array.shape, array.dtype, "constant", array)


def _are_equal(a: Any, b: Any) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == "f")


def _spread(x: Value, shape: Lengths, made: Call) -> Any:
    return x if x.shape == shape else made("broadcast", shape, x, shape=shape)


def _repeated(arrays: list[Any], shape: Lengths, fit: Call, made: Call) -> Any:
    """Such as ``np.zeros((len(x), 8))``."""
    cores = [x[tuple(slice(1 if isinstance(n, Dim) else None) for n in shape)] for x in arrays]
    core = cores[0]
    if any(other.shape != core.shape for other in cores):
        return None
    if core.size and not all(_are_equal(np.broadcast_to(core, x.shape), x) for x in arrays):
        return None
    if core.size and _are_equal(np.full_like(core, core.flat[0]), core):
        core = np.asarray(core.flat[0])
    return _spread(_constant(core.copy()), shape, made)


def _counted(arrays: list[Any], shape: Lengths, fit: Call, made: Call) -> Any:
    """Such as ``np.arange(length)``."""
    if not all((x.ravel() == np.arange(x.size)).all() for x in arrays):
        return None
    length = fit(tuple(x.size for x in arrays))
    numbers = made("arange", (length,), length=length, dtype=arrays[0].dtype.name)
    return made("reshape", shape, numbers, shape=shape)


def _memory(x: Any) -> tuple[Any, int] | None:
    """Return all of the array that `x` is a view of, flat, and where `x` begins in it."""
    root = x
    while isinstance(root.base, np.ndarray):
        root = root.base
    if root is x or root.dtype != x.dtype or not root.flags.forc:
        return None
    return root.ravel("K"), (x.ctypes.data - root.ctypes.data) // x.itemsize


def _cut_from_table(arrays: list[Any], shape: Lengths, fit: Call, made: Call) -> Any:
    """Such as ``self.positions[:length]``."""
    first, found = arrays[0], list(filter(None, map(_memory, arrays)))
    if len(found) < len(arrays) or not all(_are_equal(found[0][0], flat) for flat, _ in found):
        return None
    axes = sorted((i for i, n in enumerate(shape) if n != 1), key=lambda i: -first.strides[i])
    steps = [first.strides[i] // first.itemsize for i in axes] + [1]
    if len({tuple(x.strides[i] for i in axes) for x in arrays}) > 1 or min(steps) < 1:
        return None
    if any(outer % inner for outer, inner in itertools.pairwise(steps)):
        return None
    # The strides tell the table's shape. Its last axis holds what lies between two elements.
    flat = np.pad(found[0][0], (0, -len(found[0][0]) % steps[0]))
    table = flat.reshape(-1, *(outer // inner for outer, inner in itertools.pairwise(steps)))
    bounds = []
    for x, (_, offset) in zip(arrays, found, strict=True):
        starts = list(map(int, np.unravel_index(offset, table.shape)))
        stops = [start + x.shape[i] for start, i in zip(starts, axes, strict=False)]
        if any(map(int.__gt__, stops, table.shape)):
            return None
        bounds.append((starts.pop(), *zip(starts, stops, strict=True)))
    column, *spans = fit(tuple(bounds))
    if isinstance(column, Dim):
        return None
    slices = tuple((start, stop, 1) for start, stop in spans)
    y = made(
        "slice", tuple(shape[i] for i in axes), _constant(table[..., column].copy()), slices=slices
    )
    if axes != sorted(axes):
        order = tuple(np.argsort(axes).tolist())
        y = made("transpose", tuple(y.shape[i] for i in order), y, axes=order)
    return y if y.shape == shape else made("reshape", shape, y, shape=shape)


def _ramp(start: Any, slopes: Lengths, shape: Lengths, made: Call) -> Any:
    """Return `start` plus each index times its slope, in a shape that broadcasts to `shape`."""
    total = made("size", (), length=start, dtype="int64")
    for axis, (slope, n) in enumerate(zip(slopes, shape, strict=True)):
        if slope:
            column = (n, *(1,) * (len(shape) - 1 - axis))
            places = made(
                "reshape", column, made("arange", (n,), length=n, dtype="int64"), shape=column
            )
            term = made("mul", column, places, made("size", (), length=slope, dtype="int64"))
            total = made("add", joint(total.shape, column), total, term)
    return total


def _sloped(arrays: list[Any], shape: Lengths, fit: Call, made: Call) -> Any:
    """Whole numbers that rise evenly along each axis, such as ``np.arange(2, length + 2)``."""
    found = []
    for x in arrays:
        if x.dtype == bool or not x.size or not np.isfinite(x).all():
            return None
        start, ends = int(x.flat[0]), np.diag(np.minimum(x.shape, 2) - 1)
        slopes = tuple(int(x[tuple(end)]) - start for end in ends)
        if (start + sum(map(np.multiply, slopes, np.indices(x.shape, sparse=True))) != x).any():
            return None
        found.append((start, slopes))
    y = _ramp(*fit(tuple(found)), shape, made)  # type: ignore[call-arg]
    return _spread(made("cast", y.shape, y, dtype=arrays[0].dtype.name), shape, made)


def _triangular(arrays: list[Any], shape: Lengths, fit: Call, made: Call) -> Any:
    """One number up to a diagonal and another above it, such as ``np.tri(length)``."""
    if len(shape) < 2 or not all(x.size for x in arrays):
        return None
    below, above = (np.asarray(arrays[0][..., i, -1 - i].flat[0]) for i in (-1, 0))
    diagonals = []
    for x in arrays:
        rises = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
        diagonals.append(int(np.broadcast_to(rises, x.shape)[x == below].max(initial=-x.size)))
        if (np.where(rises > diagonals[-1], above, below) != x).any():
            return None
    rise = _ramp(0, (-1, 1), shape[-2:], made)
    is_below = made("less_equal", rise.shape, rise, _ramp(fit(tuple(diagonals)), (), (), made))
    if below.dtype != bool:
        y = made("where", rise.shape, is_below, _constant(below), _constant(above))
    else:
        y = is_below if below else made("logical_not", rise.shape, is_below)
    return _spread(y, shape, made)


FORMS = _repeated, _counted, _cut_from_table, _sloped, _triangular
