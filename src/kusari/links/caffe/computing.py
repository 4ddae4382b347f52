"""The layers of Caffe that no single function computes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Variable, peek

Pair = tuple[int, ...]
_NONE = ((0, 0), (0, 0))


def windows(n: int, k: int, s: int, p: int, is_padded: bool) -> int:
    """Caffe rounds up, but with padding it leaves out a window that would start beyond the data."""
    count = -((k - n - 2 * p) // s) + 1
    return count - (is_padded and (count - 1) * s >= n + p)


def pool(
    x: Variable, is_max: bool, ksize: Pair, stride: Pair, pad: Pair, rounds_up: bool
) -> Variable:
    axes = list(zip(x.shape[2:], ksize, stride, pad, strict=True))
    counts = [windows(*axis, any(pad)) for axis in axes]
    # How far the last window reaches beyond the padding.
    beyond = [(c - 1) * s + k - n - 2 * p for c, (n, k, s, p) in zip(counts, axes, strict=True)]
    if is_max and rounds_up and min(beyond) >= 0:
        return F.max_pooling_2d(x, ksize, stride, pad, cover_all=True)
    if not rounds_up or max(beyond) <= 0:
        if is_max:
            return F.max_pooling_2d(x, ksize, stride, pad, cover_all=False)
        return F.average_pooling_2d(x, ksize, stride, pad)
    widths = (*_NONE, *((p, p + max(more, 0)) for p, more in zip(pad, beyond, strict=True)))
    x = F.pad(x, widths, "constant", constant_values=-np.inf if is_max else 0)
    if is_max:
        return F.max_pooling_2d(x, ksize, stride, cover_all=False)
    # The padding counts in the mean, and what lies beyond it does not.
    gains = [np.ones(count) for count in counts]
    for gain, k, more in zip(gains, ksize, beyond, strict=True):
        gain[-1] = k / max(k - max(more, 0), 1)
    y = F.average_pooling_2d(x, ksize, stride)
    return y * x.device.send(np.outer(*gains).astype(x.dtype))


def pool_globally(x: Variable, is_max: bool) -> Variable:
    return F.max_pooling_2d(x, x.shape[2:]) if is_max else F.mean(x, (2, 3), keepdims=True)


def normalize_within_channels(x: Variable, size: int, alpha: float, beta: float) -> Variable:
    return x * (1 + alpha * F.average_pooling_2d(x * x, size, 1, size // 2)) ** -beta


def combine(*xs: Variable, operation: int, coeffs: Sequence[float] | None) -> Variable:
    if len({x.shape for x in xs}) > 1:
        raise ValueError(f"Eltwise needs operands of one shape, not {[x.shape for x in xs]}.")
    if coeffs and operation == 1:
        xs = tuple(x if c == 1 else x * c for x, c in zip(xs, coeffs, strict=True))
    return functools.reduce((operator.mul, operator.add, F.maximum)[operation], xs)


def concat(*xs: Variable, axis: int) -> Variable:
    return F.concat(xs, axis)


def _line(x: Variable, scale: float, shift: float) -> Variable:
    x = x if scale == 1 else x * scale
    return x + shift if shift else x


def power(x: Variable, power: float, scale: float, shift: float) -> Variable:
    y = _line(x, scale, shift)
    return y**power if power != 1 else F.identity(y)


def exp(x: Variable, log_base: float, scale: float, shift: float) -> Variable:
    return F.exp(_line(x, scale * log_base, shift * log_base))


def log(x: Variable, log_base: float, scale: float, shift: float) -> Variable:
    return _line(F.log(_line(x, scale, shift)), 1 / log_base, 0)


def reshape(x: Variable, lengths: Sequence[int], axis: int, count: int) -> Variable:
    """Replace `count` axes from `axis` on. A length of 0 keeps the one that is there."""
    start = axis if axis >= 0 else x.ndim + axis + 1
    stop = x.ndim if count == -1 else start + count
    middle = (n or x.shape[start + i] for i, n in enumerate(lengths))
    return F.reshape(x, (*x.shape[:start], *middle, *x.shape[stop:]))


def flatten(x: Variable, first: int, last: int) -> Variable:
    start, stop = first % x.ndim, last % x.ndim + 1
    return F.reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


def tile(x: Variable, axis: int, tiles: int) -> Variable:
    return F.tile(x, tuple(tiles if i == axis % x.ndim else 1 for i in range(x.ndim)))


def crop(x: Variable, like: Variable, axis: int, offsets: Sequence[int]) -> Variable:
    axis %= x.ndim
    starts = offsets if len(offsets) > 1 else list(offsets or [0]) * (x.ndim - axis)
    cuts = [slice(at, at + n) for at, n in zip(starts, like.shape[axis:], strict=True)]
    y = x[(*[slice(None)] * axis, *cuts)]
    if y.shape[axis:] != like.shape[axis:]:
        raise ValueError(f"Crop cannot cut {like.shape} out of {x.shape} at offsets {starts}.")
    return y


def softmax_loss(x: Variable, t: Variable, ignore_label: int, normalization: str) -> Variable:
    """Caffe's labels may be floats, and have axes of length 1 anywhere."""
    labels: Any = t if t.dtype.kind == "i" else peek(t).astype(np.int32)
    labels = labels.reshape(x.shape[:1] + x.shape[2:])
    if normalization in ("VALID", "BATCH_SIZE"):
        by_labels = normalization == "VALID"
        return F.softmax_cross_entropy(x, labels, by_labels, ignore_label=ignore_label)
    losses = F.softmax_cross_entropy(x, labels, ignore_label=ignore_label, reduce="no")
    return F.mean(losses) if normalization == "FULL" else F.sum(losses)
