"""Resize and Upsample."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from kusari.graph import Dim, Value
from kusari.graph.lengths import is_symbolic
from kusari.onnx.reading.folding import size_of
from kusari.onnx.reading.registry import choice, reads
from kusari.onnx.reading.translation import Translator

_SCALED = {2**k for k in range(16)}  # at these factors no position is rounded
_COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


def _sources(out: int, n: int, scale: Any, mode: str, roi: Any) -> Any:
    """Return where each position of the result lies in the input, in float32 as runtimes do."""
    at, scale, half = np.arange(out, dtype=np.float32), np.float32(scale), np.float32(0.5)
    exact = float(scale) * n  # the length before it is rounded down
    exact = out if math.isclose(exact, out, rel_tol=1e-6) else exact
    if mode == "asymmetric":
        return at / scale
    if mode == "align_corners":
        return at * np.float32(n - 1) / np.float32(out - 1) if out > 1 else at
    if mode == "tf_half_pixel_for_nn":
        return (at + half) / scale
    if mode == "tf_crop_and_resize":
        start, end = map(float, roi)
        share = at / np.float32(out - 1) if out > 1 else at + half
        return (start + share * (end - start)) * (n - 1)
    if mode == "pytorch_half_pixel" and out == 1:
        return at
    shift = n / 2 * (1 - out / exact) if mode == "half_pixel_symmetric" else 0
    return (at + half) / scale - half + shift


def cubic_weights(distance: Any, a: float) -> Any:
    """Keys' kernel, for distances below 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return near, a * (((distance - 5) * distance + 8) * distance - 4)


def _taps(at: Any, n: int, scale: float, attrs: dict[str, Any]) -> tuple[Any, Any]:
    """Return the positions that each result reads, and their weights."""
    stretch = min(scale, 1) if attrs.get("antialias") else 1
    reach = math.ceil((2 if attrs["mode"] == "cubic" else 1) / stretch)
    places = np.floor(at).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(places - at[:, None].astype(float)) * stretch
    if attrs["mode"] == "cubic":
        pieces = cubic_weights(distance, attrs["cubic_coeff_a"])
        weights = np.select([distance <= 1, distance < 2], pieces)
    else:
        weights = np.maximum(1 - distance, 0)
    if attrs.get("exclude_outside"):
        weights *= (places >= 0) & (places < n)
    total = weights.sum(1, keepdims=True)
    return places.clip(0, n - 1), weights / np.where(total, total, 1)


def _nearest(at: Any, rounding: str) -> Any:
    rounded = {
        "round_prefer_floor": np.ceil(at - 0.5),
        "round_prefer_ceil": np.floor(at + 0.5),
        "floor": np.floor(at),
        "ceil": np.ceil(at),
    }
    return rounded[rounding].astype(np.int64)


def _as_images(g: Translator, x: Value, size: list[Any], scales: list[Any], attrs: Any) -> Any:
    """Return the result by the kernel for images, if that computes the same."""
    if (
        x.ndim != 4
        or x.dtype.kind != "f"
        or tuple(size[:2]) != x.shape[:2]
        or attrs.get("antialias")
    ):
        return None
    how, factors = attrs["coordinate_transformation_mode"], scales[2:]
    if attrs["mode"] == "nearest":
        is_repeated = (how, attrs["nearest_mode"]) == ("asymmetric", "floor") or (
            how in ("half_pixel", "pytorch_half_pixel")
            and attrs["nearest_mode"].startswith("round")
        )
        if not is_repeated or not _SCALED.issuperset(factors):
            return None
        return g("resize", x, size=tuple(size[2:]), mode="nearest", align_corners=False)
    is_single = any(n == 1 or isinstance(n, Dim) for n in size[2:])
    is_centred = how == "half_pixel" or (how == "pytorch_half_pixel" and not is_single)
    is_whole = attrs["has_sizes"] or all(float(factor).is_integer() for factor in factors)
    if attrs["mode"] != "linear" or not is_whole or not (is_centred or how == "align_corners"):
        return None
    return g("resize", x, size=tuple(size[2:]), mode="bilinear", align_corners=not is_centred)


def _target(g: Translator, x: Value, axes: list[int], scales: Any, sizes: Any, policy: str) -> Any:
    """Return each axis' new length and its factor, which is None if it varies."""
    size, factors = list(x.shape), list[Any]([1.0] * x.ndim)
    if sizes is None:
        for axis, factor in zip(axes, g.known(scales).tolist(), strict=True):
            if factor % 1:
                size[axis] = int(np.float32(g.fixed(size[axis])[0]) * np.float32(factor))
            else:
                size[axis] = g.measure("mul", size[axis], int(factor))
            factors[axis] = factor
        return size, factors
    for axis, out in zip(axes, g.lengths(sizes), strict=True):
        n, size[axis] = x.shape[axis], out
        factors[axis] = 1.0 if n == out else None if is_symbolic((n, out)) else out / (n or 1)
    if policy != "stretch":
        g.fixed(*(n for axis in axes for n in (size[axis], x.shape[axis])))
        factor = (min if policy == "not_larger" else max)(factors[axis] for axis in axes)
        for axis in axes:
            size[axis], factors[axis] = int(factor * x.shape[axis] + 0.5), factor
    return size, factors


@reads("Resize", "Upsample")
def _resize(g: Translator, x: Value, *operands: Any, axes: Any = None, **attrs: Any) -> Any:
    if g.version < 11:
        operands = None, attrs.get("scales") or operands[0]
        attrs.update(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    roi, scales, sizes = (*operands, None, None)[:3]
    sizes = sizes if sizes is not None and size_of(sizes) else None
    attrs.update(mode=attrs["mode"].replace("bilinear", "linear"), has_sizes=sizes is not None)
    how = attrs["coordinate_transformation_mode"]
    choice("mode", attrs["mode"], "nearest", "linear", "cubic")
    choice("coordinate_transformation_mode", how, *_COORDINATES)
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    policy = attrs.get("keep_aspect_ratio_policy", "stretch")
    size, factors = _target(g, x, axes, scales, sizes, policy)
    if policy == "stretch" and (y := _as_images(g, x, size, factors, attrs)):
        return y
    crops = {}
    if how == "tf_crop_and_resize":
        crops = dict(zip(axes, g.known(roi).reshape(2, -1).T.tolist(), strict=True))
    is_smooth = attrs["mode"] != "nearest"
    y, inside = g.cast(x, np.promote_types(x.dtype, np.float32)) if is_smooth else x, []
    for axis in reversed(axes):
        if factors[axis] == 1 and crops.get(axis, [0, 1]) == [0, 1]:
            continue
        n, out = g.fixed(x.shape[axis], size[axis])
        g.source.tensors.check(64 * out, "its positions")
        at, trailing = (
            _sources(out, n, factors[axis], how, crops.get(axis)),
            (1,) * (x.ndim - axis - 1),
        )
        if is_smooth:
            g.check_parts(int(1 / factors[axis]) if attrs.get("antialias") else 1)
            places, weights = _taps(at, n, factors[axis], attrs)
            terms = (
                g("mul", g.take(y, place, axis), g.constant(weight.reshape(-1, *trailing), y.dtype))
                for place, weight in zip(places.T, weights.T, strict=True)
            )
            y = functools.reduce(functools.partial(g, "add"), terms)
        else:
            rounding = "ceil" if g.version < 11 and factors[axis] < 1 else attrs["nearest_mode"]
            y = g.take(y, _nearest(at, rounding).clip(0, n - 1), axis)
        if crops:
            inside.append(((at >= 0) & (at <= n - 1)).reshape(-1, *trailing))
    for mask in inside:
        y = g("where", g.constant(mask), y, attrs["extrapolation_value"])
    return g.cast(y, x.dtype)
