"""Convolution in any number of dimensions, and its two adjoints.

Weights are ``(out_channels, in_channels / groups, *ksize)``. `winograd` lets the native version
use Winograd's algorithm where that is faster.
"""

from __future__ import annotations

import math

from kusari.kernels.dispatch import accelerated
from kusari.kernels.windows import Windows, patches, sum_patches
from kusari.utils.array import Array


def _by_group(x: Array, groups: int, windows: Windows) -> Array:
    """Reshape to ``(batch, groups, rows, windows)``."""
    positions = math.prod(windows.out_size)
    return x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups // positions, positions)


def _matrices(weight: Array, groups: int) -> Array:
    return weight.reshape(groups, len(weight) // groups, math.prod(weight.shape[1:]))


def _plus_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape(bias.shape + (1,) * (y.ndim - 2))


@accelerated
def convolve(
    x: Array, weight: Array, bias: Array | None, windows: Windows, groups: int, winograd: bool
) -> Array:
    y = _matrices(weight, groups) @ _by_group(patches(x, windows), groups, windows)
    return _plus_bias(y.reshape(len(x), len(weight), *windows.out_size), bias)


@accelerated
def convolve_transposed(
    gy: Array, weight: Array, bias: Array | None, windows: Windows, groups: int, winograd: bool
) -> Array:
    """Map a gradient of `convolve`'s output to that of its input, and add `bias`."""
    taps = _matrices(weight, groups).swapaxes(1, 2) @ _by_group(gy, groups, windows)
    taps = taps.reshape(len(gy), groups * weight.shape[1], windows.taps, *windows.out_size)
    return _plus_bias(sum_patches(taps, windows), bias)


@accelerated
def convolve_weight_grad(
    x: Array, gy: Array, windows: Windows, groups: int, winograd: bool
) -> Array:
    def joined(array: Array) -> Array:
        batch, _, rows, positions = (array := _by_group(array, groups, windows)).shape
        return array.transpose(1, 2, 0, 3).reshape(groups, rows, batch * positions)

    gw = joined(gy) @ joined(patches(x, windows)).swapaxes(1, 2)
    return gw.reshape(gy.shape[1], x.shape[1] // groups, *windows.ksize)
