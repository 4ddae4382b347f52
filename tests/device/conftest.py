"""Runs these tests on CuPy where there is a GPU, and otherwise on the stand-in."""

import functools
import sys
from pathlib import Path

import pytest

import kusari
from kusari.backend.pending import raise_pending
from kusari.backends import cuda
from kusari.kernels import special


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker("device")


@functools.cache
def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


@pytest.fixture
def standin(monkeypatch):
    """The stand-in, in place of any real CuPy until the test ends."""
    from tests.device.standin import MODULES

    def forget():
        special._find.cache_clear()
        for name in ("available", "cupy", "cupyx", "cuda", "ndarray", "Device", "Event", "Stream"):
            vars(cuda).pop(name, None)

    has_gpu()
    forget()
    for name, module in MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    yield MODULES["cupy"]
    forget()


@pytest.fixture
def cupy(request):
    module = sys.modules["cupy"] if has_gpu() else request.getfixturevalue("standin")
    module.random.seed(0)
    with module.cuda.Device(0):
        yield module
        raise_pending()


@pytest.fixture
def gpu(cupy):
    return kusari.get_device(0)


@pytest.fixture
def second_gpu(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return kusari.get_device(1)
