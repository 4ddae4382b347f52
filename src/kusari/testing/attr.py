"""pytest marks for tests that are slow or need hardware. Those that cannot run here are skipped."""

from __future__ import annotations

import importlib.util
import os
import unittest
from collections.abc import Callable
from typing import Any

from kusari.backends import cuda
from kusari.utils.extras import require

__all__ = [
    "chainerx",
    "check_available",
    "cudnn",
    "gpu",
    "ideep",
    "is_available",
    "multi_gpu",
    "slow",
]


def is_available() -> bool:
    """Tell whether pytest is installed."""
    return importlib.util.find_spec("pytest") is not None


def check_available() -> None:
    """Raise RuntimeError unless pytest is installed."""
    _marks()


def _marks() -> Any:
    return require("pytest", "test", "Marking tests").mark


def _gpu_count() -> int:
    try:
        present: int = cuda.cupy.cuda.runtime.getDeviceCount()
    except RuntimeError:  # no CuPy, or no driver
        return 0
    limit = int(os.environ.get("CHAINER_TEST_GPU_LIMIT", -1))
    return present if limit < 0 else min(present, limit)


def multi_gpu(gpu_num: int) -> Callable[[Any], Any]:
    """Mark a test that needs this many GPUs. CHAINER_TEST_GPU_LIMIT caps how many are used."""
    skip = unittest.skipIf(_gpu_count() < gpu_num, f"needs {gpu_num} GPU(s)")
    return lambda test: _marks().gpu(skip(test))


def gpu(f: Any) -> Any:
    return multi_gpu(1)(f)


def cudnn(f: Any) -> Any:
    return _marks().cudnn(unittest.skipUnless(cuda.cudnn_enabled, "needs cuDNN's bindings")(f))


def ideep(f: Any) -> Any:
    return _marks().ideep(unittest.skip("Kusari has no iDeep")(f))


def chainerx(f: Any) -> Any:
    return _marks().chainerx(unittest.skip("Kusari has no ChainerX")(f))


def slow(*args: Any, **kwargs: Any) -> Any:
    return _marks().slow(*args, **kwargs)
