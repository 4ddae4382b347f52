"""Users get C order on a GPU too, without waiting for it."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.autograd import computed, peek
from tests.core.test_seam import VALUES, VIEWS, Checking, network
from tests.device.standin.rules import no_waiting


@pytest.fixture
def h(cupy):
    """A result that lies channels-last."""
    return computed(cupy.asarray(VALUES.transpose(0, 2, 3, 1).copy()).transpose(0, 3, 1, 2))


def test_writes_reach_what_is_retained(h):
    with no_waiting():
        loss = F.sum(F.square(h))
        assert not peek(h).flags.c_contiguous
        h.array.ravel()[7:8] = 10
        loss.backward()
    wanted = 2 * VALUES
    wanted.ravel()[7] = 20
    np.testing.assert_array_equal(h.grad.get(), wanted)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_writes_through_views(h, view):
    wanted = VALUES.copy()
    view(wanted)[...] = 0
    with no_waiting():
        view(h).array[...] = 0
    np.testing.assert_array_equal(h.array.get(), wanted)
    assert h.array.flags.c_contiguous


def test_to_cpu(h):
    h.to_cpu()
    assert h.array.flags.c_contiguous and (h.array == VALUES).all()


def test_a_users_array_keeps_its_identity(cupy):
    own = cupy.asarray(VALUES).T
    x = kusari.Variable(own)
    x[::2].array[...] = 0
    assert x.array is F.identity(x).array is own and not own[::2].get().any()


def test_hooks_get_c_order(gpu, either_path):
    with Checking() as hook:
        network().to_device(gpu)(gpu.send(VALUES)).backward()
    assert hook.calls > 30
