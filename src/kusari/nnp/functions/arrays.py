"""Functions that rearrange, cut, join and index."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, peek
from kusari.functions.composition import along
from kusari.nnp.functions.elementwise import compared
from kusari.nnp.functions.table import Context, axis_of, function
from kusari.nnp.structure import OPEN_END
from kusari.utils.array import Shape

function("Identity", moves=True)(lambda x: F.identity(x))
function("Reshape", moves=True)(lambda x, *, shape: F.reshape(x, shape))
function("Transpose", moves=True)(lambda x, *, axes: F.transpose(x, axes))
function("Concatenate")(lambda x, *xs, axis: F.concat((x, *xs), axis_of(x, axis)))
function("Stack")(lambda x, *xs, axis: F.stack((x, *xs), axis_of(x, axis, 1)))


@function("Split", moves=True)
def _split(x: Variable, *, axis: int, n_outputs: int) -> Any:
    if x.shape[axis_of(x, axis)] != n_outputs:
        raise ValueError(f"Axis {axis} has {x.shape[axis]} elements for {n_outputs} outputs.")
    return F.separate(x, axis_of(x, axis))


@function("Flip", moves=True)
def _flip(x: Variable, *, axes: Shape) -> Any:
    flipped = {axis_of(x, axis) for axis in axes}
    return x[(*(slice(None, None, -1 if i in flipped else 1) for i in range(x.ndim)), ...)]


@function("Slice", moves=True)
def _slice(x: Variable, *, start: Shape, stop: Shape, step: Shape) -> Any:
    if not len(start) == len(stop) == len(step) <= x.ndim:
        raise ValueError(f"start {start}, stop {stop} and step {step} do not fit its axes.")
    starts, stops = ([None if n == OPEN_END else n for n in ends] for ends in (start, stop))
    return x[(..., *map(slice, starts, stops, step))]


@function("Broadcast")
def _broadcast(x: Variable, *, shape: Shape, context: Context) -> Any:
    if len(shape) != x.ndim:
        raise ValueError(f"The shape {shape} must have as many axes as the input.")
    context.allow(shape)
    return F.broadcast_to(x, shape)


@function("Tile")
def _tile(x: Variable, *, reps: Shape, context: Context) -> Any:
    context.allow(x.shape + reps)
    return F.tile(x, reps)


@function("Pad")
def _pad(
    x: Variable, *, pad_width: Shape, mode: str, constant_value: float, context: Context
) -> Any:
    if len(pad_width) % 2 or len(pad_width) > 2 * x.ndim:
        raise ValueError(f"pad_width {pad_width} must be pairs for the last axes.")
    pairs = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    widths = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    context.allow(n + sum(width) for n, width in zip(x.shape, widths, strict=True))
    if mode in ("reflect", "repeat"):
        return F.pad(x, widths, "edge" if mode == "repeat" else mode)
    if mode not in ("constant", ""):
        raise ValueError(f"mode is {mode!r}, not constant, reflect or repeat.")
    return F.pad(x, widths, "constant", constant_values=constant_value)


def as_indexes(x: Variable, length: int | None = None, least: int = 0) -> Variable:
    """Return integers, which must lie from `least` to below `length` if that is given."""
    x = x if x.dtype.kind == "i" else F.cast(x, np.int32)
    if length is not None and x.size:
        for index in int(peek(x).min()), int(peek(x).max()):
            if not least <= index < length:
                raise IndexError(f"The label or index {index} is out of range for {length}.")
    return x


@function("Embed", indexes=(0,))
def _embed(ids: Variable, W: Variable, *, context: Context) -> Any:
    context.allow(ids.shape + W.shape[1:])
    if W.ndim == 2:
        return F.embed_id(as_indexes(ids, len(W)), W)
    return W[peek(as_indexes(ids, len(W))), ...]


@function("Gather", indexes=(1,))
def _gather(x: Variable, ids: Variable, *, axis: int, batch_dims: int, context: Context) -> Any:
    axis, shared = axis_of(x, axis), axis_of(ids, batch_dims, 1) if batch_dims else 0
    if shared > axis or x.shape[:shared] != ids.shape[:shared]:
        raise ValueError(f"Both must start with the same {shared} axes, before axis {axis}.")
    shape = x.shape[:axis] + ids.shape[shared:] + x.shape[axis + 1 :]
    context.allow(shape)
    ids = as_indexes(ids, x.shape[axis])
    if not shared:
        return x[along(axis, peek(ids))]
    rows, between = math.prod(x.shape[:shared]), math.prod(x.shape[shared:axis])
    table = x.reshape(rows, between, x.shape[axis], math.prod(x.shape[axis + 1 :]))
    ids = ids.reshape(rows, math.prod(ids.shape[shared:]))
    return table[x.xp.arange(rows)[:, None], :, peek(ids)].transpose(0, 2, 1, 3).reshape(shape)


def one_hot(labels: Variable, length: int, axis: int) -> Variable:
    """Expand `axis`, of length 1. A label that is out of range gives zeros."""
    classes = labels.xp.arange(length, dtype=labels.dtype)
    return compared("equal", labels, classes.reshape(-1, *(1,) * (labels.ndim - axis - 1)))


@function("OneHot", indexes=(0,))
def _one_hot(x: Variable, *, shape: Shape, context: Context) -> Any:
    if x.shape[-1:] != (len(shape),):
        raise ValueError(f"The last axis must hold one index for each axis of {shape}.")
    context.allow(x.shape[:-1] + shape)
    x, y = F.cast(as_indexes(x), np.float32), None
    for i, length in enumerate(shape):
        index = x[..., i].reshape(x.shape[:-1] + (1,) * len(shape))
        marks = one_hot(index + compared("less", index, 0.0) * length, length, x.ndim - 1 + i)
        y = marks if y is None else y * marks
    return y
