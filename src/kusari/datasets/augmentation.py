"""Random changes to images ``(channels, height, width)``, for a `TransformDataset`.

They draw from NumPy's global stream, which the iterators seed for each worker and snapshots keep.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.dataset.pictures import pillow
from kusari.utils.array import Array
from kusari.utils.conv import as_tuple

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MOST_TRIES = 10


def _checked(image: Array) -> Array:
    image = np.asarray(image)
    if image.ndim != 3 or not image.size or (image.shape[2] <= 4 < image.shape[0]):
        raise ValueError(
            f"An image is (channels, height, width), but this has shape {image.shape}. "
            "Move channels that come last with image.transpose(2, 0, 1)."
        )
    return image


def _like(values: Array, image: Array) -> Array:
    return (values if image.dtype.kind == "f" else values.round()).astype(image.dtype)


def _random_window(image: Array, height: int, width: int) -> Array:
    top, left = (np.random.randint(n + 1) for n in np.subtract(image.shape[1:], (height, width)))
    return image[:, top : top + height, left : left + width]


def random_flip(image: Array) -> Array:
    """Mirror an image from left to right, half of the time.

    Args:
        image: ``(channels, height, width)``.

    Returns:
        A view of the image, or the image itself.

    >>> random_flip(np.zeros((3, 4, 5))).shape
    (3, 4, 5)
    """
    image = _checked(image)
    return image[:, :, ::-1] if np.random.randint(2) else image


def random_crop(image: Array, size: int | tuple[int, int], pad: int = 0) -> Array:
    """Cut a window out of an image, at a random place.

    Args:
        image: ``(channels, height, width)``.
        size: The window's side, or its height and width.
        pad: The zeros to put on each side first, as is usual for CIFAR with 4.

    Returns:
        ``(channels, *size)``, which may be a view of the image.

    >>> random_crop(np.zeros((3, 32, 32)), 32, pad=4).shape
    (3, 32, 32)
    """
    image, (height, width) = _checked(image), as_tuple(size, 2)
    if pad:
        image = np.pad(image, ((0, 0), (pad, pad), (pad, pad)))
    if not (0 < height <= image.shape[1] and 0 < width <= image.shape[2]):
        raise ValueError(
            f"Cannot cut {height}x{width} out of {image.shape[1]}x{image.shape[2]}. "
            "Pass pad=, or use random_resized_crop."
        )
    return _random_window(image, height, width)


def random_resized_crop(
    image: Array,
    size: int | tuple[int, int],
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
) -> Array:
    """Cut out a window of random place, area and shape, and scale it to `size`, bilinearly.

    Args:
        image: ``(channels, height, width)``.
        size: The result's side, or its height and width.
        scale: The least and the largest share of the image's area that the window has.
        ratio: The least and the largest width of the window over its height.

    Returns:
        ``(channels, *size)``, in the image's dtype and range.

    >>> random_resized_crop(np.zeros((3, 50, 80), np.uint8), 32).shape
    (3, 32, 32)
    """
    image, (down, across) = _checked(image), as_tuple(size, 2)
    if not (0 < scale[0] <= scale[1] <= 1 and 0 < ratio[0] <= ratio[1]):
        raise ValueError(
            f"scale must be a range within 0 to 1, and ratio one above 0, not {scale} and {ratio}."
        )
    rows, columns = image.shape[1:]
    for _ in range(_MOST_TRIES):
        area = rows * columns * np.random.uniform(*scale)
        aspect = math.exp(np.random.uniform(*np.log(ratio)))
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= rows and 0 < width <= columns:
            break
    else:  # the largest window of an allowed shape
        height = min(rows, math.ceil(columns / ratio[0]))
        width = min(columns, math.ceil(rows * ratio[1]))
    Image = pillow()
    planes = [
        Image.fromarray(plane.astype(np.float32)).resize((across, down), Image.Resampling.BILINEAR)
        for plane in _random_window(image, height, width)
    ]
    return _like(np.stack(planes), image)


def random_color(
    image: Array, brightness: float = 0.4, contrast: float = 0.4, saturation: float = 0.4
) -> Array:
    """Multiply an image's brightness, contrast and saturation by random factors, in that order.

    Args:
        image: Grey ``(1, height, width)`` or RGB ``(3, height, width)``, from 0 to 255.
        brightness: The factor is uniform from ``1 - brightness`` to ``1 + brightness``.
        contrast: Likewise.
        saturation: Likewise.

    Returns:
        A new image of that shape and dtype, clipped to 0 to 255.

    >>> random_color(np.full((3, 1, 1), 9, np.uint8), brightness=0).ravel()
    array([9, 9, 9], dtype=uint8)
    """
    image, spreads = _checked(image), np.array([brightness, contrast, saturation])
    if len(image) not in (1, 3) or image.min() < 0 or image.max() > 255:
        raise ValueError(
            f"random_color takes 1 or 3 channels from 0 to 255, but these are {len(image)} from "
            f"{image.min()} to {image.max()}. Apply it before you normalize."
        )
    if not ((spreads >= 0) & (spreads <= 1)).all():
        raise ValueError(f"The spreads must be from 0 to 1, but are {spreads.tolist()}.")

    def grey(x: Array) -> Array:
        return np.einsum("c,chw", _LUMA, x) if len(x) == 3 else x

    x = image.astype(np.float32)
    neutrals: list[Callable[[Array], Any]] = [lambda x: 0, lambda x: grey(x).mean(), grey]
    for neutral_of, factor in zip(
        neutrals, np.random.uniform(1 - spreads, 1 + spreads), strict=True
    ):
        x = (x * float(factor) + neutral_of(x) * float(1 - factor)).clip(0, 255)
    return _like(x, image)
