"""``im2col`` and ``col2im`` on arrays, from which users build their own windowed functions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kusari.backend import get_array_module
from kusari.utils.array import Array, Shape
from kusari.utils.conv import as_tuple, get_conv_outsize


def _taps(ksize: Shape, outs: Shape, stride: Shape, dilate: Shape) -> Iterator[tuple[Any, Any]]:
    """Yield, for each tap of the window, its index in the columns and in the padded image."""
    both = slice(None), slice(None)
    for tap in np.ndindex(ksize):
        axes = zip(tap, outs, stride, dilate, strict=True)
        yield (*both, *tap), (*both, *(slice(k * d, k * d + n * s, s) for k, n, s, d in axes))


def _padded(
    shape: Shape, dtype: Any, xp: Any, stride: Shape, pad: Shape, value: Any
) -> tuple[Array, Any]:
    """Return a filled array with room for overhanging windows, and the image's index in it."""
    sizes = [n + 2 * p + s - 1 for n, p, s in zip(shape[2:], pad, stride, strict=True)]
    inside = (..., *(slice(p, p + n) for n, p in zip(shape[2:], pad, strict=True)))
    return xp.full((*shape[:2], *sizes), value, dtype), inside


def _columns(
    img: Array,
    ksize: Any,
    stride: Any,
    pad: Any,
    pval: Any,
    cover_all: bool,
    dilate: Any,
    outs: Any = None,
) -> Array:
    ksize, stride, pad, dilate = (as_tuple(x, img.ndim - 2) for x in (ksize, stride, pad, dilate))
    outs = [
        n or get_conv_outsize(size, k, s, p, cover_all, d)
        for n, size, k, s, p, d in zip(
            outs or [None] * len(ksize), img.shape[2:], ksize, stride, pad, dilate, strict=True
        )
    ]
    if min(outs) <= 0:
        raise ValueError(f"A window of {ksize} does not fit in {img.shape[2:]} padded by {pad}.")
    xp = get_array_module(img)
    padded, inside = _padded(img.shape, img.dtype, xp, stride, pad, pval)
    padded[inside] = img
    col = xp.empty((*img.shape[:2], *ksize, *outs), img.dtype)
    for tap, pixels in _taps(ksize, outs, stride, dilate):
        col[tap] = padded[pixels]
    return col


def im2col_nd_cpu(
    img: Array,
    ksize: Any,
    stride: Any,
    pad: Any,
    pval: Any = 0,
    cover_all: bool = False,
    dilate: Any = 1,
) -> Array:
    """Return every window of `img`, in the shape ``(batch, channels, *ksize, *positions)``."""
    return _columns(img, ksize, stride, pad, pval, cover_all, dilate)


def im2col_nd(
    img: Array, ksize: Any, stride: Any, pad: Any, cover_all: bool = False, dilate: Any = 1
) -> Array:
    return _columns(img, ksize, stride, pad, 0, cover_all, dilate)


def col2im_nd(col: Array, stride: Any, pad: Any, dims: Shape, dilate: Any = 1) -> Array:
    """Add the windows back into an image of size `dims`: the transpose of `im2col_nd`."""
    ndim = len(dims)
    stride, pad, dilate = (as_tuple(x, ndim) for x in (stride, pad, dilate))
    padded, inside = _padded(
        (*col.shape[:2], *dims), col.dtype, get_array_module(col), stride, pad, 0
    )
    for tap, pixels in _taps(col.shape[2:-ndim], col.shape[-ndim:], stride, dilate):
        padded[pixels] += col[tap]
    return padded[inside]


def im2col_cpu(
    img: Array, kh: int, kw: int, sy: int, sx: int, ph: int, pw: int, pval: Any = 0,
    cover_all: bool = False, dy: int = 1, dx: int = 1, out_h: Any = None, out_w: Any = None,
) -> Array:  # fmt: skip
    return _columns(img, (kh, kw), (sy, sx), (ph, pw), pval, cover_all, (dy, dx), (out_h, out_w))


def im2col(
    img: Array, kh: int, kw: int, sy: int, sx: int, ph: int, pw: int, *args: Any, **kwargs: Any
) -> Array:
    return im2col_cpu(img, kh, kw, sy, sx, ph, pw, 0, *args, **kwargs)


def col2im(
    col: Array, sy: int, sx: int, ph: int, pw: int, h: int, w: int, dy: int = 1, dx: int = 1
) -> Array:
    return col2im_nd(col, (sy, sx), (ph, pw), (h, w), (dy, dx))


im2col_gpu, im2col_nd_gpu = im2col, im2col_nd
col2im_cpu = col2im_gpu = col2im
col2im_nd_cpu = col2im_nd_gpu = col2im_nd
