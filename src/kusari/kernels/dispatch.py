"""The one place that chooses between a kernel's plain and native versions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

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


def _with_native(plain: Kernel, widen: bool) -> Kernel:
    plain_versions[plain.__name__] = plain
    fast = getattr(native.module, plain.__name__, None)
    if fast is None:
        return in_float32(plain) if widen else plain

    @functools.wraps(plain)
    def kernel(*args: Any) -> Any:
        result = fast(*args)  # NotImplemented for any dtype, device or case that it lacks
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
