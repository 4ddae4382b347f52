"""Reading images between their pixels, and choosing among boxes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, peek
from kusari.backend import get_array_module
from kusari.graph.replay import to_host
from kusari.onnx.reading.operators.resizing import cubic_weights
from kusari.onnx.reading.operators.windows import Window
from kusari.onnx.reading.registry import runs
from kusari.utils import force_array


def _reflected(at: Any, low: float, high: float) -> Any:
    """Fold Variables or arrays of positions into a range."""
    if high <= low:
        return at * 0 + max(low, 0)
    xp = get_array_module(at)
    turns = xp.floor((peek(at) - low) / (high - low))
    within, is_back = at - force_array(low + turns * (high - low), at.dtype), turns % 2
    sign, start = (
        force_array(each, at.dtype) for each in (1 - 2 * is_back, low + is_back * (high - low))
    )
    return within * sign + start


def _taps(at: Variable, mode: str) -> list[tuple[Any, Any]]:
    """Return the pixels that each position reads along one axis, with their weights."""
    if mode == "nearest":
        return [(at.xp.rint(peek(at)), 1)]
    first = at.xp.floor(peek(at))
    t = at - first
    if mode == "linear":
        return [(first, 1 - t), (first + 1, t)]
    distances = {-1: 1 + t, 0: t, 1: 1 - t, 2: 2 - t}
    return [(first + i, cubic_weights(d, -0.75)[i not in (0, 1)]) for i, d in distances.items()]


def _sampled(
    x: Variable, images: Any, at: Sequence[Variable], mode: str, bounds: Any = None
) -> Any:
    """Return `x` at the positions `at` in `images`, with the channels last.

    `bounds` has a function for each axis that brings pixels inside. By default they are 0 outside.
    """
    pixels = F.moveaxis(x, 1, -1)
    total: Any = 0
    for corner in itertools.product(*(_taps(each, mode) for each in at)):
        weight: Any = 1
        places, is_inside = [], x.xp.array(True)
        for axis, ((place, share), n) in enumerate(zip(corner, x.shape[2:], strict=True)):
            place, weight = place if bounds is None else bounds[axis](place), weight * share
            is_inside = is_inside & (place >= 0) & (place < n)
            places.append(x.xp.nan_to_num(place).clip(0, n - 1).astype(np.int64))
        values = pixels[(images, *places)]
        values = values * F.cast(weight, x.dtype)[..., None] if mode != "nearest" else values
        total = F.where(is_inside[..., None], values, 0) + total
    return total


@runs("GridSample")
def _grid_sample(
    x: Variable, grid: Variable, align_corners: int, mode: str, padding_mode: str
) -> Any:
    mode, at, bounds = mode.removeprefix("bi"), [], []
    for place, n in zip(F.separate(grid, -1)[::-1], x.shape[2:], strict=True):
        ends = (0.0, n - 1.0) if align_corners else (-0.5, n - 0.5)
        place = (place + 1) * ((ends[1] - ends[0]) / 2) + ends[0]
        if padding_mode == "reflection":
            bounds.append(functools.partial(_reflected, low=ends[0], high=ends[1]))
            place = bounds[-1](place) if mode == "nearest" else place
        else:
            bounds.append(lambda place, last=n - 1: place.clip(0, last))  # type: ignore[arg-type]
        at.append(place)
    images = x.xp.arange(len(x)).reshape(-1, *(1,) * len(at))
    y = _sampled(x, images, at, mode, None if padding_mode == "zeros" else bounds)
    return F.moveaxis(y, -1, 1)


@runs("DeformConv")
def _deform_conv(
    x: Variable,
    W: Variable,
    offset: Variable,
    b: Any = None,
    mask: Any = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Any = None,
    **geometry: Any,
) -> Any:
    xp, window, size = x.xp, Window.of(W.shape[2:], **geometry), offset.shape[2:]
    count, taps, ndim = len(x) * offset_group, math.prod(window.ksize), len(size)
    at = list(F.separate(offset.reshape(count, taps, ndim, *size), 2))
    within, starts = xp.indices(window.ksize).reshape(ndim, taps, *(1,) * ndim), xp.indices(size)
    for i, (s, d, p) in enumerate(zip(window.stride, window.dilate, window.before, strict=True)):
        at[i] = at[i] + (starts[i] * s + within[i] * d - p).astype(x.dtype)
    images = xp.arange(count).reshape(-1, 1, *(1,) * ndim)
    columns = _sampled(x.reshape(count, -1, *x.shape[2:]), images, at, "linear")
    columns = columns if mask is None else columns * mask.reshape(count, taps, *size, 1)
    columns = F.moveaxis(columns, -1, 1).reshape(len(x), group, -1, math.prod(size))
    y = F.matmul(W.reshape(group, len(W) // group, -1), columns).reshape(len(x), len(W), *size)
    return y if b is None else y + b.reshape(-1, *(1,) * ndim)


def _bin_points(start: float, length: float, bins: int, ratio: int, n: int) -> tuple[Any, Any, Any]:
    """Return, as ``(bins, points, 2)``, the two pixels of each point and their weights."""
    count = ratio or max(math.ceil(length / bins), 1)
    at = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * (length / bins)
    is_inside, at = (at >= -1) & (at <= n) & (ratio > 0 or length > 0), at.clip(0, n - 1)
    low = at.astype(np.int64)
    weights = np.stack([1 - (at - low), at - low], -1) * is_inside[..., None]
    return np.stack([low, np.minimum(low + 1, n - 1)], -1), weights, count


@runs("RoiAlign")
def _roi_align(
    x: Variable,
    rois: Variable,
    images: Variable,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Any:
    xp, size, ys = x.xp, (output_height, output_width), []
    is_centred = coordinate_transformation_mode == "half_pixel"
    boxes = to_host(rois).astype(np.float32) * np.float32(spatial_scale) - 0.5 * is_centred
    for image, (left, top, right, bottom) in zip(to_host(images).tolist(), boxes, strict=True):
        spans = (top, bottom - top), (left, right - left)
        (rows, a, high), (columns, b, wide) = (
            _bin_points(start, length if is_centred else max(length, 1), bins, sampling_ratio, n)
            for (start, length), bins, n in zip(spans, size, x.shape[2:], strict=True)
        )
        rows, a = (each.reshape(size[0], 1, -1, 1) for each in (rows, a))
        columns, b = (each.reshape(1, size[1], 1, -1) for each in (columns, b))
        terms = x[image, :, xp.asarray(rows), xp.asarray(columns)] * xp.asarray(
            (a * b)[..., None], x.dtype
        )
        ys.append(F.max(terms, (2, 3)) if mode == "max" else F.sum(terms, (2, 3)) / (high * wide))
    return F.moveaxis(F.stack(ys), -1, 1) if ys else xp.zeros((0, x.shape[1], *size), x.dtype)


@runs("MaxRoiPool")
def _max_roi_pool(x: Variable, rois: Variable, pooled_shape: Any, spatial_scale: float) -> Any:
    scaled = peek(rois) * x.xp.asarray([1, *[spatial_scale] * 4], rois.dtype)
    rounded = x.xp.trunc(scaled + x.xp.copysign(0.5, scaled)).astype(rois.dtype)
    return F.roi_pooling_2d(x, rounded, pooled_shape[0], pooled_shape[1], 1.0)


def _survivors(low: Any, high: Any, left: Any, most: Any, overlap: float) -> Iterator[int]:
    areas = (high - low).prod(1)
    for _ in range(min(most, len(left))):
        if not len(left):
            return
        best, left = left[0], left[1:]
        yield best
        sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
        shared = sides.clip(0, None).prod(1)
        left = left[~(shared / (areas[left] + areas[best] - shared) > overlap)]


@runs("NonMaxSuppression", shaped_by=(0, 1, 2, 3, 4))
def _non_max_suppression(
    boxes: Variable, scores: Variable, *limits: Any, center_point_box: int
) -> Any:
    given = zip((*limits, None, None, None), (0, 0.0, -math.inf), strict=False)
    most, overlap, least = (default if x is None else to_host(x).item() for x, default in given)
    a, b = np.split(to_host(boxes), 2, -1)
    low, high = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    rows, marks = [], to_host(scores)
    for image, kind in np.ndindex(scores.shape[:2]):
        (left,) = (marks[image, kind] > least).nonzero()
        left = left[np.argsort(-marks[image, kind, left], kind="stable")]
        rows += [(image, kind, i) for i in _survivors(low[image], high[image], left, most, overlap)]
    return boxes.xp.asarray(np.array(rows, np.int64).reshape(-1, 3))
