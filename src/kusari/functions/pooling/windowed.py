"""Max and average pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.checks import check_choice, check_floats
from kusari.functions.linear_map import LinearMapGrad
from kusari.functions.shared_docs import WINDOWS
from kusari.functions.sliding import (
    Planar,
    check_fits,
    check_images,
    component,
    of_rank,
    spatial_axes,
)
from kusari.kernels import pooling as kernels
from kusari.kernels.reduction import divided
from kusari.kernels.windows import Windows, windows_over
from kusari.utils.array import Array, Sizes
from kusari.utils.conv import as_tuple
from kusari.utils.docstrings import shares
from kusari.utils.notices import warn

__all__ = [
    "average_pooling_1d",
    "average_pooling_2d",
    "average_pooling_3d",
    "average_pooling_nd",
    "max_pooling_1d",
    "max_pooling_2d",
    "max_pooling_3d",
    "max_pooling_nd",
]


def _through(gy: Any, label: str, kernel: Any, adjoint: Any, *constants: Any) -> Sequence[Any]:
    """Return the gradients of a pooling node, from the linear kernel that gives them."""
    maps = (lambda g: kernel(g, *constants)), (lambda g: adjoint(g, *constants))
    return (LinearMapGrad(*maps, f"{label}Grad").on(gy),)


@functools.lru_cache(maxsize=1024)
def _way_out_of_empty(windows: Windows) -> str | None:
    """Say how to be rid of the windows that hold only padding; None if there are none."""
    if not windows.has_empty:
        return None
    if windows_over(windows.in_size, *windows[:4]).has_empty:
        return f"Make pad {windows.pad} smaller than ksize {windows.ksize}."
    return "Pass cover_all=False to leave them out."


def _warn_if_empty(windows: Windows, result: str) -> None:
    if way_out := _way_out_of_empty(windows):
        warn(f"Some pooling windows lie wholly outside the input, and give {result}. {way_out}")


class PoolingND(Op):
    fresh_grads = True

    def __init__(
        self,
        ndim: int,
        ksize: Any,
        stride: Any = None,
        pad: Any = 0,
        cover_all: bool = True,
        return_indices: bool = False,
    ) -> None:
        self.ndim, self.cover_all, self.return_indices = ndim, cover_all, return_indices
        self.ksize, self.pad = as_tuple(ksize, ndim), as_tuple(pad, ndim)
        self.stride = self.ksize if stride is None else as_tuple(stride, ndim)

    def _windows(self, x: Array) -> Windows:
        geometry = self.ksize, self.stride, self.pad, (1,) * self.ndim
        return windows_over(x.shape[2:], *geometry, self.cover_all)

    def check(self, x: Array) -> None:
        check_floats(x)
        check_images(x, self.ndim)
        check_fits(x, self._windows(x))


class Pooling2D(Planar, PoolingND):
    kh, kw = component("ksize", 0), component("ksize", 1)

    def __init__(
        self,
        ksize: Any,
        stride: Any = None,
        pad: Any = 0,
        cover_all: bool = True,
        return_indices: bool = False,
    ) -> None:
        PoolingND.__init__(self, 2, ksize, stride, pad, cover_all, return_indices)


class MaxPoolingND(PoolingND):
    graph_op = "max_pool"

    def forward(self, inputs: Arrays) -> Arrays:
        self.windows = self._windows(*inputs)
        _warn_if_empty(self.windows, "-inf")
        y, self.indexes = kernels.max_pool(inputs[0], self.windows)
        return (y,)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        kernel_pair = kernels.add_to_taps, kernels.read_taps
        return _through(gy, self.label, *kernel_pair, self.indexes, self.windows)


class _Averaging(PoolingND):
    pad_value: int | None = 0

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        windows = self.windows = self._windows(x)
        y = divided(kernels.sum_pool, x, windows, windows.taps)
        if self.pad_value is None:
            _warn_if_empty(windows, "NaN")
            ones = get_array_module(x).ones((1, 1, *windows.in_size), x.dtype)
            self._share_inside = divided(kernels.sum_pool, ones, windows, windows.taps)
            y = y / self._share_inside
        return (y,)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        if self.pad_value is None:
            gy = gy / self._share_inside
        kernel_pair = kernels.sum_pool_transposed, kernels.sum_pool
        return _through(gy, self.label, *kernel_pair, self.windows, 1 / self.windows.taps)

    def to_graph(self, g: Any, x: Any) -> Any:
        window = {"ksize": self.ksize, "stride": self.stride, "pad": self.pad}
        return None if self.cover_all else g("avg_pool", x, count_pad=self.pad_value == 0, **window)


class AveragePooling2D(Pooling2D, _Averaging):
    pass


class AveragePoolingND(_Averaging):
    def __init__(
        self,
        ndim: int,
        ksize: Any,
        stride: Any = None,
        pad: Any = 0,
        cover_all: bool = False,
        pad_value: int | None = 0,
    ) -> None:
        check_choice("pad_value", pad_value, 0, None)
        super().__init__(ndim, ksize, stride, pad, cover_all)
        self.pad_value = pad_value


@overload
def max_pooling_nd(
    x: Operand, ksize: Sizes, stride: Sizes | None = None, pad: Sizes = 0, cover_all: bool = True
) -> Variable: ...
@overload
def max_pooling_nd(
    x: Operand, ksize: Sizes, stride: Sizes | None = None, pad: Sizes = 0, cover_all: bool = True,
    *, return_indices: bool,
) -> Any: ...  # fmt: skip
@shares(WINDOWS)
def max_pooling_nd(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each window.

    Args:
        x: ``(batch, channels, *size)``.
        stride: The step between windows; by default `ksize`.
        pad: Minus infinity added on both sides.
        cover_all: Also take a last window that hangs over the edge. One that misses `x` altogether
            gives ``-inf``, with a warning.
        return_indices: Also return an array of each maximum's position within its window.

    Returns:
        ``(batch, channels, *out_size)``. An axis of length n gives
        ``(n + 2 * pad - ksize) / stride + 1``, rounded up with `cover_all` and down without.

    >>> max_pooling_nd(np.arange(16.0).reshape(1, 1, 4, 4), 2).array.tolist()
    [[[[5.0, 7.0], [13.0, 15.0]]]]
    """
    axes = spatial_axes("max_pooling_nd", x)
    node = MaxPoolingND(axes, ksize, stride, pad, cover_all, return_indices)
    (y,) = node.apply((x,))
    return (y, node.indexes.astype(np.int64, order="C")) if return_indices else y


@shares(WINDOWS)
def average_pooling_nd(
    x: Operand, ksize: Sizes, stride: Sizes | None = None, pad: Sizes = 0, pad_value: int | None = 0
) -> Variable:
    """Return the mean of each window.

    Args:
        x: ``(batch, channels, *size)``.
        stride: The step between windows; by default `ksize`.
        pad_value: 0 counts the padding as zeros, and None leaves it out of the mean.

    Returns:
        ``(batch, channels, *out_size)``. An axis of length n gives
        ``(n + 2 * pad - ksize) // stride + 1``.
    """
    node = AveragePoolingND(
        spatial_axes("average_pooling_nd", x), ksize, stride, pad, False, pad_value
    )
    return node.apply((x,))[0]


@shares(WINDOWS)
def average_pooling_2d(
    x: Operand, ksize: Sizes, stride: Sizes | None = None, pad: Sizes = 0
) -> Variable:
    """Return the mean of each window, with the padding counted as zeros.

    Args:
        stride: The step between windows; by default `ksize`.

    Returns:
        ``(batch, channels, rows, columns)``. An axis of length n gives
        ``(n + 2 * pad - ksize) // stride + 1``.

    >>> average_pooling_2d(np.arange(4.0).reshape(1, 1, 2, 2), 2)
    variable([[[[1.5]]]])
    """
    return AveragePooling2D(ksize, stride, pad, False).apply((x,))[0]


max_pooling_1d = of_rank(max_pooling_nd, 1)
max_pooling_2d = of_rank(max_pooling_nd, 2)
max_pooling_3d = of_rank(max_pooling_nd, 3)
average_pooling_1d = of_rank(average_pooling_nd, 1)
average_pooling_3d = of_rank(average_pooling_nd, 3)
