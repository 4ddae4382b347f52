import contextvars
import copy
import multiprocessing
import os
import sys

import numpy as np
import pytest

import kusari
import kusari.links as L
from kusari import link_hooks
from kusari.serializers.entries import entries_of
from tests.interrupts import in_another_thread, interrupted_everywhere

W, X = np.float32([[10, 0], [0, 1]]), np.float32([[1, 0]])
pytestmark = pytest.mark.parametrize(
    "hook", [lambda: link_hooks.SpectralNormalization(10), link_hooks.WeightStandardization]
)


class Pausing(L.Linear):
    meanwhile = None

    def forward(self, x):
        action, self.meanwhile = self.meanwhile, None
        if action:
            action()
        return super().forward(x)


def test_others_see_the_weight_during_a_call(hook):
    link, seen = Pausing(2, 2, initialW=W).add_hook(hook()), []
    expected = link(X).array

    def look():
        seen.extend([entries_of(link)["W"], next(link.params()).array])
        seen.extend(in_another_thread(lambda: [link.W.array, copy.deepcopy(link).W.array]))
        np.testing.assert_allclose(in_another_thread(lambda: link(X).array), expected, atol=1e-5)

    link.meanwhile = look
    np.testing.assert_allclose(link(X).array, expected, atol=1e-5)
    np.testing.assert_array_equal(seen, [W] * 4)
    assert expected[0, 0] == pytest.approx(1, abs=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_fork_during_another_threads_call(hook):
    link, statuses = Pausing(2, 2, initialW=W).add_hook(hook()), []

    def child():
        with kusari.using_config("train", False):
            assert abs(link(X).array[0, 0] - 1) < 1e-4 and (link.W.array == W).all()
        os._exit(0)  # a usual exit would wait for the thread that it runs on

    def fork():
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(15)
        statuses.append(process.exitcode)

    link.meanwhile = lambda: in_another_thread(fork)
    link(X)
    assert statuses == [0]


def test_an_interrupt_anywhere_leaves_the_weight(hook):
    link = Pausing(2, 2, initialW=W).add_hook(hook())
    weight, files = link.W, ("weights.py", "stand_ins.py", "link_hook.py", "contextlib.py")
    for _ in interrupted_everywhere(lambda: link(X), *files):
        assert link.W is weight


def test_a_thread_that_inherits_the_context_sees_the_weight(hook):
    link, seen = Pausing(2, 2, initialW=W).add_hook(hook()), []

    def look():
        context = contextvars.copy_context()
        seen.append(in_another_thread(lambda: context.run(lambda: link.W.array)))

    link.meanwhile = look
    link(X)
    np.testing.assert_array_equal(seen, [W])
