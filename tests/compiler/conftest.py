import pytest

from kusari.kernels import native


@pytest.fixture(autouse=True)
def _needs_the_native_kernels():
    if native.module is None:
        pytest.skip("without the native kernels, a compiled model runs eagerly")
