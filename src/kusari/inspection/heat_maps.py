"""Pictures of saliency."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.autograd import as_array
from kusari.backend import CpuDevice
from kusari.dataset.pictures import as_shown
from kusari.utils.array import Array
from kusari.utils.extras import require


def _on_host(x: Any) -> Array:
    return CpuDevice().send_array(as_array(x))


def _rgb(image: Array) -> Array:
    """Return an image as floats from 0 to 1, of shape (height, width, 3)."""
    if image.ndim == 2:
        image = image[..., None]
    elif image.ndim == 3 and len(image) in (1, 3):
        image = image.transpose(1, 2, 0)
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4):
        raise ValueError(f"image must be one grey or colour image, not of shape {image.shape}.")
    low, high = (0, 255) if image.dtype == np.uint8 else (image.min(), image.max())
    scaled = (image[..., :3].astype(np.float32) - low) / (high - low or 1)
    return np.broadcast_to(scaled, (*image.shape[:2], 3))


def heat_map(saliency: Any, image: Any = None, *, alpha: float = 0.5, cmap: str = "turbo") -> Any:
    """Return one example's saliency as a PIL image, which notebooks show and `save` writes.

    Args:
        saliency: Of shape (height, width), or (channels, height, width). Magnitudes are added over
            the channels, and the largest gets the top colour.
        image: What to lay the map over, stretching it to fit: an array with its channels first or
            last, in any range, or a PIL image. An opened photo is set upright, as by `prepare`.
        alpha: The opacity of the map on the image.
        cmap: A Matplotlib colour map.

    Returns:
        The picture.
    """
    colour_maps = require("matplotlib", "plot", "Drawing a heat map").colormaps
    pillow = require("PIL.Image", "plot", "Drawing a heat map")
    heat = np.abs(_on_host(saliency).astype(np.float32))
    if heat.ndim not in (2, 3) or not heat.size:
        raise ValueError(f"Pass one example's map, such as saliency[0], not shape {heat.shape}.")
    if not np.isfinite(heat).all():
        raise ValueError("The saliency holds NaN or infinity. NaNFinder can show where it arises.")
    heat = heat.sum(axis=0) if heat.ndim == 3 else heat
    heat = heat / (heat.max() or 1)
    if image is None:
        picture = colour_maps[cmap](heat)[..., :3]
    else:
        if isinstance(image, pillow.Image) and image.mode not in ("I", "F"):
            image = as_shown(image, "RGB", turn=image.format is not None)
        photo = _rgb(_on_host(image))
        size = photo.shape[1], photo.shape[0]
        heat = np.asarray(pillow.fromarray(heat).resize(size, pillow.Resampling.BILINEAR))
        picture = alpha * colour_maps[cmap](heat)[..., :3] + (1 - alpha) * photo
    return pillow.fromarray(np.rint(picture.clip(0, 1) * 255).astype(np.uint8))
