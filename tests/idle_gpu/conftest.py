"""These tests run in a process of their own, by `make test-cupy`."""

import sys

import pytest

import kusari
from kusari.backend.pending import raise_pending
from kusari.kernels.gpu import VERSIONS, verdicts
from tests.device.standin import cudnn
from tests.idle_gpu import runtime

CUPY = runtime.start()


@pytest.fixture(scope="session", autouse=True)
def _checked_kernels(tmp_path_factory):
    """Count each call of the mock of cuDNN as a launch, and have the first-use checks done."""

    def execute(*args, **kwargs):
        runtime.launches.append(runtime.Launch("cudnn"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUSARI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setitem(sys.modules, "cudnn", cudnn)
        patch.setitem(sys.modules, "cuda.pathfinder", cudnn.pathfinder)
        patch.setattr(cudnn.pygraph, "execute_plan_at_index", execute)
        # Zeros agree with zeros, so this shows only that CuPy accepts each kernel's calls.
        found = {(name, verdicts.verdict(name, gpu)) for name in VERSIONS for gpu in (0, 1)}
        assert found == {(name, verdicts.AGREES) for name in VERSIONS}
        yield


@pytest.fixture
def cupy():
    with CUPY.cuda.Device(0):
        yield CUPY
        raise_pending()


@pytest.fixture
def gpu(cupy):
    return kusari.get_device(0)


@pytest.fixture(params=["none", "cudnn,fused"])
def paths(request):
    with kusari.using_config("gpu_paths", request.param):
        yield request.param
