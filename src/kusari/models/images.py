"""From pictures to the arrays that the models were trained on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kusari.configuration import get_dtype
from kusari.utils.array import Array
from kusari.utils.extras import require


def to_bgr(image: Any, size: Sequence[int] | None, mean: Sequence[float]) -> Array:
    """Return ``(3, height, width)`` in blue, green, red order, less the `mean` of each."""
    pillow = require("PIL.Image", "image", "Preparing an image for a model")
    if isinstance(image, np.ndarray):
        if image.ndim == 3 and len(image) in (1, 3):
            image = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
        if image.ndim == 3 and image.shape[2] == 1:
            image = image[..., 0]
        if image.ndim not in (2, 3):
            raise ValueError(f"An image has 2 or 3 axes, but this has shape {image.shape}.")
        image = pillow.fromarray(image.clip(0, 255).astype(np.uint8))
    image = image.convert("RGB")
    dtype = get_dtype()
    pixels = np.asarray(image.resize(tuple(size)) if size else image, dtype)
    return (pixels[..., ::-1] - np.array(mean, dtype)).transpose(2, 0, 1)


def oversample(images: Iterable[Array], crop_dims: Sequence[int]) -> Array:
    """Stack ten crops of each ``(channels, height, width)``: corners and centre, then mirrored."""
    height, width = crop_dims
    crops = []
    for image in images:
        down, across = image.shape[1] - height, image.shape[2] - width
        origins = (0, 0), (0, across), (down, 0), (down, across), (down // 2, across // 2)
        five = [image[:, top : top + height, left : left + width] for top, left in origins]
        crops += five + [crop[..., ::-1] for crop in five]
    return np.stack(crops)
