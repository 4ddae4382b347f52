"""Initializers that draw each element independently."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kusari.backend import copyto
from kusari.initializers.base import Initializer, get_fans
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares


class _Random(Initializer):
    rng: Any = None

    def __init__(self, scale: float = 1.0, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(dtype)
        self.scale, self.rng = scale, rng

    def _draw(self, rng: Any, shape: Shape) -> Array:
        raise NotImplementedError

    def __call__(self, array: Array) -> None:
        self._check_dtype(array)
        # Drawn on the host for any device, so that a seed gives the same weights everywhere.
        copyto(array, self._draw(self.rng or np.random, array.shape))


@shares(Initializer)
class Normal(_Random):
    """Gaussian, with mean 0 and standard deviation `scale`.

    Args:
        scale: Multiplies every value.
        rng: A ``numpy.random.RandomState`` to draw from, in place of the global stream.
    """

    def __init__(self, scale: float = 0.05, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(scale, dtype, rng=rng)

    def _draw(self, rng: Any, shape: Shape) -> Array:
        return rng.normal(0.0, self.scale, shape)


@shares(Normal)
class Uniform(_Random):
    """Uniform between ``-scale`` and `scale`."""

    def __init__(self, scale: float = 0.05, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(scale, dtype, rng=rng)

    def _draw(self, rng: Any, shape: Shape) -> Array:
        return rng.uniform(-self.scale, self.scale, shape)


class _Scaled(_Random):
    """Draws with variance ``scale**2 * _gain / _fan(shape)``."""

    _gain = 1.0
    _uniform = False

    def _fan(self, fan_in: int, fan_out: int) -> int:
        return fan_in

    def _draw(self, rng: Any, shape: Shape) -> Array:
        fan = self._fan(*get_fans(shape)) or 1
        if self._uniform:
            bound = self.scale * math.sqrt(3 * self._gain / fan)
            return rng.uniform(-bound, bound, shape)
        return rng.normal(0.0, self.scale * math.sqrt(self._gain / fan), shape)


class _Glorot(_Scaled):
    _gain = 2.0

    def _fan(self, fan_in: int, fan_out: int) -> int:
        return fan_in + fan_out


@shares(Normal)
class LeCunNormal(_Scaled):
    """Gaussian with variance ``scale**2 / fan_in``; the default for weights."""


@shares(Normal)
class LeCunUniform(_Scaled):
    """Uniform with variance ``scale**2 / fan_in``."""

    _uniform = True


@shares(Normal)
class GlorotNormal(_Glorot):
    """Gaussian with variance ``2 * scale**2 / (fan_in + fan_out)``."""


@shares(Normal)
class GlorotUniform(_Glorot):
    """Uniform with variance ``2 * scale**2 / (fan_in + fan_out)``."""

    _uniform = True


@shares(Normal)
class HeNormal(_Scaled):
    """Gaussian with variance ``2 * scale**2 / fan``, which suits layers before a ReLU.

    Args:
        fan_option: "fan_in" for the inputs of one output, or "fan_out" for the reverse.
    """

    _gain = 2.0
    fan_option = "fan_in"

    def __init__(
        self, scale: float = 1.0, dtype: Any = None, fan_option: str = "fan_in", *, rng: Any = None
    ) -> None:
        super().__init__(scale, dtype, rng=rng)
        self.fan_option = fan_option

    def _fan(self, fan_in: int, fan_out: int) -> int:
        if self.fan_option not in ("fan_in", "fan_out"):
            raise ValueError(f"fan_option is {self.fan_option!r}; use 'fan_in' or 'fan_out'.")
        return fan_in if self.fan_option == "fan_in" else fan_out


@shares(Normal)
class HeUniform(_Scaled):
    """Uniform with variance ``2 * scale**2 / fan_in``."""

    _gain = 2.0
    _uniform = True
