"""Small pieces that operations are put together from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from kusari.functions.array.shapes import Cast

Grads: TypeAlias = Sequence[Any]


def at_least_float32(x: Any) -> Any:
    """Return a float16 array or Variable as float32, and any other as it is."""
    return Cast(np.float32).on(x) if x.dtype == np.float16 else x


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Return the index that applies `index` to the non-negative `axis` alone."""
    return (*(slice(None),) * axis, index, ...)
