"""Tells NumPy's arrays from CuPy's without importing CuPy."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.utils.array import Array
from kusari.utils.extras import require


def require_cupy() -> Any:
    """Import CuPy, or say how to install it."""
    purpose = "Running on a GPU (for CUDA 13, the extra is 'cuda13')"
    return sys.modules.get("cupy") or require("cupy", "cuda12", purpose)


def is_gpu_array(x: object) -> bool:
    """Tell whether `x` is a CuPy array; there is none until someone has imported CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def kind_on_current_gpu(arrays: Sequence[Any]) -> Any:
    """Return CuPy's array class if all `arrays` are on the current GPU, and otherwise None."""
    cupy = sys.modules.get("cupy")
    if cupy is None or type(arrays[0]) is not (kind := cupy.ndarray):
        return None
    gpu = cupy.cuda.runtime.getDevice()
    for x in arrays:
        if type(x) is not kind or x.data.device_id != gpu:
            return None
    return kind


def is_array(x: object) -> bool:
    """Tell whether `x` is a NumPy or CuPy array."""
    return isinstance(x, np.ndarray) or is_gpu_array(x)


def get_array_types() -> tuple[type, ...]:
    """Return the array classes in use."""
    cupy = sys.modules.get("cupy")
    return (np.ndarray,) if cupy is None else (np.ndarray, cupy.ndarray)


def unwrap(x: Any) -> Any:
    """Return a Variable's array, and anything else as it is."""
    return x.array if hasattr(x, "creator_node") else x


def arrays_in(value: Any) -> list[Array]:
    """List the arrays in a Variable, or in nested tuples, lists and dicts."""
    if isinstance(value, tuple | list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [array for part in parts for array in arrays_in(part)]
    return [unwrap(value)] if is_array(unwrap(value)) else []


def get_array_module(*args: Any) -> Any:
    """Return ``cupy`` if any argument is a CuPy array or holds one, and otherwise ``numpy``."""
    cupy = sys.modules.get("cupy")
    if cupy is not None:
        for x in args:
            if isinstance(x, cupy.ndarray) or isinstance(unwrap(x), cupy.ndarray):
                return cupy
    return np


def on_current_gpu(array: Array) -> Array:
    """Return a new array on the current GPU, with the values of one on any device."""
    cupy = require_cupy()
    if is_gpu_array(array) and array.device != cupy.cuda.Device():
        return array.copy()  # in C order, since CuPy copies no other layout between GPUs
    return cupy.array(array)


@functools.lru_cache(maxsize=64)
def _uploaded(cupy: Any, gpu: int, stream: int, content: bytes, dtype: np.dtype) -> Any:
    return cupy.asarray(np.frombuffer(content, dtype))


def as_table(xp: Any, numbers: np.ndarray) -> Any:
    """Return a vector of the host as an array of `xp`, which nobody may change.

    A GPU keeps the latest small ones, since a copy to it costs as much as several kernels.
    """
    if xp is np or numbers.nbytes > 2**18:
        return xp.asarray(numbers)
    place = xp.cuda.runtime.getDevice(), xp.cuda.get_current_stream().ptr
    return _uploaded(xp, *place, numbers.tobytes(), numbers.dtype)


def copyto(dst: Array, src: Any) -> None:
    """Copy `src` into `dst`, between devices if need be."""
    if isinstance(dst, np.ndarray):
        np.copyto(dst, src.get() if is_gpu_array(src) else src)
    elif is_gpu_array(dst):
        is_beside = is_gpu_array(src) and src.device == dst.device
        with dst.device:
            require_cupy().copyto(dst, src if is_beside else on_current_gpu(src))
    else:
        raise TypeError(f"copyto writes into a NumPy or CuPy array, not a {type(dst).__name__}.")
