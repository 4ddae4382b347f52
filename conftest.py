import sys

import numpy as np
import pytest

import kusari
from kusari.autograd.parameter import suspects
from kusari.utils.extras import WITHOUT_WHEELS

# Importing these files would turn `import chainer` on in the test process.
collect_ignore = ["src/kusari/compat/site"]
# These replace CUDA for the whole process, so they run only when they are named.
collect_ignore += ["tests/idle_gpu"]


class _SkipWithoutWheels:
    """The last of Python's finders. It skips what imports a library that this Python cannot get."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        # Only an import counts: importlib.util.find_spec must still answer None.
        if name in WITHOUT_WHEELS and sys._getframe(2).f_code.co_name == "_find_and_load_unlocked":
            pytest.skip(f"{name} has no wheel for this Python", allow_module_level=True)


sys.meta_path.append(_SkipWithoutWheels)


@pytest.fixture
def rng():
    return np.random.RandomState(0)


@pytest.fixture(autouse=True)
def _seeded():
    np.random.seed(0)


@pytest.fixture(autouse=True)
def _no_frozen_weights_of_other_tests():
    """While there is one, a backward pass skips what leads to Variables that are gone."""
    suspects.clear()


@pytest.fixture(autouse=True, scope="session")
def _names_for_doctests(doctest_namespace):
    doctest_namespace.update(np=np, kusari=kusari, F=kusari.functions, L=kusari.links)
