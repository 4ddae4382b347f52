"""Less common ways to read, write and move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, as_array, peek
from kusari.autograd.function_node import Arrays
from kusari.autograd.hook_table import replayed_whole
from kusari.backend import Device, get_array_module, get_device, get_device_from_array
from kusari.configuration import config
from kusari.functions.array.axes import moveaxis
from kusari.functions.array.indexing import (
    GetItem,
    GetItemGrad,
    added_rows,
    check_in_range,
    get_item,
)
from kusari.functions.array.shapes import Cast, reshape
from kusari.functions.checks import check_axis, check_indexes, check_ndim, refuse_any
from kusari.functions.composition import Grads, along
from kusari.functions.shared_docs import REARRANGING
from kusari.kernels import elementwise, layout
from kusari.kernels.embedding import add_at
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = [
    "as_strided",
    "copy",
    "depth2space",
    "diagonal",
    "permutate",
    "scatter_add",
    "space2depth",
]


class ScatterAdd(Op):
    def __init__(self, slices: Any) -> None:
        self.slices = GetItem(slices).slices

    def forward(self, inputs: Arrays) -> Arrays:
        a, b = inputs
        shape = a[self.slices].shape
        if b.shape != shape:
            raise ValueError(f"b has shape {b.shape}, but a[slices] has {shape}.")
        if a.dtype == b.dtype == np.float32:
            total = added_rows(self.slices, b, a.shape)
            if total is not None:
                return (elementwise.add(a, total),)
        y = a.astype(np.float64 if a.dtype.kind == "f" else a.dtype)
        add_at(y, self.slices, b.astype(y.dtype, copy=False))
        return (y.astype(a.dtype, copy=False),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return gy, Cast(self.inputs[1].dtype).on(
            GetItem(self.slices).on(gy)
        ) if 1 in needs else None


def _address(x: Array) -> int:
    return int(x.ctypes.data if isinstance(x, np.ndarray) else x.data.ptr)


def _positions(xp: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
    positions = xp.full((), offset)
    for length, stride in zip(shape, strides, strict=True):
        positions = positions[..., None] + xp.arange(length) * stride
    return positions


def _view(storage: Array, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
    steps = tuple(int(stride) * storage.itemsize for stride in strides)
    tricks = get_array_module(storage).lib.stride_tricks
    return tricks.as_strided(storage[offset:], tuple(shape), steps)


def _may_overlap(shape: Sequence[int], strides: Sequence[int]) -> bool:
    reach = 0
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride <= reach:
            return True
        reach += (length - 1) * stride
    return False


class AsStrided(Op):
    def __init__(self, shape: Any, strides: Any, storage_offset: int | None = None) -> None:
        if len(shape) != len(strides):
            raise ValueError(f"shape {shape} and strides {strides} must be equally long.")
        self.shape, self.strides, self.storage_offset = shape, strides, storage_offset

    def forward(self, inputs: Arrays) -> Arrays:
        x = owner = inputs[0]
        xp = get_array_module(x)
        while isinstance(owner.base, xp.ndarray) and owner.base.dtype == x.dtype:
            owner = owner.base
        storage = owner.ravel("K")
        if _address(storage) != _address(owner):  # its memory has gaps
            x = x.copy()
            storage = x.ravel()
        start = (_address(x) - _address(storage)) // x.itemsize
        offset = start if self.storage_offset is None else self.storage_offset
        self._size = storage.size
        self._own = x.shape, [stride // x.itemsize for stride in x.strides], start
        self._read = self.shape, self.strides, offset
        if not math.prod(self.shape):
            return (xp.empty(self.shape, x.dtype),)
        spans = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        first, last = (offset + sum(bound(span, 0) for span in spans) for bound in (min, max))
        if first < 0 or last >= storage.size or min(self.shape, default=0) < 0:
            raise ValueError(
                f"The view of shape {self.shape} reads positions {first} to {last}, "
                f"but the memory behind x has {storage.size} elements."
            )
        return (layout.copy(_view(storage, *self._read)),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        xp = get_array_module(gy)
        is_plain = type(gy) is np.ndarray and gy.size
        if is_plain and not (_may_overlap(*self._own[:2]) or _may_overlap(*self._read[:2])):
            storage = layout.zeros((self._size,), gy)
            layout.assign(_view(storage, *self._read), gy)
            return (_view(storage, *self._own),)
        own, read = _positions(xp, *self._own), _positions(xp, *self._read)
        sharers = GetItemGrad((own,), (self._size,)).on(xp.ones(own.shape, gy.dtype))[own]
        return (GetItemGrad((read,), (self._size,)).on(gy)[own] / sharers,)


class Copy(Op):
    def __init__(self, in_device: Device, out_device: Device) -> None:
        self._in_device, self.out_device = in_device, out_device

    def forward(self, inputs: Arrays) -> Arrays:
        return (self.out_device.send(inputs[0]),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (Copy(self.out_device, self._in_device).on(gy),)

    def to_graph(self, g: Any, *xs: Any) -> Any:
        return xs


def scatter_add(a: Operand, slices: Any, b: Operand) -> Variable:
    """Return a copy of `a` with `b` added at ``a[slices]``. Repeated positions add up.

    Args:
        a: Floats of any shape.
        slices: Any index that NumPy takes.
        b: Floats in the shape of ``a[slices]``.

    Returns:
        An array in the shape and dtype of `a`.

    >>> scatter_add(np.zeros(3), [0, 0, 2], np.ones(3))
    variable([2., 0., 1.])
    """
    node = ScatterAdd(slices)
    (y,) = node.apply((a, b))
    if y.xp is not np:
        check_in_range(a, node.slices)
    return y


@replayed_whole
@shares(REARRANGING)
def permutate(x: Operand, indices: Operand, axis: int = 0, inv: bool = False) -> Variable:
    """Reorder along `axis`, so that ``y[i] = x[indices[i]]``.

    Args:
        indices: A vector of integers that holds each position on the axis once.
        axis: The axis to reorder.
        inv: Undo that order, so that ``y[indices[i]] = x[i]``.

    Returns:
        A new array in the shape of `x`.
    """
    indices = peek(indices)
    check_axis(x, axis)
    if indices.dtype.kind not in "iu" or indices.ndim != 1:
        raise ValueError(
            f"indices must be a vector of integers, not {indices.dtype} {indices.shape}."
        )
    length = x.shape[axis]
    if not (inv or config.debug):
        check_indexes("indices", indices, length)
        return get_item(x, along(axis % x.ndim, indices))
    order, xp = indices.argsort(), get_array_module(indices)
    refuse_any(
        indices[order] != xp.arange(length) if len(indices) == length else np.True_,
        lambda: ValueError(f"indices must hold each of 0 to {length - 1} once, not {indices}."),
    )
    return get_item(x, along(axis % x.ndim, order if inv else indices))


def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """Replace two axes by a last one that holds their diagonal, or the one `offset` above it.

    Args:
        x: An array with two axes or more.
        offset: How far above the main diagonal to read; negative for below.
        axis1: The axis of the rows.
        axis2: The axis of the columns.

    Returns:
        The other axes of `x`, followed by one along the diagonal.
    """
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    steps = x.xp.arange(min(x.shape[-2] - row, x.shape[-1] - column))
    return get_item(x, (..., steps + row, steps + column))


def depth2space(X: Operand, r: int) -> Variable:
    """Enlarge images by spreading their channels over blocks of pixels.

    Args:
        X: ``(batch, r * r * channels, height, width)``. The channels count as ``(r, r, channels)``.
        r: The side of a block.

    Returns:
        ``(batch, channels, height * r, width * r)``.
    """
    check_ndim("X", X, 4, "(batch, channels, height, width)")
    batch, depth, height, width = X.shape
    if r < 1 or depth % r**2:
        raise ValueError(f"X {X.shape} has {depth} channels, no multiple of r * r for r={r}.")
    channels = depth // r**2
    blocks = reshape(X, (batch, r, r, channels, height, width)).transpose(0, 3, 4, 1, 5, 2)
    return reshape(blocks, (batch, channels, height * r, width * r))


def space2depth(X: Operand, r: int) -> Variable:
    """Move each block of `r` by `r` pixels into the channels: the inverse of `depth2space`.

    Args:
        X: ``(batch, channels, height, width)``.
        r: The side of a block. It must divide the height and the width.

    Returns:
        ``(batch, r * r * channels, height / r, width / r)``.
    """
    check_ndim("X", X, 4, "(batch, channels, height, width)")
    batch, channels, height, width = X.shape
    if r < 1 or height % r or width % r:
        raise ValueError(f"The height and width of X {X.shape} must be multiples of r={r}.")
    blocks = reshape(X, (batch, channels, height // r, r, width // r, r))
    shape = batch, r * r * channels, height // r, width // r
    return reshape(blocks.transpose(0, 3, 5, 1, 2, 4), shape)


@shares(REARRANGING)
def as_strided(
    x: Operand, shape: Sequence[int], strides: Sequence[int], storage_offset: int | None = None
) -> Variable:
    """Read the memory behind `x` in another pattern, so the result depends on its layout.

    Args:
        shape: The shape of the result.
        strides: The step along each axis, in elements.
        storage_offset: The first element's position in that memory; by default that of `x`.

    Returns:
        A view of that shape.

    >>> as_strided(np.arange(4.0), (3, 2), (1, 1)).array.tolist()
    [[0.0, 1.0], [1.0, 2.0], [2.0, 3.0]]
    """
    as_array(x)  # the strides refer to the memory that a user sees
    return AsStrided(shape, strides, storage_offset).apply((x,))[0]


@shares(REARRANGING)
def copy(x: Operand, dst: Any) -> Variable:
    """Send `x` to the device `dst`, and its gradient back. An array already there is shared.

    Args:
        dst: A device, or what `kusari.get_device` takes, such as ``"@cupy:0"``.

    Returns:
        The same values, on that device.
    """
    return Copy(get_device_from_array(peek(x)), get_device(dst)).apply((x,))[0]
