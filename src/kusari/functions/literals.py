"""Plain numbers in the place of arrays."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from kusari.autograd import Operand, peek
from kusari.backend import get_device_from_array
from kusari.utils.type_check import InvalidType


def is_number(x: Any) -> bool:
    return isinstance(x, numbers.Real | np.bool_)


def holds(dtype: Any, number: Any) -> bool:
    """Tell whether `dtype` has `number`; for floats, up to rounding."""
    if dtype.kind == "f":
        return not math.isfinite(number) or abs(float(number)) <= float(np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= number <= high and number == int(number))


def as_operand(x: Any, dtype: Any, beside: Operand) -> Operand:
    """Return a number as a 0-d array on the device of `beside`, and anything else as it is."""
    if not is_number(x) or dtype is None:
        return x
    if not holds(np.dtype(dtype), x):
        raise InvalidType(f"{x} does not fit in {np.dtype(dtype)}. Cast the other operand first.")
    device = get_device_from_array(peek(beside))
    with device.create_context():
        return device.xp.full((), x, dtype)
