import os
import zlib

import numpy as np
import pytest

import kusari.optimizers  # noqa: F401 (registers the update kernels)
from kusari.kernels import native
from kusari.kernels.dispatch import plain_versions
from tests.kernels.rounding import LARGEST_OVER_TYPICAL

THREAD_COUNTS = 1, 2, 3, 3, 7, 16, 64


class Comparison:
    """Holds one build's kernels against their plain versions, which run in float64."""

    def __init__(self, build):
        self.build = build

    def __call__(self, name, *args, tolerance=2e-6, error=None, written=()):
        """`error` is the typical one, from rounding.py, and replaces `tolerance`. `written` lists
        the arguments that the kernel updates in place.
        """
        wide = [
            x.astype(np.float64) if getattr(x, "dtype", None) == np.float32 else x for x in args
        ]
        with np.errstate(all="ignore"):
            wanted = plain_versions[name](*wide)
        got = getattr(self.build, name)(*args)
        assert got is not NotImplemented, f"{name} declined {[np.shape(x) for x in args[:2]]}"
        if written:
            got, wanted = tuple(args[i] for i in written), tuple(wide[i] for i in written)
        pairs = zip(got, wanted, strict=True) if isinstance(got, tuple) else [(got, wanted)]
        for ours, exact in pairs:
            exact = np.asarray(exact)
            assert ours.shape == exact.shape and ours.dtype.itemsize == 4
            scale = np.abs(exact[np.isfinite(exact)]).max(initial=1)
            context = f"{name}{[getattr(x, 'shape', x) for x in args]}"
            bounds = (0, LARGEST_OVER_TYPICAL * error) if error else (tolerance, tolerance * scale)
            np.testing.assert_allclose(ours, exact, *bounds, err_msg=context)
            if error and exact.size >= 10_000:  # enough for the mean to be within a few percent
                assert np.sqrt(np.mean((ours - exact) ** 2)) < error, context
        return got


@pytest.fixture(params=native.instruction_sets())
def build(request):
    """Each build that this CPU runs. Work is cut by the thread count, so that varies by test.

    KUSARI_TEST_THREADS sets one count for all.
    """
    module = native.load(request.param)
    varied = THREAD_COUNTS[zlib.crc32(request.node.name.encode()) % len(THREAD_COUNTS)]
    module.set_threads(int(os.environ.get("KUSARI_TEST_THREADS", varied)))
    yield module
    module.set_threads(native.default_threads())


@pytest.fixture
def agree(build):
    return Comparison(build)


@pytest.fixture
def draw(rng):
    """Returns random float32 arrays, each laid out in memory in some other way."""

    def array(*shape, plain=False):
        order = np.arange(len(shape)) if plain or rng.rand() < 0.3 else rng.permutation(len(shape))
        steps = [1 if plain or rng.rand() < 0.8 else rng.choice([-1, 2]) for _ in shape]
        stored = rng.standard_normal([shape[a] * abs(steps[a]) for a in order]).astype(np.float32)
        view = stored.transpose(np.argsort(order))
        return view[(*(slice(None, None, step) for step in steps), ...)]

    return array
