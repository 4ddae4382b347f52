"""Runs these tests on CuPy where there is a GPU, and otherwise on the stand-in."""

import functools
import shutil
import sys
from pathlib import Path

import pytest

import kusari
from kusari.backend.pending import raise_pending
from kusari.backends import cuda
from kusari.kernels import dispatch, special
from kusari.kernels.gpu import VERSIONS, engines, verdicts
from tests.device.standin import MODULES
from tests.device.standin.kernels import COMPILER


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


def forget_verdicts():
    for cached in verdicts.verdict, verdicts.is_trusted, verdicts._installation:
        cached.cache_clear()
    dispatch._gpu_version.cache_clear()
    dispatch._paths_in.cache_clear()


@pytest.fixture(autouse=True)
def _plain_unless_asked(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("KUSARI_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setattr(kusari.global_config, "gpu_paths", "none")


@pytest.fixture
def standin(monkeypatch):
    """The stand-in, in place of any real CuPy until the test ends."""

    def forget():
        for cached in special._find, engines.library, engines._handle, engines._plan:
            cached.cache_clear()
        if has_gpu():
            forget_verdicts()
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
def fast_paths(cupy):
    """Switch the default paths on, and have their checks done, which wait for the GPU."""
    if shutil.which(COMPILER) is None and not has_gpu():
        pytest.skip("the stand-in runs CUDA sources with a C++ compiler")
    with kusari.using_config("gpu_paths", "auto"):
        for gpu in range(cupy.cuda.runtime.getDeviceCount()):
            for name, version in VERSIONS.items():
                if dispatch.gpu_path_is_on(version.path):
                    assert verdicts.verdict(name, gpu) == verdicts.AGREES, name
        yield


@pytest.fixture(params=["plain", "fast"])
def either_path(request):
    if request.param == "fast":
        request.getfixturevalue("fast_paths")


@pytest.fixture
def gpu(cupy):
    return kusari.get_device(0)


@pytest.fixture
def second_gpu(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return kusari.get_device(1)
