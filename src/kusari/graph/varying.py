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

from kusari.graph.lengths import Dim, Lengths
from kusari.graph.structure import Value

Call = Callable[..., Any]


def _constant(array: Any) -> Value:
    return Value("", array.shape, array.dtype, "constant", array)


def _are_equal(a: Any, b: Any) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == "f")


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
    return made("broadcast", shape, _constant(core.copy()), shape=shape)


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


# Forms that a few short runs could suggest falsely are left out: a band looks like a triangle.
FORMS = _repeated, _counted, _cut_from_table
