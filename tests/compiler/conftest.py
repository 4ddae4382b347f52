import os

import pytest

from kusari.compiler.schedule import Schedule
from kusari.kernels import native

Schedule.has_arena = "ASAN_OPTIONS" not in os.environ


@pytest.fixture(autouse=True)
def _needs_the_native_kernels():
    if native.module is None:
        pytest.skip("without the native kernels, a compiled model runs eagerly")
