"""The backward pass, `grad`, and the lifetime of graphs."""

import gc
import weakref

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari import Variable


def scalar(value, **options):
    return Variable(np.array(float(value)), **options)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_every_path_counts_and_passes_add_up():
    x = scalar(3)
    h = x * x
    y = h * x + h  # x^3 + x^2
    y.backward()
    assert x.grad == 33 and h.grad is None and y.grad is None
    y.backward()
    assert x.grad == 66


def test_retain_grad_and_loss_scale():
    x = scalar(3)
    h = x * 2
    (h * 5).backward(retain_grad=True, loss_scale=4)
    assert (h.grad, x.grad) == (20, 40)


def test_several_elements_need_a_starting_gradient():
    x = Variable(np.ones(2))
    y = x * 2
    with pytest.raises(TypeError, match=r"set its \.grad"):
        y.backward()
    y.grad = np.array([1.0, 10])
    y.backward()
    assert x.grad.tolist() == [2, 20]


def test_backward_from_several_outputs():
    x = scalar(1)
    h = x * 2
    kusari.backward([h, h * 3], [scalar(1), scalar(10)])
    assert x.grad == 62


def test_constants_get_no_gradient():
    x, c = scalar(2), scalar(3, requires_grad=False)
    (x * c).backward()
    assert x.grad == 3 and c.grad is None


@pytest.mark.parametrize("recorded", [False, True])
def test_gradients_are_private_writable_and_contiguous(recorded):
    a, b, c = (Variable(np.ones((2, 3))) for _ in range(3))
    F.sum((a + b).T + c.T).backward(enable_double_backprop=recorded)
    a.grad *= 7
    assert (a.grad == 7).all() and (b.grad == 1).all() and (c.grad == 1).all()
    assert all(x.grad.flags.c_contiguous for x in (a, b, c))


def test_pooling_leaves_the_gradient_that_it_shares_with_another_branch_alone():
    a, b = Variable(np.ones((1, 1, 4))), Variable(np.ones((1, 1, 4)))
    F.sum(F.average_pooling_nd(a, 3, 1, 1, pad_value=None) + b * 2).backward()
    assert (b.grad == 2).all()


def test_the_callers_starting_gradient_is_not_written_to():
    x, seed = Variable(np.ones(2)), np.ones(2)
    y = x + x + x
    y.grad = seed
    y.backward()
    assert seed.tolist() == [1, 1] and x.grad.tolist() == [3, 3]


def test_the_gradient_is_for_the_values_that_forward_saw():
    x = scalar(2)
    y = x * x
    x.array = np.array(5.0)
    y.backward()
    assert x.grad == 4


def test_third_derivative():
    x = scalar(2)
    y, slopes = x**4, []
    for _ in range(3):
        x.cleargrad()
        y.backward(enable_double_backprop=True)
        y = x.grad_var
        slopes.append(y.item())
    assert slopes == [32, 48, 48]


def test_grad_returns_gradients_and_stores_none():
    x, unused = scalar(3), scalar(1)
    h = x * 2
    gx, gh, nothing = kusari.grad([h * h], [x, h, unused])
    assert (gx.item(), gh.item(), nothing) == (24, 12, None)
    assert x.grad is None and not gx.requires_grad


def test_grad_with_weights_addends_and_set_grad():
    x = scalar(1)
    (gx,) = kusari.grad([x * 2, x * 3], [x], [scalar(10), None], [scalar(100)], set_grad=True)
    assert gx.item() == x.grad == 123


def test_grad_answers_for_an_input_that_requires_none():
    x = kusari.as_variable(np.array(2.0))
    (gx,) = kusari.grad([x * 3 * x], [x])
    assert gx.item() == 12


def test_switching_requires_grad_off_stops_both_kinds_of_pass():
    x = scalar(2)
    h = x * 3
    h.requires_grad = False
    y = h * x
    y.backward()
    assert x.grad == kusari.grad([y], [x])[0].item() == 6


def test_unchain_backward_truncates_and_frees(no_collector):
    w = scalar(2)
    early = F.tanh(w) * w
    state, freed = early * w, weakref.ref(early.creator)
    del early
    state.unchain_backward()
    (state * w).backward()
    assert freed() is None and w.grad == state.array and state.grad == 2


def test_no_backprop_mode_records_nothing_unless_forced():
    x = scalar(1)
    with kusari.no_backprop_mode():
        assert (x * 2).creator is None
        with kusari.force_backprop_mode():
            assert (x * 2).creator is not None


def test_an_array_that_no_gradient_needs_is_freed_at_once(no_collector):
    h = Variable(np.ones(3)) + 1
    array, y = weakref.ref(h.array), h + 1
    del h
    assert array() is None and y.creator is not None


def test_a_deep_graph_differentiates_and_frees_without_the_collector(no_collector):
    x = y = scalar(0)
    first = None
    for _ in range(100_000):
        y = y + x
        first = first or weakref.ref(y.creator)
    y.backward()
    assert x.grad == 100_001
    del y
    assert first() is None
