"""The one place that chooses between a kernel's plain, native and GPU versions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from kusari.backend.arrays import is_gpu_array
from kusari.configuration import config
from kusari.kernels import native

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

plain_versions: dict[str, Callable[..., Any]] = {}
"""The Python body of every accelerated kernel, by name: the oracle for the native one."""


def _converted(value: Any, old: type, new: type) -> Any:
    if type(value) is tuple:
        return tuple(_converted(part, old, new) for part in value)
    return value.astype(new) if getattr(value, "dtype", None) == old else value


def in_float32(kernel: Kernel) -> Kernel:
    """Run `kernel` in float32 if its first argument is float16, and round the results once."""

    @functools.wraps(kernel)
    def widened(*args: Any) -> Any:
        if args[0].dtype != np.float16:
            return kernel(*args)
        return _converted(kernel(*_converted(args, np.float16, np.float32)), np.float32, np.float16)

    return cast(Kernel, widened)


GPU_PATHS = ("cudnn", "fused", "nccl")


@functools.cache
def _paths_in(setting: str) -> frozenset[str]:
    names = {name.strip() for name in setting.split(",")} - {""}
    if unknown := names - {*GPU_PATHS, "all"}:
        raise ValueError(
            f"config.gpu_paths or KUSARI_GPU_PATHS names {sorted(unknown)}. "
            f"List any of {', '.join(GPU_PATHS)} with commas, or say 'all'."
        )
    return frozenset(GPU_PATHS if "all" in names else names)


def gpu_path_is_on(name: str) -> bool:
    """Tell whether the user has asked for one of `GPU_PATHS`."""
    return name in _paths_in(config.gpu_paths or "")


@functools.cache
def _gpu_version(name: str) -> tuple[str, Callable[..., Any] | None]:
    """Return the path that a kernel's GPU version belongs to, and that version."""
    from kusari.kernels.gpu import convolution, elementwise, launch, matrices, sequences  # noqa: F401

    if name in convolution.KERNELS:
        return "cudnn", convolution.KERNELS[name]
    if name in elementwise.KEEP_LAYOUT:
        return "fused", elementwise.in_memory_order(plain_versions[name])
    return "fused", launch.FUSED.get(name)


def _on_gpu(name: str, args: tuple[Any, ...], widen: bool) -> Any:
    path, version = _gpu_version(name)
    if version is None or not gpu_path_is_on(path):
        return NotImplemented
    if path == "cudnn":  # which takes float16 as it is
        return NotImplemented if config.use_cudnn == "never" else version(*args)
    return NotImplemented if widen and args[0].dtype == np.float16 else version(*args)


def _not_built(*args: Any) -> Any:
    return NotImplemented


def _with_native(plain: Kernel, widen: bool) -> Kernel:
    name = plain.__name__
    plain_versions[name] = plain
    fast = getattr(native.module, name, _not_built)

    @functools.wraps(plain)
    def kernel(*args: Any) -> Any:
        result = fast(*args)  # NotImplemented for any dtype, device or case that it lacks
        if result is not NotImplemented:
            return result
        if config.gpu_paths and is_gpu_array(args[0]):
            result = _on_gpu(name, args, widen)
            if result is not NotImplemented:
                return result
        return half(*args) if widen and args[0].dtype == np.float16 else plain(*args)

    half = in_float32(kernel)
    return cast(Kernel, kernel)


def accelerated(plain: Kernel) -> Kernel:
    """Prefer the native kernel of the same name. float16 is computed in float32.

    The kernel takes positional arguments only, of which the first is an array.
    """
    return _with_native(plain, widen=True)


def accelerated_as_is(plain: Kernel) -> Kernel:
    """Like `accelerated`, but float16 is left to the body, as in-place kernels need."""
    return _with_native(plain, widen=False)
