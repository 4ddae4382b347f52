"""Each GPU version's check against its plain kernel, on first use, and the cache of the results."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kusari.backend.arrays import arrays_in
from kusari.configuration import using_config
from kusari.kernels import (  # noqa: F401  (for their plain versions)
    attention,
    convolution,
    embedding,
    ids,
    layout,
    normalization,
    pooling,
    products,
    reduction,
    softmax,
)
from kusari.kernels.dispatch import plain_versions
from kusari.kernels.gpu import VERSIONS, engines, launch, samples
from kusari.kernels.gpu.launch import cupy
from kusari.kernels.updates import in_one_launch
from kusari.utils.array import Array
from kusari.utils.files import replacing
from kusari.utils.notices import warn

AGREES = "agrees"
# Of the largest value in an array, or of 1. Rounding stays ten times below; a fault is far above.
_TOLERANCE = {"e": 1e-2, "f": 5e-5}


def _mapped(function: Callable[[Any], Array], value: Any) -> Any:
    if type(value) is tuple:
        return tuple(_mapped(function, part) for part in value)
    return function(value) if isinstance(value, np.ndarray | np.generic) else value


def results(kernel: Callable[..., Any], args: tuple[Any, ...]) -> list[np.ndarray] | None:
    """Return what a kernel returns and what it leaves in its arguments, on the host."""
    with in_one_launch():
        result = kernel(*args)
    if result is NotImplemented:
        return None
    arrays = arrays_in([_mapped(np.asarray, result), args])
    return [x if isinstance(x, np.ndarray) else x.get() for x in arrays]


def _difference(found: list[np.ndarray], wanted: list[np.ndarray]) -> float:
    if [x.shape for x in found] != [x.shape for x in wanted]:
        return np.inf
    errors = [0.0]
    for got, want in zip(found, wanted, strict=True):
        differs = (got != want) & ~(np.isnan(got) & np.isnan(want))
        size = np.abs(want[np.isfinite(want)]).max(initial=1)
        errors.append(np.abs(got[differs] - want[differs].astype(float)).max(initial=0) / size)
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def _dtype(name: str) -> str:
    return "e" if VERSIONS[name].dtypes == "e" else "f"


def on_gpu(name: str, sample: tuple[Any, ...]) -> Any:
    """Return a sample's arguments on the current GPU, in a dtype that the kernel takes."""
    narrow = _dtype(name)
    return _mapped(
        lambda x: cupy().asarray(x).astype(narrow if x.dtype == float else x.dtype), sample
    )


def on_host(name: str, sample: tuple[Any, ...]) -> Any:
    """Return the `results` of the plain kernel in float64."""
    with np.errstate(invalid="ignore"):
        return results(plain_versions[name], _mapped(np.copy, sample))


def _error(name: str, sample: tuple[Any, ...]) -> float | None:
    """Return how far a GPU version is from the plain kernel; None if it declines."""
    if (found := results(VERSIONS[name].run, on_gpu(name, sample))) is None:
        return None
    error = _difference(found, on_host(name, sample))
    if error <= _TOLERANCE[_dtype(name)]:
        return error
    # The plain kernel is slow to compile for the GPU, so it is asked only now. If it is as far
    # from the host's result, as with TF32, then falling back would gain nothing.
    with using_config("gpu_paths", "none"):
        return _difference(found, results(plain_versions[name], on_gpu(name, sample)) or [])


@functools.cache
def _samples() -> list[tuple[str, tuple[Any, ...]]]:
    return list(samples.for_first_use())


def _checked(name: str) -> str:
    settings = {"use_cudnn": "auto", "use_cudnn_tensor_core": "auto", "autotune": False}
    with contextlib.ExitStack() as stack:
        for setting, value in {**settings, "cudnn_workspace_size": 2**26}.items():
            stack.enter_context(using_config(setting, value))
        errors = [_error(name, args) for kernel, args in _samples() if kernel == name]
    if None in errors:
        return "cannot run on this GPU"
    error = max(filter(None, errors), default=0)
    agrees = error <= _TOLERANCE[_dtype(name)]
    return AGREES if agrees else f"differs from the plain kernel by {error:.1g}"


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("KUSARI_CACHE_DIR") or Path(home, "kusari"))


@functools.cache
def _installation(path: str, gpu: int) -> str:
    """Return a digest of all that a verdict depends on: the code, the libraries and the card."""
    runtime, here = cupy().cuda.runtime, Path(__file__).parent
    facts = [cupy().__version__, runtime.driverGetVersion(), runtime.runtimeGetVersion()]
    facts += [runtime.getDeviceProperties(gpu)["name"]]
    if path == "cudnn":
        facts += [engines.library().__version__, engines.library().backend_version()]
    facts += [file.read_bytes() for file in sorted([*here.glob("*.py"), *launch.SOURCES.iterdir()])]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _known(file: Path) -> list[str]:
    try:
        return list(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return []


@functools.cache
def verdict(name: str, gpu: int) -> str:
    """Return `AGREES`, or what is wrong with a kernel's GPU version.

    Only agreement is kept on disk, so that a mended installation is tried again.
    """
    path = VERSIONS[name].path
    try:
        with cupy().cuda.Device(gpu):
            file = cache_folder() / f"gpu-{path}-{_installation(path, gpu)}.json"
            if name in _known(file):
                return AGREES
            found = _checked(name)
    except MemoryError:  # which says nothing about the kernel
        raise
    except Exception as error:  # compilers, drivers and libraries fail in ways of their own
        return f"fails ({type(error).__name__}: {str(error).strip()[:300]})"
    if found == AGREES:
        with contextlib.suppress(OSError):  # without a writable cache, each process checks
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as scratch:
                Path(scratch).write_text(json.dumps([*_known(file), name]))
    return found


@functools.cache
def is_trusted(name: str, gpu: int) -> bool:
    """Tell whether a GPU version may be used, and warn once if not."""
    if (found := verdict(name, gpu)) != AGREES:
        warn(
            f"The '{VERSIONS[name].path}' version of {name} {found}, so GPU {gpu} takes the slower "
            "plain one. `kusari doctor` lists the verdicts, and KUSARI_GPU_PATHS chooses the paths."
        )
    return found == AGREES


def summary(path: str, gpu: int) -> str:
    """Check every kernel of a path, and describe the outcome in a line."""
    found = {name: verdict(name, gpu) for name in VERSIONS if VERSIONS[name].path == path}
    by_fault: dict[str, list[str]] = {}
    for name in found:
        by_fault.setdefault(found[name], []).append(name)
    parts = [f"{len(by_fault.pop(AGREES, []))} of {len(found)} kernels agree with the plain ones"]
    return "; ".join(parts + [f"{', '.join(names)}: {fault}" for fault, names in by_fault.items()])
