import numpy as np
import pytest

from kusari import optimizer_hooks, optimizers
from tests.optimizers.test_methods import holding, step


@pytest.fixture(params=["optimizer", "rule"])
def hooked(request):
    """An optimizer, and the object to give hooks to."""
    optimizer = optimizers.SGD(1).setup(holding([0]))
    return optimizer, optimizer if request.param == "optimizer" else optimizer.target.w.update_rule


def test_hooks_run_in_order_around_the_update(hooked):
    (optimizer, owner), seen = hooked, []
    for name, timing in ("c", "post"), ("b", "pre"), ("a", "auto"):
        owner.add_hook(
            lambda *_, name=name: seen.append((name, optimizer.target.w.item())), name, timing
        )
    step(optimizer, [1])
    assert seen == [("b", 0), ("a", 0), ("c", -1)]


def test_a_hook_may_remove_and_add_hooks(hooked):
    (optimizer, owner), seen = hooked, []

    def once(*_):
        seen.append("once")
        owner.remove_hook("once")
        owner.remove_hook("removed")
        owner.add_hook(lambda *_: seen.append("added"), "added")

    owner.add_hook(once)
    owner.add_hook(lambda *_: seen.append("removed"), "removed")
    owner.add_hook(lambda *_: seen.append("kept"), "kept")
    step(optimizer, [1])
    step(optimizer, [1])
    assert seen == ["once", "kept", "kept", "added"]


def test_bad_hooks_are_refused(hooked):
    _, owner = hooked
    owner.add_hook(optimizer_hooks.Lasso(1))
    with pytest.raises(KeyError, match="Lasso"):
        owner.add_hook(optimizer_hooks.Lasso(1), timing="post")
    with pytest.raises(KeyError, match="absent"):
        owner.remove_hook("absent")
    with pytest.raises(TypeError, match="callable"):
        owner.add_hook(3)
    with pytest.raises(ValueError, match="timing"):
        owner.add_hook(print, timing="during")


def test_a_gradient_that_a_hook_cleared_is_zero_for_the_next():
    optimizer = optimizers.SGD(1).setup(holding([2]))
    optimizer.add_hook(lambda opt: opt.target.cleargrads())
    optimizer.add_hook(optimizer_hooks.WeightDecay(0.25))
    step(optimizer, [100])
    assert optimizer.target.w.array == 1.5


@pytest.mark.parametrize("dtype, size", [(np.float16, 1e4), (np.float32, 1e30)])
def test_clipping_survives_squares_that_overflow(dtype, size):
    optimizer = optimizers.SGD(1).setup(holding([0, 0], dtype))
    optimizer.add_hook(optimizer_hooks.GradientClipping(1))
    step(optimizer, [3 * size, 4 * size])
    np.testing.assert_allclose(optimizer.target.w.array, [-0.6, -0.8], rtol=1e-3)


def test_clipping_leaves_zero_gradients_alone():
    optimizer = optimizers.SGD(1).setup(holding([1]))
    optimizer.add_hook(optimizer_hooks.GradientClipping(1))
    step(optimizer, [0])
    assert optimizer.target.w.array == 1
