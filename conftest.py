import numpy as np
import pytest

import kusari

# Importing these files would turn `import chainer` on in the test process.
collect_ignore = ["src/kusari/compat/site"]
# These replace CUDA for the whole process, so they run only when they are named.
collect_ignore += ["tests/idle_gpu"]


@pytest.fixture
def rng():
    return np.random.RandomState(0)


@pytest.fixture(autouse=True)
def _seeded():
    np.random.seed(0)


@pytest.fixture(autouse=True, scope="session")
def _names_for_doctests(doctest_namespace):
    doctest_namespace.update(np=np, kusari=kusari, F=kusari.functions, L=kusari.links)
