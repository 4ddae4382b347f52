"""Compiles the files in ``sources/`` on first use, and starts their kernels."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kusari.utils.array import GpuArray as Array
from kusari.utils.array import Shape

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

SOURCES = Path(__file__).with_name("sources")
OPTIONS = ("--std=c++17",)
BLOCK = 256
LARGEST = 2**31 - 1  # elements, so that a kernel may number them with an int
FLOAT32, INT32 = np.dtype(np.float32), np.dtype(np.int32)
_MOST_BLOCKS = 2**16


class Version(NamedTuple):
    """A kernel's GPU version. `dtypes` has the letters of the first arguments that it takes."""

    path: str
    dtypes: str
    run: Callable[..., Any]


VERSIONS: dict[str, Version] = {}


def offered(path: str, dtypes: str) -> Callable[[Kernel], Kernel]:
    """Make a function the GPU version of the kernel with its name."""

    def register(kernel: Kernel) -> Kernel:
        VERSIONS[kernel.__name__] = Version(path, dtypes, kernel)
        return kernel

    return register


def fused(kernel: Kernel) -> Kernel:
    """Offer `kernel` for arrays of float32 and int32 that are not empty."""

    def guarded(*args: Any) -> Any:
        on_gpu = type(args[0])
        for x in args:
            if isinstance(x, on_gpu):
                if not (0 < x.size <= LARGEST and x.dtype in (FLOAT32, INT32)):
                    return NotImplemented
            elif isinstance(x, np.ndarray):
                return NotImplemented
        return kernel(*args)

    VERSIONS[kernel.__name__] = Version("fused", "f", guarded)
    return kernel


def cupy() -> Any:
    """Return CuPy, which has been imported wherever there is an array on a GPU."""
    return sys.modules["cupy"]


def code_of(source: str) -> str:
    return (SOURCES / "common.cuh").read_text("utf-8") + (SOURCES / f"{source}.cu").read_text(
        "utf-8"
    )


@functools.cache
def compiled(module: Any, source: str, name: str, resident: bool = False) -> Any:
    # CuPy compiles a source once for each GPU, and keeps the result on disk.
    return module.RawKernel(code_of(source), name, OPTIONS, enable_cooperative_groups=resident)


def launch(source: str, name: str, grid: tuple[int, ...], threads: int, *args: Any) -> None:
    """Run a kernel on arrays without gaps, None for null, and Python integers and floats."""
    compiled(sys.modules["cupy"], source, name)(grid, (threads,), args)


@functools.cache
def _multiprocessors(module: Any, gpu: int) -> int:
    return int(module.cuda.Device(gpu).attributes["MultiProcessorCount"])


def launch_resident(source: str, name: str, blocks: int, *args: Any) -> None:
    """Launch up to `blocks` blocks that all run at once, so that they may wait for each other."""
    most = _multiprocessors(cupy(), cupy().cuda.runtime.getDevice())
    compiled(cupy(), source, name, True)((min(blocks, most),), (BLOCK,), args)


@functools.cache
def _struct_of(count: int) -> np.dtype:
    return np.dtype(f"V{8 * count}")


def by_value(*fields: Any) -> np.ndarray:
    """Return a struct of i64s and pointers. CuPy passes a NumPy array of one element by value."""
    numbers = [field if type(field) is int else field.data.ptr for field in fields]
    return np.array(numbers, np.int64).view(_struct_of(len(fields)))


def over_elements(source: str, name: str, count: int, *args: Any, each: int = 1) -> None:
    """Launch a kernel that loops over `count` positions, which is also its last argument."""
    launch(source, name, (min(-(-count // (each * BLOCK)), _MOST_BLOCKS),), BLOCK, *args, count)


def threads_for(width: int, each: int = 4, most: int = BLOCK) -> int:
    """Return the size of a block in which a thread takes about `each` of `width` positions."""
    return min(32 * -(-width // (32 * each)), most)


def dense(x: Array) -> Array:
    return x if x.flags.c_contiguous else x.copy()


def empty(*shape: int, dtype: Any = FLOAT32) -> Array:
    return sys.modules["cupy"].ndarray(shape, dtype)


@functools.lru_cache(maxsize=1024)
def memory_order(strides: Shape) -> tuple[Shape, Shape]:
    """Return the axes from the outermost in memory to the innermost, and the inverse."""
    axes = range(len(strides))
    order = tuple(sorted(axes, key=lambda axis: -abs(strides[axis])))
    return order, tuple(sorted(axes, key=order.__getitem__))
