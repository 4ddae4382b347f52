"""Convolution through cuDNN, on arrays that are channels-last in memory."""

from __future__ import annotations

import functools
import math
from typing import Any

from kusari.configuration import config
from kusari.kernels.gpu.engines import ALIGNMENT, execute
from kusari.kernels.gpu.images import channels_first, channels_last
from kusari.kernels.gpu.launch import empty, offered
from kusari.kernels.windows import Windows
from kusari.utils.array import GpuArray as Array
from kusari.utils.array import Shape


@functools.lru_cache(maxsize=1024)
def _geometry(windows: Windows) -> dict[str, list[int]] | None:
    """Describe the windows to cuDNN, which counts them itself. A single axis gets a second."""
    after = []
    for ksize, stride, pad, dilate, n_in, n_out in zip(*windows, strict=True):
        reach = dilate * (ksize - 1) + 1
        after.append(max(pad, (n_out - 1) * stride + reach - n_in - pad))
        if (n_in + pad + after[-1] - reach) // stride + 1 != n_out:
            return None
    extra = int(len(after) == 1)
    return {
        "pre_padding": [*windows.pad, *[0] * extra],
        "post_padding": after + [0] * extra,
        "stride": [*windows.stride, *[1] * extra],
        "dilation": [*windows.dilate, *[1] * extra],
    }


def _layout(shape: Shape) -> dict[str, list[int]]:
    dim = [*shape, 1] if len(shape) == 3 else list(shape)
    spatial = [dim[1] * math.prod(dim[axis + 1 :]) for axis in range(2, len(dim))]
    return {"dim": dim, "stride": [math.prod(dim[1:]), 1, *spatial]}


def _describe(graph: Any, operation: str, shapes: tuple[Shape, ...], windows: Windows) -> Any:
    first, second, last = map(_layout, shapes)
    inputs = graph.tensor(**first), graph.tensor(**second)
    result = getattr(graph, operation)(*inputs, **(_geometry(windows) or {}))
    result.set_output(True).set_dim(last["dim"]).set_stride(last["stride"])
    return *inputs, result


def _operand(x: Array) -> Array:
    x = channels_last(x)
    return x.copy() if x.data.ptr % ALIGNMENT else x


def _run(operation: str, a: Array, b: Array, shape: Shape, windows: Windows, bias: Array) -> Any:
    is_empty = not (a.size and b.size and math.prod(shape))
    if is_empty or not 3 <= a.ndim <= 5 or b.dtype != a.dtype or config.use_cudnn == "never":
        return NotImplemented
    if _geometry(windows) is None:
        return NotImplemented
    y = empty(shape[0], *shape[2:], shape[1], dtype=a.dtype)
    problem = operation, (a.shape, b.shape, shape), windows
    if not execute(_describe, problem, (_operand(a), _operand(b), y)):
        return NotImplemented
    if bias is not None:
        y += bias
    return channels_first(y)


@offered("cudnn", "efd")
def convolve(
    x: Array, weight: Array, bias: Array | None, windows: Windows, groups: int, winograd: bool
) -> Any:
    return _run("conv_fprop", x, weight, (len(x), len(weight), *windows.out_size), windows, bias)


@offered("cudnn", "efd")
def convolve_transposed(
    gy: Array, weight: Array, bias: Array | None, windows: Windows, groups: int, winograd: bool
) -> Any:
    shape = len(gy), groups * weight.shape[1], *windows.in_size
    return _run("conv_dgrad", gy, weight, shape, windows, bias)


@offered("cudnn", "efd")
def convolve_weight_grad(x: Array, gy: Array, windows: Windows, groups: int, winograd: bool) -> Any:
    shape = gy.shape[1], x.shape[1] // groups, *windows.ksize
    return _run("conv_wgrad", x, gy, shape, windows, None)
