"""Decodes the images of a data set, as stored or as shown."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from kusari.dataset import pictures
from kusari.datasets.reading import damage_report
from kusari.utils.array import Array

_MODES = None, "stored", "L", "LA", "RGB", "RGBA"
_ADVICE = (
    "Give the data set mode='RGB' or 'L' for pictures as a viewer shows them, or mode='stored' "
    "for the stored numbers without this warning."
)
_WIDER = "Give the data set a wider dtype, or mode='L' to scale every 16-bit image to 8 bits."


class ImageReader:
    """See `ImageDataset` for `mode`. Each kind of surprise is warned of once."""

    def __init__(self, mode: str | None) -> None:
        if mode not in _MODES:
            raise ValueError(f"mode is {mode!r}, but must be one of {_MODES}.")
        self._mode = mode
        self._warned: set[str] = set()

    def read(self, source: Any, name: str, dtype: Any) -> Array:
        """Return (height, width), or (height, width, channels). Messages call the file `name`."""
        with damage_report(name, "an image"), pictures.pillow().open(source) as image:
            if self._mode not in (None, "stored"):
                return np.array(pictures.as_shown(image, self._mode), dtype)
            samples, is_deep = np.asarray(image), pictures.has_16_bits(image)
            surprises = [] if self._mode else _surprises(image, np.dtype(dtype))
        if samples.itemsize > 1 and not _fits(samples, np.dtype(dtype)):
            fault = f"has values that {np.dtype(dtype)} cannot hold"
            if self._mode:
                raise ValueError(f"{name} {fault}, up to {samples.max()}. Pass a wider dtype.")
            if is_deep and np.dtype(dtype) == np.uint8:
                samples = pictures.to_8_bits(samples)
                self._warn(name, f"{fault}, so its 16 bits are scaled to 8", _WIDER)
            else:
                self._warn(name, f"{fault}, so they overflow", _WIDER)
        for surprise in surprises:
            self._warn(name, surprise, _ADVICE)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.array(samples, dtype)

    def _warn(self, name: str, surprise: str, advice: str) -> None:
        if surprise not in self._warned:
            warnings.warn(f"{name} {surprise}. {advice}", stacklevel=1)
            self._warned.add(surprise)


def _fits(samples: Array, dtype: np.dtype[Any]) -> bool:
    if dtype.kind not in "iuf" or np.can_cast(samples.dtype, dtype):
        return True
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    finite = samples[np.isfinite(samples)]
    lowest, highest = float(finite.min(initial=0)), float(finite.max(initial=0))
    return float(limits.min) <= lowest and highest <= float(limits.max)


def _surprises(image: Any, dtype: np.dtype[Any]) -> list[str]:
    found = []
    # Whoever asks for signed integers is reading labels.
    if image.mode in ("P", "PA") and dtype.kind != "i":
        found.append("has a palette, and is read as indexes into it, not as colours")
    if image.mode in ("CMYK", "YCbCr", "LAB"):
        found.append(f"is read in {image.mode}, not in RGB")
    if pictures.turn_of(image):
        found.append("is marked as turned or mirrored, but is read as it is stored")
    return found
