"""Patch extraction under the names that `utils.conv` and `utils.conv_nd` give it.

Patches have the shape ``(batch, channels, *ksize, *out_size)``. Each function takes arrays of any
device, so the "_cpu" and "_gpu" names differ only in that the former have a padding value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.kernels.windows import Windows, patches, sum_patches, windows_over
from kusari.utils.array import Array
from kusari.utils.conv import as_tuple
from kusari.utils.dtypes import widened

__all__ = [
    "col2im",
    "col2im_cpu",
    "col2im_gpu",
    "col2im_nd",
    "col2im_nd_cpu",
    "col2im_nd_gpu",
    "im2col",
    "im2col_cpu",
    "im2col_gpu",
    "im2col_nd",
    "im2col_nd_cpu",
    "im2col_nd_gpu",
]


def _windows(size: Sequence[int], *geometry: Any, cover_all: bool = False) -> Windows:
    return windows_over(*(as_tuple(part, len(size)) for part in (size, *geometry)), cover_all)


def _extract(img: Array, windows: Windows, pval: float) -> Array:
    if min(windows.out_size) < 1:
        raise ValueError(
            f"No window of {windows.ksize} fits in {img.shape}, padded by {windows.pad}."
        )
    return patches(img, windows, pval).reshape(img.shape[:2] + windows.ksize + windows.out_size)


def im2col_nd_cpu(
    img: Array, ksize: Any, stride: Any, pad: Any, pval: float = 0, cover_all: bool = False,
    dilate: Any = 1,
) -> Array:  # fmt: skip
    """Return the patches of ``(batch, channels, ...)``, padded with `pval`."""
    windows = _windows(img.shape[2:], ksize, stride, pad, dilate, cover_all=cover_all)
    return _extract(img, windows, pval)


def im2col_nd(
    img: Array, ksize: Any, stride: Any, pad: Any, cover_all: bool = False, dilate: Any = 1
) -> Array:
    return im2col_nd_cpu(img, ksize, stride, pad, 0, cover_all, dilate)


def im2col_cpu(
    img: Array, kh: int, kw: int, sy: int, sx: int, ph: int, pw: int, pval: float = 0,
    cover_all: bool = False, dy: int = 1, dx: int = 1, out_h: int | None = None,
    out_w: int | None = None,
) -> Array:  # fmt: skip
    """Return the patches of a batch of images; `out_h` and `out_w` override their number."""
    windows = _windows(img.shape[2:], (kh, kw), (sy, sx), (ph, pw), (dy, dx), cover_all=cover_all)
    rows, columns = windows.out_size
    return _extract(img, windows._replace(out_size=(out_h or rows, out_w or columns)), pval)


def im2col(
    img: Array, kh: int, kw: int, sy: int, sx: int, ph: int, pw: int, cover_all: bool = False,
    dy: int = 1, dx: int = 1, out_h: int | None = None, out_w: int | None = None,
) -> Array:  # fmt: skip
    return im2col_cpu(img, kh, kw, sy, sx, ph, pw, 0, cover_all, dy, dx, out_h, out_w)


def col2im_nd(col: Array, stride: Any, pad: Any, dims: Sequence[int], dilate: Any = 1) -> Array:
    """Add patches back into an array of spatial shape `dims`: the transpose of `im2col_nd`."""
    ksize, out_size = col.shape[2 : 2 + len(dims)], col.shape[2 + len(dims) :]
    windows = _windows(dims, ksize, stride, pad, dilate)._replace(out_size=out_size)
    return widened(sum_patches)(col.reshape(*col.shape[:2], windows.taps, *out_size), windows)


def col2im(
    col: Array, sy: int, sx: int, ph: int, pw: int, h: int, w: int, dy: int = 1, dx: int = 1
) -> Array:
    return col2im_nd(col, (sy, sx), (ph, pw), (h, w), (dy, dx))


im2col_gpu, im2col_nd_gpu = im2col, im2col_nd
col2im_cpu = col2im_gpu = col2im
col2im_nd_cpu = col2im_nd_gpu = col2im_nd
