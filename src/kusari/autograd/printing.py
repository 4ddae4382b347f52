"""Variables as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kusari.backend.devices import CPU
from kusari.utils.array import Array

if TYPE_CHECKING:
    from kusari.autograd.variable import Variable


def text(variable: Variable, separator: str) -> str:
    prefix = f"variable {variable.name}(" if variable.name else "variable("
    array = CPU.send(variable._data[0])
    if array is None:
        return f"{prefix}None)"
    if array.size == 0 and array.ndim > 1:
        return f"{prefix}[], shape={array.shape})"
    return f"{prefix}{np.array2string(array, separator=separator, prefix=prefix)})"


def _statistics(array: Array) -> str:
    if array is None:
        return "None"
    return f"mean={float(array.mean()):.8f}, std={float(array.std()):.8f}"


def report(variable: Variable) -> str:
    array = variable._data[0]
    facts = {
        "device": "CPU" if variable.device == CPU else variable.device,
        "backend": type(array),
        "shape": getattr(array, "shape", None),
        "dtype": getattr(array, "dtype", None),
        "statistics": _statistics(array),
        "grad": _statistics(variable.grad),
    }
    return "\n".join([variable.summary(), *(f"- {key}: {value}" for key, value in facts.items())])
