"""What a Pillow image shows, which may differ from the numbers that its file stores."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.utils.array import Array
from kusari.utils.extras import require

_ORIENTATION_TAG = 274
# For each value of that tag, Pillow's name for what sets the picture upright.
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def pillow() -> Any:
    return require("PIL.Image", "image", "Reading images")


def turn_of(image: Any) -> str | None:
    """Return what the camera's tag says must be done to set the picture upright, if anything."""
    image.load()  # which turns a TIFF, and finds the tags at the end of a PNG
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION_TAG))
    except MemoryError:
        raise
    except Exception:  # broken tags do not spoil the pixels
        return None


def upright(image: Any) -> Any:
    # `ImageOps.exif_transpose` also writes the other tags back, which fails on some cameras'.
    turn = turn_of(image)
    return image if turn is None else image.transpose(pillow().Transpose[turn])


def has_16_bits(image: Any) -> bool:
    # Pillow widens these formats' 16 bits to its mode of 32.
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM"))


def to_8_bits(samples: Array) -> Array:
    """Map 0 to 65535 on 0 to 255. Pillow's own conversion clips."""
    return ((samples.astype(np.uint32) + 128) // 257).astype(np.uint8)


def as_shown(image: Any, mode: str, turn: bool = True) -> Any:
    """Return the picture in a `mode` of 8 bits, and with `turn`, upright."""
    is_deep, image = has_16_bits(image), upright(image) if turn else image
    if is_deep:
        image = pillow().fromarray(to_8_bits(np.asarray(image)))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # Pillow warns on the direct way
    elif image.mode == "LAB":
        image = image.convert("RGB")  # the only way out of that mode
    return image.convert(mode)
