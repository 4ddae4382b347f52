"""Copies that change where elements lie in memory."""

from __future__ import annotations

from kusari.kernels.dispatch import accelerated_as_is
from kusari.utils.array import Array, Shape


@accelerated_as_is
def copy(x: Array) -> Array:
    """Return a new, writable, C-contiguous array equal to `x`."""
    return x.copy(order="C")


@accelerated_as_is
def assign(target: Array, x: Array) -> None:
    """Write `x` into `target`, which has the same shape."""
    target[...] = x


@accelerated_as_is
def reshape(x: Array, shape: Shape) -> Array:
    """Return `x` in another shape, as a view where its strides allow."""
    return x.reshape(shape)
