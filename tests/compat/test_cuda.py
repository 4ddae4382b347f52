"""`kusari.backends.cuda` on a machine without CuPy."""

import importlib.util

import numpy as np
import pytest

from kusari.backends import cuda

pytestmark = pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="has CuPy")


def test_importing_it_does_not_import_cupy(python, tmp_path):
    (tmp_path / "cupy.py").write_text("print('imported')")
    script = "from kusari import cuda; cuda.fuse()(len); print('first'); print(cuda.available)"
    assert python("script.py", script=script).stdout == "first\nimported\nTrue\n"


def test_cpu_programs_run():
    x = np.ones(2)
    assert not cuda.available and not isinstance(x, cuda.ndarray)
    assert cuda.get_array_module(x) is np is not cuda.cupy
    assert cuda.to_cpu(x) is x and cuda.to_cpu([x, None])[1] is None
    for device in cuda.get_device_from_id(-1), cuda.get_device(x), cuda.get_device_from_array(x):
        with device:
            device.use()
        assert device.id == -1
    assert cuda.fuse(np.add)(1, 2) == cuda.fuse(kernel_name="k")(np.add)(1, 2) == 3


@pytest.mark.parametrize(
    "use",
    [
        lambda: cuda.to_gpu(np.ones(1)),
        lambda: cuda.get_device_from_id(0),
        lambda: cuda.Device(0).use(),
        lambda: cuda.cupy.zeros(1),
        lambda: cuda.elementwise("T x", "T y", "y = x", "copy"),
        cuda.check_cuda_available,
    ],
)
def test_asking_for_a_gpu_says_what_to_install(use):
    with pytest.raises(RuntimeError, match="cuda12"):
        use()


def test_memoize():
    make = cuda.memoize(for_each_device=True)(lambda size: [size])
    first = make(1)
    assert make(1) is first and make(2) == [2]
    cuda.clear_memo()
    assert make(1) is not first
