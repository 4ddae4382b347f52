"""The one place that chooses between a kernel's plain, native and GPU versions."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from kusari.backend.arrays import is_gpu_array
from kusari.configuration import config
from kusari.kernels import native
from kusari.utils.dtypes import widened

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

plain_versions: dict[str, Callable[..., Any]] = {}
"""The Python body of every accelerated kernel, by name: the oracle for the native one."""


GPU_PATHS = ("cudnn", "fused", "nccl")


@functools.cache
def _paths_in(setting: str | None) -> frozenset[str]:
    names = {name.strip() for name in (setting or "").split(",")} - {"", "none"}
    if unknown := names - {*GPU_PATHS, "all", "auto"}:
        raise ValueError(
            f"config.gpu_paths or KUSARI_GPU_PATHS names {sorted(unknown)}. "
            f"List any of {', '.join(GPU_PATHS)} with commas, or say 'auto', 'all' or 'none'."
        )
    if "auto" in names:
        has_cudnn = "cudnn" in sys.modules or importlib.util.find_spec("cudnn")
        names |= {"fused", "cudnn"} if has_cudnn else {"fused"}
    return frozenset(GPU_PATHS if "all" in names else names)


def gpu_path_is_on(name: str) -> bool:
    """Tell whether the configuration asks for one of `GPU_PATHS`."""
    return name in _paths_in(config.gpu_paths)


@functools.cache
def _gpu_version(name: str, setting: str | None, dtype: str, gpu: int) -> Callable[..., Any]:
    """Return a kernel's GPU version, if there is one, its path is on and it passes its check."""
    from kusari.kernels.gpu import VERSIONS, verdicts

    paths, version = _paths_in(setting), VERSIONS.get(name)
    if version is None or version.path not in paths or dtype not in version.dtypes:
        return _not_built
    return version.run if verdicts.is_trusted(name, gpu) else _not_built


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
        x = args[0]
        if is_gpu_array(x):
            result = _gpu_version(name, config.gpu_paths, x.dtype.char, x.data.device_id)(*args)
            if result is not NotImplemented:
                return result
        return half(*args) if widen and x.dtype == np.float16 else plain(*args)

    half = widened(kernel)
    return cast(Kernel, kernel)


def accelerated(plain: Kernel) -> Kernel:
    """Prefer the native kernel of the same name. float16 is computed in float32.

    The kernel takes positional arguments only, of which the first is an array.
    """
    return _with_native(plain, widen=True)


def accelerated_as_is(plain: Kernel) -> Kernel:
    """Like `accelerated`, but float16 is left to the body, as in-place kernels need."""
    return _with_native(plain, widen=False)
