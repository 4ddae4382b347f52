"""ImageAugmentation: one random warp and change of colour for each image."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable
from kusari.nnp.functions.layers import sampled
from kusari.nnp.functions.table import Context, function
from kusari.utils.array import Shape


def _within(bound: Any, *shape: int) -> Any:
    return np.random.uniform(-1, 1, shape) * bound


def _warped(
    x: Variable,
    size: Shape,
    *,
    pad: Shape,
    min_scale: float,
    max_scale: float,
    angle: float,
    aspect_ratio: float,
    distortion: float,
    flip_lr: bool,
    flip_ud: bool,
) -> Any:
    if min(min_scale, max_scale, aspect_ratio) <= 0 or len(pad) not in (0, 2):
        raise ValueError("The scales and aspect_ratio must be positive, and pad two numbers.")
    source, target = (np.array(s, float).reshape(2, 1, 1) for s in (x.shape[2:], size))
    padded = source + 2 * np.reshape(pad or (0, 0), (2, 1, 1))
    is_random = angle or distortion or flip_lr or flip_ud or aspect_ratio != 1
    if not is_random and min_scale == max_scale and np.allclose(padded * min_scale, target):
        for axis, (out, margin) in enumerate(zip(size, pad or (0, 0), strict=True), 2):
            x = sampled(x, axis, np.arange(out) / min_scale - margin)
        return x
    each = len(x), 1, 1, 1
    scale = min_scale * (max_scale / min_scale) ** np.random.random_sample(each)
    scale = scale * (aspect_ratio ** _within(0.5, *each)) ** np.reshape((-1, 1), (2, 1, 1))
    flips = (
        np.random.random_sample((len(x), 2, 1, 1)) < np.reshape((flip_ud, flip_lr), (2, 1, 1)) / 2
    )
    points = (np.indices(size) - (target - 1) / 2) * np.where(flips, -1, 1)
    lens = np.exp(_within(distortion, *each))
    points *= lens + (1 - lens) * np.square(points / (target / 2)).sum(1, keepdims=True)
    points /= scale
    turn, (down, right) = _within(angle, len(x), 1, 1), points.swapaxes(0, 1)
    cos, sin = np.cos(turn), np.sin(turn)
    points = np.stack([down * cos + right * sin, right * cos - down * sin], 1)
    points += source / 2 - 0.5 / scale + _within((padded - target / scale) / 2, len(x), 2, 1, 1)
    grid = points.clip(0, source - 1) / np.maximum(source - 1, 1) * 2 - 1
    return F.spatial_transformer_sampler(x, x.xp.asarray(grid[:, ::-1], x.dtype))


@function("ImageAugmentation", like=_warped)
def _image_augmentation(
    x: Variable,
    *,
    shape: Shape,
    brightness: float,
    brightness_each: bool,
    contrast: float,
    contrast_center: float,
    contrast_each: bool,
    noise: float,
    context: Context,
    **geometry: Any,
) -> Any:
    size = (shape or x.shape)[-2:]
    if min(x.ndim, len(size)) < 2 or min(size) < 1 or contrast <= 0:
        raise ValueError("It needs images, a height and a width, and a positive contrast.")
    count, channels = math.prod(x.shape[:-3]), math.prod(x.shape[-3:-2])
    context.allow((count, max(channels, 16), *size))
    y = _warped(x.reshape(count, channels, *x.shape[-2:]), size, **geometry)

    def drawn(values: Any) -> Any:
        return x.xp.asarray(values, x.dtype)

    if contrast != 1:
        factors = contrast ** _within(1, count, channels if contrast_each else 1, 1, 1)
        y = (y - contrast_center) * drawn(factors) + contrast_center
    if brightness:
        y = y + drawn(_within(brightness, count, channels if brightness_each else 1, 1, 1))
    if noise:
        y = y + drawn(_within(noise, count, 1, 1, 1) * np.random.standard_normal(y.shape))
    return y.reshape(x.shape[:-2] + size)
