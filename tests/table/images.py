"""Resizing, unpooling, regions, warping, patches and the bilinear form."""

import itertools
import math

import numpy as np
import scipy.ndimage

from tests.table.row import Row, fixed, floats, ints, spread

EMPTY = "It fails on an empty batch"
FLAT = "Its second derivative is always 0"


def _read(image, rows, columns, mode="grid-constant"):
    """Interpolate each channel of one image at the given points."""
    points = np.broadcast_arrays(rows, columns)
    return np.array([scipy.ndimage.map_coordinates(c, points, order=1, mode=mode) for c in image])


def _resize_row(shape, out, mode, corners):
    def reference(x):
        if mode == "nearest":
            rows, columns = (np.arange(m) * n // m for n, m in zip(shape[2:], out, strict=True))
            return x[:, :, rows][..., columns]
        if not x.size:
            return np.zeros(shape[:2] + out)
        zoom = 1, 1, out[0] / shape[2], out[1] / shape[3]
        return scipy.ndimage.zoom(x, zoom, order=1, mode="nearest", grid_mode=not corners)

    return Row(
        f"resize_images-{shape}-{out}-{mode}-{corners}",
        lambda F, x: F.resize_images(x, out, mode=mode, align_corners=corners),
        reference,
        [floats(*shape)],
        wrong=[[floats(3, 4, 4)]],
        unlike_chainer="" if shape[0] else EMPTY,
    )


def _unpooling_row(name, shape, out, k, s, p, outsize, cover_all):
    def reference(x):
        canvas = np.zeros(x.shape[:2] + (20,) * len(out))
        for place in np.ndindex(*x.shape[2:]):
            window = [slice(i * s, i * s + k) for i in place]
            canvas[(..., *window)] += x[(..., *(slice(i, i + 1) for i in place))]
        return canvas[(..., *(slice(p, p + n) for n in out))]

    return Row(
        f"{name}-{shape}-{k}-{s}-{p}-{outsize}-{cover_all}",
        lambda F, x: getattr(F, name)(x, k, s, p, outsize, cover_all),
        reference,
        [floats(*shape)],
        wrong=[[floats(*shape[:-1], 9)]] if outsize else [[ints(2, *shape)]],
    )


BOXES = [[0, 0, 14, 16], [2.5, 1.25, 9.5, 15], [5, 6, 5.5, 6.25], [-1.5, 7, 12, 16.5]]
OWNERS = [1, 0, 1, 1]


def _pixel_bins(start, stop, bins, extra):
    first = round(start)
    step = max(round(stop) - first + extra, 1) / bins
    edges = [(math.floor(i * step) + first, math.ceil((i + 1) * step) + first) for i in range(bins)]
    return [np.arange(max(low, 0), high) for low, high in edges]


def _point_bins(start, stop, bins, ratio):
    length = max(stop - start, 1)
    count = ratio or math.ceil(length / bins)
    return (start + (np.arange(bins * count) + 0.5) * length / (bins * count)).reshape(bins, count)


def _region_row(name, reduce, bins_of, option, *extra):
    def reference(x):
        y = np.zeros((len(BOXES), x.shape[1], 2, 3))
        for out, (top, left, bottom, right), n in zip(y, np.array(BOXES) / 2, OWNERS, strict=True):
            bins = bins_of(top, bottom, 2, option), bins_of(left, right, 3, option)
            for (i, rows), (j, columns) in itertools.product(*map(enumerate, bins)):
                if bins_of is _pixel_bins:
                    rows, columns = rows[rows < x.shape[2]], columns[columns < x.shape[3]]
                out[:, i, j] = reduce(_read(x[n], rows[:, None], columns, "nearest"), (1, 2))
        return y

    def call(F, x):
        boxes, owners = np.array(BOXES, x.dtype), np.array(OWNERS, "i")
        if name == "roi_pooling_2d":
            rois = np.c_[owners.astype(x.dtype), boxes[:, [1, 0, 3, 2]]]
            return F.roi_pooling_2d(x, rois, 2, 3, 0.5)
        return getattr(F, name)(x, boxes, owners, (2, 3), 0.5, *extra)

    image = floats(2, 2, 7, 8) if "align" in name else spread(2, 2, 7, 8, step=1 / 64)
    return Row(f"{name}-{option}", call, reference, [image], wrong=[[floats(2, 7, 8)]])


def _affine_grid(theta):
    ys, xs = np.mgrid[-1:1:3j, -1:1:4j]
    return np.einsum("nij,jhw->nihw", theta, [xs, ys, np.ones_like(xs)])


def _sampler(x, grid):
    rows, columns = (grid[:, 1] + 1) * 1.5, (grid[:, 0] + 1) * 2
    return np.reshape(list(map(_read, x, rows, columns)), (len(x), 2, 3, 6))


def _deformable(x, offset, W, b=0):
    y = np.zeros((len(x), len(W), 3, 4))
    rows, columns = np.mgrid[:3, :4]
    for n, (tap, (i, j)) in itertools.product(range(len(x)), enumerate(np.ndindex(2, 3))):
        points = 2 * rows - 1 + i + offset[n, 6 + tap], columns + j + offset[n, tap]
        y[n] += np.einsum("oc,chw->ohw", W[..., i, j], _read(x[n], *points))
    return y + np.reshape(b, (-1, 1, 1))


def _bilinear(e1, e2, W):
    return np.einsum("ij,ik,jkl->il", e1.reshape(len(e1), 4), e2, W)


def _patches(x, ksize, stride, pad=0, dilate=1):
    """Return (batch, channels, rows, columns, kh, kw)."""
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    span = [(k - 1) * dilate + 1 for k in ksize]
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, (2, 3))
    return windows[:, :, ::stride, ::stride, ::dilate, ::dilate]


def _shift(x):
    moves = [(-1, -2), (-1, 0), (-1, 2), (0, -2), (1, 2), (0, 2), (1, -2), (1, 0), (0, 0), (0, 0)]
    planes = [scipy.ndimage.shift(x[:, c], (0, *move), order=0) for c, move in enumerate(moves)]
    return np.stack(planes, 1)


def _upsampled(x, indexes):
    y = np.zeros((*x.shape[:2], 5, 7))
    for (n, c, i, j), tap in np.ndenumerate(indexes):
        y[n, c, 2 * i + tap // 3, 2 * j + tap % 3] += x[n, c, i, j]
    return y


def _pyramid(x, *levels):
    def pooled(rows, columns):
        bins = [x[..., a:b, c:d].max((2, 3)) for a, b in rows for c, d in columns]
        return np.stack(bins, 2).reshape(len(x), -1)

    levels = ([(0, None)], [(0, None)]), *levels
    return np.concatenate([pooled(*level) for level in levels], 1)[..., None, None]


ROWS = [
    *(
        row
        for n in (2, 0)
        for row in (
            Row(f"im2col-{n}", lambda F, x: F.im2col(x, (2, 3), 2, 1, dilate=2),
                lambda x, n=n: _patches(x, (2, 3), 2, 1, 2).transpose(0, 1, 4, 5, 2, 3)
                .reshape(n, 12, 3, 2),
                [floats(n, 2, 5, 6)], wrong=[[floats(2, 5, 6)]]),
            Row(f"local_convolution_2d-{n}", lambda F, *xs: F.local_convolution_2d(*xs),
                lambda x, W, b: np.einsum("nchwij,ohwcij->nohw", _patches(x, (2, 3), 1), W) + b,
                [floats(n, 2, 4, 4), floats(3, 3, 2, 2, 2, 3), floats(3, 3, 2)],
                wrong=[[floats(1, 3, 4, 4), floats(3, 3, 2, 2, 2, 3), floats(3, 3, 2)]],
                unlike_chainer=FLAT),
            Row(f"upsampling_2d-{n}", lambda F, x, i: F.upsampling_2d(x, i, 3, 2, cover_all=False),
                _upsampled, [floats(n, 2, 2, 3), ints(9, n, 2, 2, 3)],
                wrong=[[floats(1, 2, 2, 3), ints(9, 1, 2, 3, 3)]]),
        )
    ),
    Row("local_convolution_2d-strided", lambda F, x, W: F.local_convolution_2d(x, W, stride=2),
        lambda x, W: np.einsum("nchwij,ohwcij->nohw", _patches(x, (2, 2), 2), W),
        [floats(2, 2, 4, 7), floats(3, 2, 3, 2, 2, 2)], unlike_chainer=FLAT),
    Row("shift", lambda F, x: F.shift(x, 3, (1, 2)), _shift, [floats(2, 10, 4, 5)],
        wrong=[[floats(1, 8, 4, 4)]]),
    Row("spatial_pyramid_pooling_2d", lambda F, x: F.spatial_pyramid_pooling_2d(x, 2, "max"),
        lambda x: _pyramid(x, ([(0, 3), (3, 5)], [(0, 2), (2, 4)])), [spread(2, 3, 5, 4)]),
    Row("spatial_pyramid_pooling_2d-small", lambda F, x: F.spatial_pyramid_pooling_2d(x, 3, "max"),
        lambda x: _pyramid(x, ([(0, 3), (3, 5)], [(0, 2), (2, 4)]),
                           ([(i, i + 2) for i in range(4)], [(i, i + 1) for i in range(4)])),
        [spread(2, 3, 5, 4)], unlike_chainer="Its last bins hold only padding, and give -inf"),
    *(
        _resize_row(shape, out, mode, corners)
        for shape, out in [((2, 3, 4, 5), (8, 7)), ((1, 1, 7, 6), (3, 6)), ((1, 2, 1, 3), (4, 1))]
        for mode, corners in [("bilinear", True), ("bilinear", False), ("nearest", True)]
    ),
    _resize_row((0, 2, 3, 3), (5, 5), "bilinear", True),
    _unpooling_row("unpooling_2d", (2, 3, 2, 3), (4, 6), 2, 2, 0, None, False),
    _unpooling_row("unpooling_2d", (2, 3, 2, 3), (3, 5), 2, 2, 0, None, True),
    _unpooling_row("unpooling_2d", (1, 2, 3, 4), (6, 7), 3, 2, 1, (6, 7), False),
    _unpooling_row("unpooling_2d", (0, 2, 2, 2), (4, 4), 2, 2, 0, None, False),
    _unpooling_row("unpooling_1d", (2, 2, 3), (9,), 2, 3, 0, (9,), False),
    _unpooling_row("unpooling_3d", (1, 2, 2, 3, 2), (4, 5, 4), 3, 1, 0, None, True),
    _unpooling_row("unpooling_nd", (1, 1, 2, 2, 2, 2), (4,) * 4, 2, 2, 0, None, False),
    _region_row("roi_pooling_2d", np.max, _pixel_bins, 1),
    _region_row("roi_max_pooling_2d", np.max, _pixel_bins, 0),
    _region_row("roi_average_pooling_2d", np.mean, _pixel_bins, 0),
    *(_region_row("roi_average_align_2d", np.mean, _point_bins, n, n) for n in (None, 2)),
    *(_region_row("roi_max_align_2d", np.max, _point_bins, n, n) for n in (None, 3)),
    Row("roi_average_align_2d-no-boxes",
        lambda F, x, boxes, owners: F.roi_average_align_2d(x, boxes, owners, 2, 1.0),
        lambda *_: np.zeros((0, 3, 2, 2)), [floats(1, 3, 4, 4), floats(0, 4), fixed([], "i")]),
    *(
        row
        for n in (2, 0)
        for row in (
            Row(f"spatial_transformer_grid-{n}", lambda F, t: F.spatial_transformer_grid(t, (3, 4)),
                _affine_grid, [floats(n, 2, 3)], wrong=[[floats(2, 3, 3)]]),
            Row(f"spatial_transformer_sampler-{n}",
                lambda F, x, grid: F.spatial_transformer_sampler(x, grid), _sampler,
                [floats(n, 2, 4, 5), floats(n, 2, 3, 6, low=-1.7, high=1.7)],
                wrong=[[floats(2, 2, 4, 5), floats(2, 3, 3, 2)]],
                unlike_chainer="" if n else EMPTY),
            Row(f"deformable_convolution_2d_sampler-{n}",
                lambda F, *xs: F.deformable_convolution_2d_sampler(*xs, (2, 1), (1, 0)),
                _deformable,
                [floats(n, 2, 5, 6), spread(n, 12, 3, 4, step=1 / 64), floats(3, 2, 2, 3),
                 floats(3)],
                unlike_chainer="" if n else EMPTY),
            Row(f"bilinear-{n}", lambda F, *xs: F.bilinear(*xs), _bilinear,
                [floats(n, 2, 2), floats(n, 3), floats(4, 3, 5)],
                wrong=[[floats(2, 3), floats(2, 3), floats(4, 3, 5)]],
                unlike_chainer="" if n else EMPTY),
        )
    ),
    Row("bilinear-affine", lambda F, *xs: F.bilinear(*xs),
        lambda e1, e2, W, V1, V2, b: _bilinear(e1, e2, W) + e1 @ V1 + e2 @ V2 + b,
        [floats(2, 4), floats(2, 3), floats(4, 3, 5), floats(4, 5), floats(3, 5), floats(5)]),
]  # fmt: skip
