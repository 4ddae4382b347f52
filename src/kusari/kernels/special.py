"""Special functions, from SciPy on the CPU and from CuPy's copy of it on a GPU."""

from __future__ import annotations

import functools
import importlib.util
import math
from typing import Any

import numpy as np

from kusari.backend import get_array_module
from kusari.utils.array import Array
from kusari.utils.dtypes import at_least_float32
from kusari.utils.extras import require

_WITHOUT_SCIPY = {
    "erf": math.erf,
    "erfc": math.erfc,
    "ndtr": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
}


@functools.cache
def _find(name: str, on_gpu: bool) -> Any:
    if on_gpu:
        return getattr(importlib.import_module("cupyx.scipy.special"), name)
    if name in _WITHOUT_SCIPY and importlib.util.find_spec("scipy") is None:
        return np.vectorize(_WITHOUT_SCIPY[name], [float])
    return getattr(require("scipy.special", "scipy", f"The function {name}"), name)


def check_available(name: str) -> None:
    """Raise the error that names the extra, if the function needs SciPy and that is missing."""
    _find("polygamma" if name == "trigamma" else name, False)


def special(name: str, *args: Any) -> Array:
    """Return ``scipy.special.<name>(*args)`` in the dtype of the last argument."""
    *parameters, x = args
    xp = get_array_module(x)
    wide = at_least_float32(x)
    return xp.asarray(_find(name, xp is not np)(*parameters, wide), x.dtype)
