"""Compiles the files in ``sources/`` on first use, and starts their kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kusari.backend import is_array
from kusari.backend.arrays import is_gpu_array, require_cupy
from kusari.utils.array import Array

SOURCES = Path(__file__).with_name("sources")
OPTIONS = ("--std=c++17",)
BLOCK = 256
LARGEST = 2**31 - 1  # elements, so that a kernel may number them with an int
_MOST_BLOCKS = 2**16

FUSED: dict[str, Callable[..., Any]] = {}


def code_of(source: str) -> str:
    return (SOURCES / "common.cuh").read_text() + (SOURCES / f"{source}.cu").read_text()


@functools.cache
def _kernel(cupy: Any, source: str, name: str) -> Any:
    # CuPy compiles a source once for each GPU, and keeps the result on disk.
    return cupy.RawKernel(code_of(source), name, OPTIONS)


def launch(source: str, name: str, grid: tuple[int, ...], threads: int, *args: Any) -> None:
    """Run a kernel on C-contiguous arrays, None for null, and Python integers and floats."""
    _kernel(require_cupy(), source, name)(grid, (threads,), args)


def over_elements(source: str, name: str, count: int, *args: Any) -> None:
    """Launch a kernel that loops over `count` positions, which is also its last argument."""
    launch(source, name, (min(-(-count // BLOCK), _MOST_BLOCKS),), BLOCK, *args, count)


def threads_for(width: int, each: int = 4) -> int:
    """Return the size of a block in which a thread takes about `each` of `width` positions."""
    return 32 * min(-(-width // (32 * each)), BLOCK // 32)


def dense(x: Array) -> Array:
    return x if x.flags.c_contiguous else x.copy()


def empty(*shape: int, dtype: Any = np.float32) -> Array:
    return require_cupy().empty(shape, dtype)


def memory_order(x: Array) -> tuple[list[int], list[int]]:
    """Return the axes of `x` from the outermost in memory to the innermost, and the inverse."""
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    return order, sorted(range(x.ndim), key=order.__getitem__)


def _suits(x: Array) -> bool:
    return is_gpu_array(x) and x.dtype in (np.float32, np.int32) and 0 < x.size <= LARGEST


def fused(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Offer `kernel` for arrays of float32 and int32 that are not empty."""

    def guarded(*args: Any) -> Any:
        if args[0].dtype == np.float32 and all(map(_suits, filter(is_array, args))):
            return kernel(*args)
        return NotImplemented

    FUSED[kernel.__name__] = guarded
    return kernel
