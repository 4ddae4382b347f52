"""Reading images between their pixels: spatial transformers and deformable convolution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.autograd.function_node import Arrays
from kusari.autograd.hook_table import thread_hooks
from kusari.backend import get_array_module
from kusari.functions.checks import check_floats, check_ndim, check_shape
from kusari.functions.connection.dense import linear
from kusari.functions.connection.embedding import embed_id
from kusari.functions.linear_map import Masked
from kusari.functions.math.arithmetic import add
from kusari.functions.math.products import matmul
from kusari.functions.rnn.fused import Fused
from kusari.functions.shared_docs import WINDOWS
from kusari.functions.sliding import check_images
from kusari.kernels import resampling as kernels
from kusari.utils.array import Array, Sizes
from kusari.utils.conv import as_tuple, get_conv_outsize
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import widened

__all__ = [
    "deformable_convolution_2d_sampler",
    "spatial_transformer_grid",
    "spatial_transformer_sampler",
]


def _neighbours(position: Variable, size: int) -> list[tuple[Array, Variable]]:
    """Return the pixel on either side of each position, with its weight."""
    xp = position.xp
    far = abs(peek(position)) > size + 1
    position = Masked(~far).on(position) - 2 * far  # keeps infinities out of the weights
    below = xp.floor(xp.nan_to_num(peek(position)))
    fraction, pixel = position - below, below.astype(np.int64)
    return [(pixel, 1 - fraction), (pixel + 1, fraction)]


def _from_corners(x: Variable, rows: Variable, columns: Variable) -> Variable:
    xp, (batch, height, width, channels) = x.xp, x.shape
    pixels = x.reshape(batch * height * width, channels)
    image = xp.arange(batch).reshape((batch,) + (1,) * (rows.ndim - 1))
    across, corners = _neighbours(columns, width), []
    for row, row_weight in _neighbours(rows, height):
        for column, column_weight in across:
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            values = embed_id(((image * height + row) * width + column) * inside, pixels)
            weight = (row_weight * column_weight)[..., None]
            corners.append(Masked(inside[..., None]).on(values) * weight)
    return add(*corners)


class _Sampling(Fused):
    """Inputs: those of `kernels.sample_points`."""

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1, 2)
        return (kernels.sample_points(*inputs),)

    def gradients(self, needs: Sequence[int], gys: Sequence[Array], inputs: Arrays) -> Arrays:
        x, rows, columns = inputs
        return kernels.sample_points_grad(x, rows, columns, gys[0])

    def composed(self, *inputs: Variable) -> Sequence[Variable]:
        return (_from_corners(*inputs),)


def _interpolated(x: Operand, rows: Variable, columns: Variable) -> Variable:
    """Read `x`, zero outside, at positions ``(batch, ...)``. Channels become the last axis."""
    images = as_variable(x).transpose(0, 2, 3, 1)
    if images.xp is not np or thread_hooks.recorder or not (images.size and rows.size):
        return _from_corners(images, rows, columns)
    (y,) = _Sampling().apply((images, rows.reshape(len(x), -1), columns.reshape(len(x), -1)))
    return y.reshape(*rows.shape, x.shape[1])


@widened
def spatial_transformer_grid(theta: Operand, output_shape: Sequence[int]) -> Variable:
    """Apply affine maps to a regular grid over the square from -1 to 1.

    Args:
        theta: ``(batch, 2, 3)``: matrices that multiply ``(x, y, 1)``.
        output_shape: The height and width of the grid.

    Returns:
        ``(batch, 2, height, width)``: x, then y, for `spatial_transformer_sampler`.
    """
    check_floats(theta)
    check_shape("theta", theta, (*theta.shape[:1], 2, 3))
    xp, (height, width) = get_array_module(theta), output_shape
    xs, ys = xp.meshgrid(xp.linspace(-1, 1, width), xp.linspace(-1, 1, height))
    points = xp.stack([xs, ys, xp.ones_like(xs)]).reshape(3, height * width).astype(theta.dtype)
    return matmul(theta, points).reshape(len(theta), 2, height, width)


@widened
def spatial_transformer_sampler(x: Operand, grid: Operand) -> Variable:
    """Read each image bilinearly at the points of its grid. Outside the image it is 0.

    Args:
        x: ``(batch, channels, height, width)``.
        grid: ``(batch, 2, out_height, out_width)``: x, then y. The centres of the first and last
            pixels are at -1 and 1.

    Returns:
        ``(batch, channels, out_height, out_width)``.
    """
    check_floats(x, grid)
    check_images(x, 2)
    check_ndim("grid", grid, 4, "(batch, 2, height, width)")
    check_shape("grid", grid, (len(x), 2, *grid.shape[2:]))
    grid, (height, width) = as_variable(grid) + 1, x.shape[2:]
    rows, columns = grid[:, 1] * ((height - 1) / 2), grid[:, 0] * ((width - 1) / 2)
    return _interpolated(x, rows, columns).transpose(0, 3, 1, 2)


@widened
@shares(WINDOWS)
def deformable_convolution_2d_sampler(
    x: Operand,
    offset: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
) -> Variable:
    """Convolve with taps that are moved by `offset` at each position (Dai et al., 2017).

    Args:
        x: ``(batch, channels, height, width)``.
        offset: ``(batch, 2 * kh * kw, out_height, out_width)``, in pixels: the horizontal offsets
            of all taps, then the vertical ones.
        W: ``(outputs, channels, kh, kw)``.
        b: ``(outputs,)``.

    Returns:
        ``(batch, outputs, out_height, out_width)``.
    """
    check_floats(x, offset)
    check_images(x, 2)
    check_ndim("W", W, 4, "(outputs, channels, height, width)")
    check_shape("x", x, (len(x), W.shape[1], *x.shape[2:]))
    xp, (kh, kw) = get_array_module(x), W.shape[2:]
    rows, columns = (
        xp.arange(get_conv_outsize(size, k, s, p))[:, None] * s - p + xp.arange(k)
        for size, k, s, p in zip(
            x.shape[2:], (kh, kw), as_tuple(stride, 2), as_tuple(pad, 2), strict=True
        )
    )
    out = len(rows), len(columns)
    check_shape("offset", offset, (len(x), 2 * kh * kw, *out))
    moves = as_variable(offset).reshape(len(x), 2, kh, kw, *out).transpose(1, 0, 4, 5, 2, 3)
    patches = _interpolated(x, moves[1] + rows[:, None, :, None], moves[0] + columns[:, None])
    return linear(patches, W.transpose(0, 2, 3, 1).reshape(len(W), -1), b, 3).transpose(0, 3, 1, 2)
