"""NNabla's initializers and generators, and the description of Kusari's in their terms."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from kusari import initializers
from kusari.backend import copyto
from kusari.initializers.base import get_fans
from kusari.initializers.random import _Scaled
from kusari.nnp.limits import NnpError
from kusari.nnp.structure import Filler
from kusari.utils.array import Array, Shape

_SCALED = re.compile(r"(Normal|Uniform)(Affine|Convolution|CLConv)(Glorot|He(?:Forward|Backward)?)")


def _spread(layer: str, rule: str, shape: Shape) -> float:
    first, rest = math.prod(shape[:1]), math.prod(shape[1:])
    fan_in, fan_out = {
        "Affine": (first, rest),
        "Convolution": (rest, first * math.prod(shape[2:])),
        "CLConv": (rest, math.prod(shape[:-1])),
    }[layer]
    fan = {"Glorot": fan_in + fan_out, "HeBackward": fan_out}.get(rule, fan_in)
    return math.sqrt(2 / max(fan, 1))


def filled(filler: Filler | None, shape: Shape) -> np.ndarray[Any, Any]:
    """Return a new float32 array; zeros if there is no filler."""
    kind, multiplier = filler or ("Constant", 0.0)
    if scaled := _SCALED.fullmatch(kind):
        kind = scaled[1]
        multiplier *= _spread(scaled[2], scaled[3], shape) * (3**0.5 if kind == "Uniform" else 1)
    values: Any = 1
    if kind == "Normal":
        values = np.random.standard_normal(shape)
    elif kind == "Uniform":
        values = np.random.uniform(-1, 1, shape)
    elif kind == "Range":
        values = np.arange(shape[-1]) if shape else 0
    elif kind != "Constant":
        raise NnpError(f"The initializer or generator {kind!r} is not supported.")
    return np.full(shape, values * multiplier, np.float32)


class Described(initializers.Initializer):
    """The initializer of a loaded parameter."""

    def __init__(self, filler: Filler) -> None:
        super().__init__(np.float32)
        self.filler = filler

    def __call__(self, array: Array) -> None:
        copyto(array, filled(self.filler, array.shape))


def describe(initializer: Any, array: np.ndarray[Any, Any]) -> Filler:
    """Return the filler that draws as `initializer` does, or else values like those of `array`."""
    if isinstance(initializer, Described):
        return initializer.filler
    if isinstance(initializer, initializers.Normal | initializers.Uniform):
        kind = "Normal" if isinstance(initializer, initializers.Normal) else "Uniform"
        return Filler(kind, initializer.scale)
    if isinstance(initializer, _Scaled) and array.ndim > 1:
        variance = initializer._gain / (initializer._fan(*get_fans(array.shape)) or 1)
        kind, factor = ("Uniform", 3) if initializer._uniform else ("Normal", 1)
        return Filler(kind, initializer.scale * math.sqrt(factor * variance))
    value: Any = getattr(initializer, "fill_value", None)
    if isinstance(value, int | float | np.number) and np.isfinite(value):
        return Filler("Constant", float(value))
    finite = array[np.isfinite(array)].astype(np.float64)
    if not finite.size or finite.min() == finite.max():
        return Filler("Constant", float(finite[0]) if finite.size else 0.0)
    return Filler("Normal", float(finite.std()))
