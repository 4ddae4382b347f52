"""Pooling. Results are channels-last in memory, as those of cuDNN's convolutions are."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from kusari.kernels.gpu.launch import LARGEST, dense, empty, fused, over_elements
from kusari.kernels.windows import Windows
from kusari.utils.array import Array, Shape

_STRUCT = np.dtype([("numbers", np.int32, 16)])


def channels_last(x: Array) -> Array:
    """Return `x` as a C-contiguous ``(batch, *size, channels)``."""
    return dense(x.transpose(0, *range(2, x.ndim), 1))


def channels_first(x: Array) -> Array:
    """Return a view that undoes `channels_last`."""
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


@functools.lru_cache(maxsize=1024)
def _struct(windows: Windows, channels: int) -> Array:
    """Return the source's ``Windows``. CuPy passes a NumPy array of one element by value."""
    missing = 3 - len(windows.ksize)
    fields = windows.ksize, windows.stride, windows.pad, windows.in_size, windows.out_size
    numbers = [
        n
        for field, neutral in zip(fields, (1, 1, 0, 1, 1), strict=True)
        for n in (neutral,) * missing + field
    ]
    return np.array([([*numbers, channels],)], _STRUCT)


def _pool(
    name: str, inputs: tuple[Array, ...], windows: Windows, size: Shape, *factor: float
) -> Any:
    batch, channels = inputs[0].shape[:2]
    shape = batch, *size, channels
    if len(size) > 3 or max(windows.dilate, default=0) != 1 or not 0 < math.prod(shape) <= LARGEST:
        return NotImplemented
    outputs = [empty(*shape), *([empty(*shape, dtype=np.int32)] if name == "max_pool" else [])]
    arguments = *map(channels_last, inputs), *outputs, *factor, _struct(windows, channels)
    over_elements("pooling", name, outputs[0].size, *arguments)
    return tuple(map(channels_first, outputs)) if outputs[1:] else channels_first(outputs[0])


@fused
def max_pool(x: Array, windows: Windows) -> Any:
    return _pool("max_pool", (x,), windows, windows.out_size)


@fused
def add_to_taps(gy: Array, indexes: Array, windows: Windows) -> Any:
    return _pool("add_to_taps", (gy, indexes), windows, windows.in_size)


@fused
def sum_pool(x: Array, windows: Windows, factor: float) -> Any:
    return _pool("sum_pool", (x,), windows, windows.out_size, float(factor))


@fused
def sum_pool_transposed(gy: Array, windows: Windows, factor: float) -> Any:
    return _pool("sum_pool_transposed", (gy,), windows, windows.in_size, float(factor))
