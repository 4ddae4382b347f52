"""From what a user passes as ``initialW`` to a filled array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from kusari.backend import Device, is_array
from kusari.configuration import get_dtype
from kusari.initializers.constant import Constant
from kusari.initializers.random import LeCunNormal
from kusari.utils.array import Array


def generate_array(
    initializer: Any, shape: Any, xp: Any, dtype: Any = None, device: Device | None = None
) -> Array:
    """Make an array, and have an initializer fill it.

    Args:
        initializer: An `Initializer`, or any function that fills an array.
        shape: The array's shape.
        xp: NumPy or CuPy.
        dtype: By default the initializer's, or else ``config.dtype``.
        device: Where to make it; by default the current device of `xp`.

    Returns:
        The new array.
    """
    own = getattr(initializer, "dtype", None)
    if dtype is not None and own is not None and get_dtype(dtype) != get_dtype(own):
        raise ValueError(f"The initializer is for {get_dtype(own)}, not {get_dtype(dtype)}.")
    if device is not None:
        with device.create_context():
            return generate_array(initializer, shape, device.xp, dtype)
    array = xp.empty(shape, get_dtype(own if dtype is None else dtype))
    initializer(array)
    return array


InitializerSpec: TypeAlias = Callable[[Array], object] | Array | float | np.generic | None
"""What a layer takes for a weight: an initializer, the values, or None for its default."""


def _get_initializer(initializer: Any) -> Any:
    """Turn None (the default for weights), a number or an array into an initializer."""
    if initializer is None:
        return LeCunNormal()
    if np.isscalar(initializer) or is_array(initializer):
        return Constant(initializer)
    if not callable(initializer):
        raise TypeError(
            f"An initializer is a callable, a number or an array, not {type(initializer).__name__}."
        )
    return initializer
