"""Windows that slide over the spatial axes of ``(batch, channels, *size)`` arrays."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from kusari.backend import get_array_module
from kusari.utils.array import Array, Shape
from kusari.utils.conv import get_conv_outsize


class Windows(NamedTuple):
    """Along each axis, tap k of window i reads position ``i * stride - pad + k * dilate``.

    There are `out_size` windows, and positions outside `in_size` are padding.
    """

    ksize: Shape
    stride: Shape
    pad: Shape
    dilate: Shape
    in_size: Shape
    out_size: Shape

    @property
    def taps(self) -> int:
        return math.prod(self.ksize)

    @property
    def has_empty(self) -> bool:
        """Tell whether the first or last window of an axis lies wholly outside the input."""
        return any(
            (ksize - 1) * dilate < pad or (n_out - 1) * stride - pad >= n_in
            for ksize, stride, pad, dilate, n_in, n_out in zip(*self, strict=True)
        )

    def slices(self) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """For each tap in C order, yield the windows where it is no padding, and what it reads."""
        axes = [
            [_overlap(k * dilate - pad, stride, n_in, n_out) for k in range(ksize)]
            for ksize, stride, pad, dilate, n_in, n_out in zip(*self, strict=True)
        ]
        both = (slice(None), slice(None))
        for tap in itertools.product(*axes):
            yield both + tuple(pair[0] for pair in tap), both + tuple(pair[1] for pair in tap)


def _overlap(offset: int, stride: int, n_in: int, n_out: int) -> tuple[slice, slice]:
    first = max(0, -(offset // stride))
    count = max(0, min(n_out, (n_in - 1 - offset) // stride + 1) - first)
    start = first * stride + offset
    return slice(first, first + count), slice(start, start + count * stride, stride)


@functools.lru_cache(maxsize=1024)
def windows_over(
    in_size: Shape, ksize: Shape, stride: Shape, pad: Shape, dilate: Shape, cover_all: bool = False
) -> Windows:
    """Return all windows that fit in `in_size`; `out_size` is not positive where none does."""
    if min(ksize + stride + dilate) < 1 or min(pad) < 0:
        raise ValueError(
            f"ksize {ksize}, stride {stride} and dilate {dilate} must be positive, "
            f"and pad {pad} must not be negative."
        )
    axes = zip(in_size, ksize, stride, pad, dilate, strict=True)
    out_size = tuple(get_conv_outsize(n, k, s, p, cover_all, d) for n, k, s, p, d in axes)
    return Windows(ksize, stride, pad, dilate, in_size, out_size)


def patches(x: Array, windows: Windows, padding: float = 0) -> Array:
    """Return what each tap reads, as ``(batch, channels, taps, *out_size)``."""
    shape = (*x.shape[:2], windows.taps, *windows.out_size)
    result = get_array_module(x).full(shape, padding, x.dtype)
    for tap, (inside, read) in enumerate(windows.slices()):
        result[:, :, tap][inside] = x[read]
    return result


def sum_patches(values: Array, windows: Windows) -> Array:
    """Add each tap's value to the position that it reads: the adjoint of `patches`."""
    x = get_array_module(values).zeros(values.shape[:2] + windows.in_size, values.dtype)
    for tap, (inside, read) in enumerate(windows.slices()):
        x[read] += values[:, :, tap][inside]
    return x
