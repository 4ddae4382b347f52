"""GPU helpers on CuPy. Importing this module neither needs nor imports CuPy.

``available``, ``cupy``, ``cupyx``, ``cuda``, ``cublas``, ``ndarray``, ``Device``, ``Event`` and
``Stream`` import it on first use. Without it they are stand-ins that say what to install.
"""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any, NoReturn, Self

from kusari.backend import GpuDevice, get_array_module
from kusari.backend.arrays import copyto, is_gpu_array, on_current_gpu, require_cupy, unwrap
from kusari.backend.devices import CPU, cupy_device
from kusari.configuration import config, global_config
from kusari.utils.absent import AbsentError, absent
from kusari.utils.array import Array

__all__ = [
    "DummyDevice",
    "DummyDeviceType",
    "GpuDevice",
    "check_cuda_available",
    "clear_memo",
    "copy",
    "cudnn_enabled",
    "elementwise",
    "fuse",
    "get_array_module",
    "get_device",
    "get_device_from_array",
    "get_device_from_id",
    "get_max_workspace_size",
    "memoize",
    "raw",
    "reduce",
    "set_max_workspace_size",
    "should_use_cudnn",
    "should_use_cudnn_tensor_core",
    "to_cpu",
    "to_gpu",
]

_INSTALL = "it needs CuPy. Install Kusari's 'cuda12' or 'cuda13' extra."
_MODULES = {
    "cupy": "cupy",
    "cupyx": "cupyx",
    "cuda": "cupy.cuda",
    "cublas": "cupy_backends.cuda.libs.cublas",
}

# Programs test this before they call CuPy's cuDNN bindings, which CuPy 14 removed.
cudnn_enabled = False
cudnn = libcudnn = absent("cudnn", "CuPy no longer has cuDNN bindings.")


class _Handle:
    """A Device, Event or Stream without CuPy. Programs make these before they choose the CPU."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> NoReturn:
        raise AbsentError(f"{type(self).__name__}.{name} is not available: {_INSTALL}")

    def __enter__(self) -> NoReturn:
        raise RuntimeError(f"{type(self).__name__} is not available: {_INSTALL}")

    def __exit__(self, *exception: object) -> None:
        """Never reached, but Python looks for it before `__enter__` can explain."""


def _imported(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def __getattr__(name: str) -> Any:
    value: Any
    if name == "available":
        value = _imported("cupy") is not None
    elif name in _MODULES:
        value = _imported(_MODULES[name]) or absent(name, _INSTALL)
    elif name == "ndarray":
        value = getattr(_imported("cupy"), name, None) or absent(name, _INSTALL)
    elif name in ("Device", "Event", "Stream"):
        cupy = _imported("cupy")
        value = getattr(cupy.cuda, name) if cupy else type(name, (_Handle,), {})
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def check_cuda_available() -> None:
    """Raise RuntimeError, with what to install, unless CuPy imports."""
    require_cupy()


# Devices


class DummyDeviceType:
    """The CPU, with the methods of a ``cupy.cuda.Device``. They do nothing."""

    id = -1

    def __int__(self) -> int:
        return -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def use(self) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DummyDeviceType)

    def __hash__(self) -> int:
        return -1


DummyDevice = DummyDeviceType()


def get_device_from_id(device_id: int | None) -> Any:
    """Return that ``cupy.cuda.Device``, or `DummyDevice` for None or a negative number."""
    if device_id is None or device_id < 0:
        return DummyDevice
    return cupy_device(int(device_id))


def get_device_from_array(*arrays: Array) -> Any:
    """Return the ``cupy.cuda.Device`` of the first array on a GPU, or else `DummyDevice`."""
    return next((x.device for x in map(unwrap, arrays) if is_gpu_array(x)), DummyDevice)


def get_device(*args: Any) -> Any:
    """Return the device of the first argument that is a device, its number or a CuPy array."""
    for arg in map(unwrap, args):
        if is_gpu_array(arg):
            return arg.device
        if isinstance(arg, GpuDevice):
            return arg.device
        if hasattr(arg, "synchronize") and hasattr(arg, "id"):
            return arg
        if hasattr(arg, "__index__") and not hasattr(arg, "__len__"):
            return get_device_from_id(operator.index(arg))
    return DummyDevice


def _gpu(device: Any) -> GpuDevice:
    """Return the GPU named; the current one for None or a negative number."""
    chosen = get_device(device)
    return GpuDevice(cupy_device() if chosen.id < 0 else chosen)


# Transfers. They are queued on `stream`, by default the current one.


def to_cpu(array: Any, stream: Any = None) -> Any:
    """Return an array, or a list or tuple of them, on the host. None stays None."""
    with stream or DummyDevice:
        return CPU.send(array)


def to_gpu(array: Any, device: Any = None, stream: Any = None) -> Any:
    """Return an array, or a list or tuple of them, on a GPU. None stays None."""
    with stream or DummyDevice:
        return _gpu(device).send(array)


def copy(
    array: Array, out: Array | None = None, out_device: Any = None, stream: Any = None
) -> Array:
    """Copy a CuPy array into `out`, or into a new array on `out_device` or its own GPU."""
    require_cupy()
    with get_device(out, out_device, array), stream or DummyDevice:
        if out is None:
            return on_current_gpu(array)
        copyto(out, array)
        return out


# Users' kernels

_memos: list[dict[Any, Any]] = []


def memoize(for_each_device: bool = False) -> Callable[[Any], Any]:
    """Cache a function's results by its arguments and, if asked, by the current GPU."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        memo: dict[Any, Any] = {}
        _memos.append(memo)

        @functools.wraps(function)
        def cached(*args: Any, **kwargs: Any) -> Any:
            cupy = _imported("cupy") if for_each_device else None
            key = cupy and cupy.cuda.Device().id, args, frozenset(kwargs.items())
            if key not in memo:
                memo[key] = function(*args, **kwargs)
            return memo[key]

        return cached

    return decorate


def clear_memo() -> None:
    """Empty the caches of `memoize`."""
    for memo in _memos:
        memo.clear()


@memoize()
def elementwise(in_params: str, out_params: str, operation: str, name: str, **kwargs: Any) -> Any:
    """Return a cached ``cupy.ElementwiseKernel``."""
    return require_cupy().ElementwiseKernel(in_params, out_params, operation, name, **kwargs)


@memoize()
def reduce(
    in_params: str,
    out_params: str,
    map_expr: str,
    reduce_expr: str,
    post_map_expr: str,
    identity: Any,
    name: str,
    **kwargs: Any,
) -> Any:
    """Return a cached ``cupy.ReductionKernel``."""
    return require_cupy().ReductionKernel(
        in_params, out_params, map_expr, reduce_expr, post_map_expr, identity, name, **kwargs
    )


@memoize()
def raw(code: str, name: str, *args: Any, **kwargs: Any) -> Any:
    """Return a cached ``cupy.RawKernel``."""
    return require_cupy().RawKernel(code, name, *args, **kwargs)


def fuse(*args: Any, **kwargs: Any) -> Any:
    """Decorate a function so that it runs as one kernel on CuPy arrays, and as it is on others."""
    if len(args) != 1 or not callable(args[0]):
        return lambda function: fuse(function, **kwargs)
    (function,) = args
    fused = functools.cache(lambda: require_cupy().fuse(**kwargs)(function))

    @functools.wraps(function)
    def run(*operands: Any, **options: Any) -> Any:
        return (fused() if any(map(is_gpu_array, operands)) else function)(*operands, **options)

    return run


# cuDNN's settings


def get_max_workspace_size() -> int:
    """Return the bytes of scratch memory that a GPU convolution may use."""
    return int(config.cudnn_workspace_size)


def set_max_workspace_size(size: int) -> None:
    """Let cuDNN use up to `size` bytes of scratch memory for a convolution."""
    global_config.cudnn_workspace_size = size


def should_use_cudnn(level: str, lowest_version: int = 0) -> bool:
    """Tell a user's function whether to call CuPy's cuDNN bindings: never, as they are gone."""
    return False


def should_use_cudnn_tensor_core(dtype: Any) -> bool:
    """Return False: cuDNN chooses its own kernels for every `dtype`."""
    return False
