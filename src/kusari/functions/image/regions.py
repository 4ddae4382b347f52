"""Pooling of boxes (regions of interest) to a fixed size.

Each bin of a box is a grid of samples, reduced by mean or maximum. The samples are whole pixels
for "pooling" and interpolated points for "align". The boxes are read on the host.
"""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from kusari.autograd import Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.backend.devices import CPU
from kusari.functions.checks import check_floats, check_integers, check_shape
from kusari.functions.linear_map import LinearMap
from kusari.functions.sliding import check_images
from kusari.kernels import pooling
from kusari.kernels.resampling import AxisMap, linear_taps, resample
from kusari.kernels.windows import Windows, windows_over
from kusari.utils.array import Array, Sizes
from kusari.utils.docstrings import shares
from kusari.utils.notices import warn

__all__ = [
    "roi_average_align_2d",
    "roi_average_pooling_2d",
    "roi_max_align_2d",
    "roi_max_pooling_2d",
    "roi_pooling_2d",
]


class _Samples(NamedTuple):
    """Along one axis, the pixels behind each sample: ``(bins, samples, taps)``.

    A sample outside the image has weights of 0. A bin's mean divides by its entry in `counts`.
    """

    pixels: Array
    weights: Array
    counts: Any


class _Axis:
    """The map from the `span` of pixels that a box touches to its bins, or to all its samples."""

    def __init__(self, samples: _Samples, averaged: bool) -> None:
        pixels, weights, counts = samples
        touched = pixels[weights != 0]
        start, stop = (touched.min(), touched.max() + 1) if touched.size else (0, 0)
        self.span = slice(start, stop)
        self.inside: Any = weights.any(2)
        bins, each = self.inside.shape
        if averaged:
            weights, each = weights / np.reshape(counts, (-1, 1, 1)), 1
        target = np.arange(bins * each).reshape(bins, each, 1)
        self.map = AxisMap(target, pixels - start, weights, bins * each, stop - start)


def _pair(name: str, value: Any, optional: bool = False) -> tuple[Any, Any]:
    pair = tuple(value) if np.ndim(value) else (value, value)
    if len(pair) != 2 or not all(
        (optional and n is None) or (isinstance(n, numbers.Integral) and int(n) > 0) for n in pair
    ):
        raise TypeError(f"{name} must be a positive integer or two of them, not {value!r}.")
    return pair[0], pair[1]


class _Regions(LinearMap):
    """Inputs: x, boxes as (top, left, bottom, right), and the image of each box."""

    averaged = True
    spatial_scale: float
    empty_bin = -math.inf
    sampling_ratio: tuple[Any, Any] = (None, None)

    def __init__(self, outsize: Any, spatial_scale: float) -> None:
        self.outh, self.outw = _pair("outsize", outsize)
        if not isinstance(spatial_scale, numbers.Real) or not float(spatial_scale) > 0:
            raise TypeError(f"spatial_scale must be a positive number, not {spatial_scale!r}.")
        self.spatial_scale = float(spatial_scale)

    def check(self, x: Array, rois: Array, roi_indices: Array | None = None) -> None:
        check_floats(x)
        check_images(x, 2)
        check_floats(rois)
        check_shape("rois", rois, (*rois.shape[:1], 5 if roi_indices is None else 4))
        if roi_indices is not None:
            check_integers("roi_indices", roi_indices)
            check_shape("roi_indices", roi_indices, rois.shape[:1])

    def read_boxes(self, rois: Array, roi_indices: Array) -> tuple[Array, Array]:
        return rois, roi_indices

    def extent(self, start: float, stop: float) -> tuple[int, int]:
        """Return the first pixel of a box and the number of its pixels."""
        return round(start), max(round(stop) - round(start), 1)

    def samples(self, start: float, stop: float, bins: int, size: int, ratio: Any) -> _Samples:
        first, length = self.extent(start, stop)
        edges = np.arange(bins + 1) * (length / bins)
        low = np.clip(np.floor(edges[:-1]) + first, 0, size).astype(np.int64)
        high = np.clip(np.ceil(edges[1:]) + first, 0, size).astype(np.int64)
        pixels = low[:, None, None] + np.arange(max((high - low).max(), 1))[:, None]
        return _Samples(pixels, (pixels < high[:, None, None]) * 1.0, np.maximum(high - low, 1))

    def forward(self, inputs: Arrays) -> Arrays:
        x = inputs[0]
        boxes, images = self.read_boxes(*map(CPU.send, inputs[1:]))
        self._boxes = []
        for box, image in zip(boxes.tolist(), images.tolist(), strict=True):
            if not 0 <= image < len(x):
                raise IndexError(f"{self.label}: a box is in image {image:g}, of only {len(x)}.")
            if not all(map(math.isfinite, box)):
                raise ValueError(f"{self.label}: the box {box} is not finite.")
            scaled = [edge * self.spatial_scale for edge in box]
            axes = zip(
                scaled[:2], scaled[2:], (self.outh, self.outw), x.shape[2:], self.sampling_ratio,
                strict=True,
            )  # fmt: skip
            rows, columns = (_Axis(self.samples(*axis), self.averaged) for axis in axes)
            crop = slice(int(image), int(image) + 1), slice(None), rows.span, columns.span
            self._boxes.append((crop, rows, columns))
        self._choices: list[Array] = []
        return super().forward(inputs)

    def _bins(self, i: int) -> Windows:
        """Return the bins of box `i` as windows over its samples."""
        _, rows, columns = self._boxes[i]
        each = rows.inside.shape[1], columns.inside.shape[1]
        return windows_over((rows.inside.size, columns.inside.size), each, each, (0, 0), (1, 1))

    def _largest(self, i: int, samples: Array) -> Array:
        """Reduce box `i`. Later passes, which carry derivatives, repeat the first one's choice."""
        if i < len(self._choices):
            return pooling.read_taps(samples, self._choices[i], self._bins(i))
        xp = get_array_module(samples)
        _, rows, columns = self._boxes[i]
        samples[:, :, xp.asarray(~rows.inside.ravel())] = -np.inf
        samples[..., xp.asarray(~columns.inside.ravel())] = -np.inf
        largest, choice = pooling.max_pool(samples, self._bins(i))
        self._choices.append(choice)
        empty = ~np.outer(rows.inside.any(1), columns.inside.any(1))
        if self.empty_bin and empty.any():
            warn(
                f"{self.label}: some bins lie wholly outside the image, and give -inf. Clip the "
                "boxes to the image, and check spatial_scale."
            )
        largest[..., xp.asarray(empty)] = self.empty_bin
        return largest

    def map(self, x: Array) -> Array:
        xp = get_array_module(x)
        x = xp.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
        y = xp.empty((len(self._boxes), self.outh, self.outw, x.shape[1]), x.dtype)
        y = y.transpose(0, 3, 1, 2)
        for i, (crop, rows, columns) in enumerate(self._boxes if y.size else ()):
            samples = resample(x[crop], rows.map.forward, columns.map.forward)
            y[i : i + 1] = samples if self.averaged else self._largest(i, samples)
        return y

    def adjoint(self, gy: Array) -> Array:
        batch, channels, height, width = self.in_shape
        gx = get_array_module(gy).zeros((batch, height, width, channels), gy.dtype)
        gx = gx.transpose(0, 3, 1, 2)
        for i, (crop, rows, columns) in enumerate(self._boxes if gy.size else ()):
            samples = gy[i : i + 1]
            if not self.averaged:
                samples = pooling.add_to_taps(samples, self._choices[i], self._bins(i))
            gx[crop] += resample(samples, rows.map.adjoint, columns.map.adjoint)
        return gx


class ROIAveragePooling2D(_Regions):
    pass


class ROIMaxPooling2D(_Regions):
    averaged = False


class ROIPooling2D(_Regions):
    """Inputs: x, and boxes as (image, left, top, right, bottom), which include their far edges."""

    averaged = False
    empty_bin = 0.0

    def __init__(self, outh: int, outw: int, spatial_scale: float) -> None:
        super().__init__((outh, outw), spatial_scale)

    def read_boxes(self, rois: Array) -> tuple[Array, Array]:
        return rois[:, [2, 1, 4, 3]], rois[:, 0]

    def extent(self, start: float, stop: float) -> tuple[int, int]:
        return round(start), max(round(stop) - round(start) + 1, 1)


class _Aligned(_Regions):
    def __init__(self, outsize: Any, spatial_scale: float, sampling_ratio: Any = None) -> None:
        super().__init__(outsize, spatial_scale)
        self.sampling_ratio = _pair("sampling_ratio", sampling_ratio, optional=True)

    def samples(self, start: float, stop: float, bins: int, size: int, ratio: Any) -> _Samples:
        step = max(stop - start, 1) / bins
        count = ratio or math.ceil(step)
        points = start + np.arange(bins)[:, None] * step + (np.arange(count) + 0.5) * step / count
        pixels, weights = linear_taps(points, size)
        inside = (points >= -1) & (points <= size) & (size > 0)
        return _Samples(pixels, weights * inside[..., None], count)


class ROIAverageAlign2D(_Aligned):
    pass


class ROIMaxAlign2D(_Aligned):
    averaged = False


def roi_pooling_2d(
    x: Operand, rois: Operand, outh: int, outw: int, spatial_scale: float
) -> Variable:
    """Max-pool each box as Fast R-CNN does. A bin outside the image gives 0.

    Args:
        x: ``(batch, channels, height, width)``.
        rois: ``(boxes, 5)``: a row ``(image, left, top, right, bottom)`` for each box, far edges
            included.
        outh: The number of bins down.
        outw: The number of bins across.
        spatial_scale: Converts the boxes' coordinates to pixels of `x`.

    Returns:
        ``(boxes, channels, outh, outw)``.
    """
    return ROIPooling2D(outh, outw, spatial_scale).apply((x, rois))[0]


def roi_max_pooling_2d(
    x: Operand, rois: Operand, roi_indices: Operand, outsize: Sizes, spatial_scale: float
) -> Variable:
    """Max-pool each box, rounded to whole pixels. A bin outside the image gives ``-inf``.

    Args:
        x: ``(batch, channels, height, width)``.
        rois: ``(boxes, 4)``: a row ``(top, left, bottom, right)`` for each box.
        roi_indices: Integers ``(boxes,)``: the image that each box is in.
        outsize: The number of bins down and across.
        spatial_scale: Converts the boxes' coordinates to pixels of `x`.

    Returns:
        ``(boxes, channels, *outsize)``.

    >>> x, box = np.arange(8.0).reshape(1, 1, 2, 4), np.array([[0.0, 0, 2, 4]])
    >>> roi_max_pooling_2d(x, box, np.array([0]), (1, 2), 1.0)
    variable([[[[5., 7.]]]])
    """
    return ROIMaxPooling2D(outsize, spatial_scale).apply((x, rois, roi_indices))[0]


@shares(roi_max_pooling_2d)
def roi_average_pooling_2d(
    x: Operand, rois: Operand, roi_indices: Operand, outsize: Sizes, spatial_scale: float
) -> Variable:
    """Like `roi_max_pooling_2d`, but take each bin's mean; outside the image it is 0."""
    return ROIAveragePooling2D(outsize, spatial_scale).apply((x, rois, roi_indices))[0]


@shares(roi_max_pooling_2d)
def roi_average_align_2d(
    x: Operand,
    rois: Operand,
    roi_indices: Operand,
    outsize: Sizes,
    spatial_scale: float,
    sampling_ratio: Any = None,
) -> Variable:
    """Like `roi_average_pooling_2d`, but interpolate instead of rounding, as Mask R-CNN does.

    Args:
        sampling_ratio: The number of points down and across a bin; by default one per pixel.
    """
    node = ROIAverageAlign2D(outsize, spatial_scale, sampling_ratio)
    return node.apply((x, rois, roi_indices))[0]


@shares(roi_average_align_2d)
def roi_max_align_2d(
    x: Operand,
    rois: Operand,
    roi_indices: Operand,
    outsize: Sizes,
    spatial_scale: float,
    sampling_ratio: Any = None,
) -> Variable:
    """Like `roi_average_align_2d`, but take the largest point; outside the image, ``-inf``."""
    return ROIMaxAlign2D(outsize, spatial_scale, sampling_ratio).apply((x, rois, roi_indices))[0]
