"""From pictures to the arrays that the models were trained on."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kusari.configuration import get_dtype
from kusari.dataset import pictures
from kusari.utils.array import Array

_FAR_TOO_BRIGHT = 512  # resampling overshoots 255, but not by this much


def _from_array(array: Array) -> Any:
    shape = array.shape
    if array.ndim == 3 and (shape[0] in (1, 3) or (shape[0] in (2, 4) and shape[2] > 4)):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] > 4):
        raise ValueError(
            "An image has 2 or 3 axes, with 1 to 4 channels first or last, but this has shape "
            f"{shape}."
        )
    brightest = array.max(initial=0)
    if array.dtype.name == "uint16" and brightest >= _FAR_TOO_BRIGHT:
        array = pictures.to_8_bits(array)
    elif brightest >= _FAR_TOO_BRIGHT:
        warnings.warn(
            "This image has values far above 255, which all turn white. Scale it to 0 to 255: "
            "divide 16 bits by 257, or give the image data set mode='RGB'.",
            stacklevel=5,
        )
    return pictures.pillow().fromarray(array.clip(0, 255).astype(np.uint8))


def in_rgb(image: Any) -> Any:
    if isinstance(image, np.ndarray):
        return _from_array(image).convert("RGB")
    # What is made from an opened file keeps its tags, even if it has been turned since.
    is_as_opened = image.format is not None
    if not is_as_opened and pictures.turn_of(image):
        warnings.warn(
            "This image was made from a photo that its camera marked as turned, and is taken as it "
            "lies. Pass the opened file itself, or call PIL.ImageOps.exif_transpose on that first.",
            stacklevel=4,
        )
    if image.mode in ("I", "F") and not pictures.has_16_bits(image):
        image = _from_array(np.asarray(pictures.upright(image) if is_as_opened else image))
    return pictures.as_shown(image, "RGB", turn=is_as_opened)


def to_bgr(image: Any, size: Sequence[int] | None, mean: Sequence[float]) -> Array:
    """Return ``(3, height, width)`` in blue, green, red order, less the `mean` of each."""
    image = in_rgb(image)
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
