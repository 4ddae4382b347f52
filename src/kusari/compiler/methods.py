"""Chooses how each product is computed, by estimates in processor cycles."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

from kusari.compiler.jobs import Job, size
from kusari.graph import Value
from kusari.kernels import native

_CACHED_FLOATS = 3 << 20  # weights beyond this come from memory at each call
_LARGE_MODEL = 16 << 20  # floats
_SMALL_WEIGHTS = 1 << 15  # larger ones that change are better packed as they are used, in the cache


def lanes() -> int:
    return int(native.module.vector_lanes(0))


def whole_vectors(count: int) -> int:
    return -(-count // lanes()) * lanes()


def _tile_size(job: Job, is_steady: bool, all_weights: int) -> int:
    """Return the side of the Winograd tiles that are quickest, or 0 for the direct method."""
    (x, _), (batch, outputs, height, width) = job.inputs, job.outputs[0].shape
    inputs, vectors = x.shape[1], whole_vectors(outputs) / lanes()
    weights, edges = inputs * whole_vectors(outputs), whole_vectors(inputs) / lanes() + vectors
    per_float = 0.9 if all_weights > _CACHED_FLOATS else 0.2
    # Transformed filters take memory, which is the dearer the more the model needs anyway.
    per_extra_float = min((all_weights / _LARGE_MODEL) ** 2, 2.5)

    def cycles(positions: int, rows: int, transforms: float) -> float:
        products = 0.55 * positions * max(rows, 4) * inputs * vectors
        reading = per_float * positions * weights
        packing = weights * (per_extra_float * (positions - 9) if is_steady else 0.5 * positions)
        return max(products, reading) + 0.3 * min(products, reading) + transforms + packing

    costs = {0: cycles(9, batch * height * width, 0)}
    for side, each in (2, 45), (4, 130):
        tiles = batch * math.ceil(height / side) * math.ceil(width / side)
        costs[side] = 1.1 * cycles((side + 2) ** 2, tiles, each * tiles * edges)
    return min(costs, key=costs.__getitem__) if min(inputs, outputs) >= 8 else 0


def _for_convolution(job: Job, is_steady: bool, winograd: bool, all_weights: int) -> dict[str, Any]:
    (x, W), (y,) = job.inputs, job.outputs
    windows, groups = job.attrs["windows"], job.attrs["groups"]
    outputs = y.shape[1] // groups
    if job.attrs["transposed"] or x.ndim > 4:
        return {"method": "eager"}
    if groups > 1 and W.shape[:2] == (groups, 1):
        fits = x.ndim == 4 and windows.ksize[0] > 1 and windows.ksize[1] in (3, 5, 7)
        fits = fits and windows.dilate == (1, 1) and windows.stride[1] <= 2
        fits = fits and windows.pad[1] < windows.ksize[1] and 2 * groups >= lanes()
        return {"method": "depthwise" if fits else "eager"}
    is_narrow = 2 * outputs <= lanes() and (groups > 1 or windows.taps > 1)
    if is_narrow or not (is_steady or size(W) <= _SMALL_WEIGHTS):
        return {"method": "eager"}
    is_plain = groups == 1 and windows.stride == windows.dilate == (1, 1)
    if winograd and is_plain and windows.ksize == (3, 3):
        side = _tile_size(job, is_steady, all_weights)
        return {"method": "winograd" if side else "filter", "side": side}
    return {"method": "filter"}


def choose_methods(jobs: list[Job], steady: set[Value], winograd: bool) -> None:
    """Give each product a ``method``. The weights in `steady` are packed once, not at each call."""
    products = [job for job in jobs if job.op in ("conv", "matmul")]
    uses = Counter(job.inputs[1] for job in products)
    all_weights = sum(map(size, uses))
    for job in (job for job in jobs if job.op == "conv_weight_grad"):
        windows, (outputs, inputs) = job.attrs["windows"], job.outputs[0].shape[:2]
        is_plain = (
            winograd and windows.ksize == (3, 3) and windows.stride == windows.dilate == (1, 1)
        )
        is_special = job.attrs["groups"] > 1 or (is_plain and min(inputs, outputs) >= 8)
        job.attrs["method"] = "eager" if is_special or len(windows.ksize) > 2 else "outer"
    for job in products:
        weights, y = job.inputs[1], job.outputs[0]
        if job.op == "conv":
            job.attrs |= _for_convolution(job, weights in steady, winograd, all_weights)
            continue
        rows, depth = size(y) // y.shape[-1] * uses[weights], weights.shape[0]
        is_worth = weights in steady or size(weights) <= _SMALL_WEIGHTS or uses[weights] > 2
        is_packed = weights.ndim == 2 and is_worth and depth <= 1 << 15
        if rows == 1 and size(weights) > 8 * _SMALL_WEIGHTS:  # a packed copy would gain nothing
            is_packed = False
        job.attrs["method"] = "filter" if is_packed else "eager"
