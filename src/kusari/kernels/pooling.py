"""Maxima and sums over windows, in any number of dimensions."""

from __future__ import annotations

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated
from kusari.kernels.windows import Windows, patches, sum_patches
from kusari.utils.array import Array


@accelerated
def max_pool(x: Array, windows: Windows) -> tuple[Array, Array]:
    """Return each window's maximum, and the number of the first tap that has it."""
    values = patches(x, windows, -np.inf)
    return values.max(2), values.argmax(2).astype(np.int32)


def _chosen(indexes: Array, windows: Windows) -> Array:
    taps = get_array_module(indexes).arange(windows.taps)
    return indexes[:, :, None] == taps.reshape((-1,) + (1,) * len(windows.ksize))


def read_taps(x: Array, indexes: Array, windows: Windows) -> Array:
    """Read one tap of each window."""
    return get_array_module(x).where(_chosen(indexes, windows), patches(x, windows), 0).sum(2)


@accelerated
def add_to_taps(gy: Array, indexes: Array, windows: Windows) -> Array:
    """The adjoint of `read_taps`."""
    values = get_array_module(gy).where(_chosen(indexes, windows), gy[:, :, None], 0)
    return sum_patches(values, windows)


@accelerated
def sum_pool(x: Array, windows: Windows, factor: float) -> Array:
    """Return each window's sum, times `factor`."""
    return (patches(x, windows).sum(2, np.float64) * factor).astype(x.dtype)


@accelerated
def sum_pool_transposed(gy: Array, windows: Windows, factor: float) -> Array:
    """The adjoint of `sum_pool`."""
    shape = (*gy.shape[:2], windows.taps, *windows.out_size)
    return sum_patches(get_array_module(gy).broadcast_to(gy[:, :, None] * factor, shape), windows)
