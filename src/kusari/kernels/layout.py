"""Copies that change where elements lie in memory."""

from __future__ import annotations

import functools
import itertools
import math
import operator

import numpy as np

from kusari.backend import get_array_module, get_device_from_array
from kusari.kernels.dispatch import accelerated_as_is
from kusari.utils.array import Array, Shape
from kusari.utils.dtypes import conversions

_SMALL = 4096


@accelerated_as_is
def copy(x: Array) -> Array:
    """Return a new, writable, C-contiguous array equal to `x`."""
    return x.copy(order="C")


@accelerated_as_is
def from_halves(x: Array) -> Array:
    return x.astype(np.float32)


@accelerated_as_is
def to_halves(x: Array) -> Array:
    return x.astype(np.float16)


_HALF, _SINGLE = np.dtype(np.float16).str, np.dtype(np.float32).str
conversions.update({(_HALF, _SINGLE): from_halves, (_SINGLE, _HALF): to_halves})


def zeros(shape: Shape, like: Array) -> Array:
    """Return C-ordered zeros of another array's dtype and device, without fresh pages."""
    if type(like) is np.ndarray and like.dtype == np.float32 and math.prod(shape) > 8 * _SMALL:
        return copy(np.broadcast_to(np.float32(0), shape))
    return get_array_module(like).zeros(shape, like.dtype)


@accelerated_as_is
def assign(target: Array, x: Array) -> None:
    """Write `x` into `target`, which has the same shape."""
    target[...] = x


@accelerated_as_is
def stack(first: Array, pieces: tuple[Array, ...], axis: int) -> Array:
    """Join `pieces`, which begin with `first` and have one shape, along a new axis."""
    return get_array_module(first).stack(pieces, axis)


@functools.lru_cache(maxsize=1024)
def _needs_copy(shape: Shape, strides: Shape, wanted: Shape) -> bool:
    """Tell whether an axis of `wanted` spans a place where the strides do not run on evenly."""
    missing = math.prod(shape) // abs(math.prod(wanted) or 1)
    ends = set(itertools.accumulate((missing if n < 0 else n for n in wanted), operator.mul))
    axes = [(n, stride) for n, stride in zip(shape, strides, strict=True) if n > 1]
    elements = 1
    for (n, stride), (inner_n, inner_stride) in itertools.pairwise(axes):
        elements *= n
        if stride != inner_n * inner_stride and elements not in ends:
            return True
    return False


def _channel_axes(x: Array, shape: Shape) -> tuple[int, ...]:
    """Return the axes of `x` that become the channels of images, if its fastest axis is one."""
    if len(shape) < 4:
        return ()
    batch, channels = (n if n >= 0 else x.size // -math.prod(shape) for n in shape[:2])
    ends = [1, *itertools.accumulate(x.shape, operator.mul)]
    if batch not in ends or batch * channels not in ends:
        return ()
    axes = tuple(range(ends.index(batch), ends.index(batch * channels)))
    return axes if any(x.strides[i] == x.itemsize and x.shape[i] > 1 for i in axes) else ()


def reshape(x: Array, shape: Shape) -> Array:
    """Return `x` in another shape, as a view where its strides allow."""
    if x.size > _SMALL and _needs_copy(x.shape, x.strides, shape):
        # Threaded, unlike the copy that NumPy would make; and channels-last images stay so.
        rows = as_matrix(x.shape, _channel_axes(x, shape))
        x = copy(x.transpose(rows.order)).transpose(rows.inverse)
    return x.reshape(shape)


@accelerated_as_is
def empty_like(prototype: Array, shape: Shape) -> Array:
    """Return an unfilled array of `shape`, with `prototype`'s dtype and order of axes in memory."""
    return get_array_module(prototype).empty_like(prototype, shape=shape)


class AsMatrix:
    """Sees arrays of one shape as matrices, whose columns run over the axes `columns`.

    Where those axes lie last in memory, as the channels of activations do, nothing is copied.
    """

    def __init__(self, shape: Shape, columns: tuple[int, ...]) -> None:
        rows = tuple(axis for axis in range(len(shape)) if axis not in columns)
        self.order = rows + columns
        self.inverse = tuple(map(self.order.index, range(len(shape))))
        self.reordered = tuple(shape[axis] for axis in self.order)
        self.shape = math.prod(self.reordered[: len(rows)]), math.prod(self.reordered[len(rows) :])

    def __call__(self, x: Array) -> Array:
        return reshape(x.transpose(self.order), self.shape)

    def restore(self, matrix: Array) -> Array:
        return matrix.reshape(self.reordered).transpose(self.inverse)


as_matrix = functools.lru_cache(maxsize=1024)(AsMatrix)


def _address(x: Array) -> int:
    return int(x.ctypes.data if isinstance(x, np.ndarray) else x.data.ptr)


def is_view(y: Array, x: Array) -> bool:
    """Tell whether `y` is `x`, or a view of the same allocation."""
    if y is x:
        return True
    if (owner := y.base) is None:
        return False
    if owner is x or (owner is x.base and type(owner) is type(x)):
        return True
    if isinstance(y, np.ndarray):
        return owner is x.base and isinstance(owner, np.ndarray)
    return _address(owner) == _address(x if x.base is None else x.base)


def same_view(view: Array, old: Array, new: Array) -> Array | None:
    """Return the view of `new` that `view` is of `old`, or None if no strides can express it.

    `new` is a C-contiguous array of the shape of `old`.
    """
    if view is old:
        return new
    axes: list[list[int]] = []  # length, old stride and new stride; one for axes that run on
    for length, was, now in zip(old.shape, old.strides, new.strides, strict=True):
        if axes and length > 1 and axes[-1][1] == length * was:
            axes[-1] = [axes[-1][0] * length, was, now]
        elif length > 1:
            axes.append([length, was, now])
    axes.sort(key=lambda axis: -axis[1])
    if not (axes and view.size) or axes[-1][1] <= 0 or view.dtype != old.dtype:
        return None
    lengths, old_strides, new_strides = np.array(axes).T

    start = _address(view) - _address(old)
    moves = [stride * (length > 1) for length, stride in zip(view.shape, view.strides, strict=True)]
    rest, digits = start + np.array([0, *moves]), []  # the first element and its neighbours
    for stride in old_strides:
        digit, rest = np.divmod(rest, stride)
        digits.append(digit)
    first, *neighbours = np.array(digits).T
    steps = np.array(neighbours, int).reshape(view.ndim, len(axes)) - first
    spans = steps * (np.array(view.shape, int) - 1)[:, None]
    lowest, highest = first + spans.clip(max=0).sum(0), first + spans.clip(min=0).sum(0)
    if rest.any() or (lowest < 0).any() or (highest >= lengths).any():
        return None

    tail = new.reshape(-1)[int(first @ new_strides) // new.itemsize :]
    strides = tuple((steps @ new_strides).tolist())
    with get_device_from_array(new).create_context():
        result = get_array_module(new).lib.stride_tricks.as_strided(tail, view.shape, strides)
    if isinstance(view, np.ndarray) and not view.flags.writeable:
        result.flags.writeable = False
    return result
