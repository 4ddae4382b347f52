import copy
import pickle

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari import optimizer_hooks, optimizers
from tests.interrupts import in_another_thread, interrupted_everywhere
from tests.optimizers.test_methods import holding, step
from tests.optimizers.trajectories import HOOKS


def pull(optimizer, slope):
    w = optimizer.target.w
    optimizer.update(lambda: F.sum(w * np.array(slope, w.dtype)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("scaled_by", ["optimizer", "backward"])
@pytest.mark.parametrize("hook", HOOKS, ids=str)
def test_loss_scaling_changes_no_update(hook, scaled_by, dtype):
    def trained(scale):
        np.random.seed(0)
        model = holding([1, -2], dtype)
        optimizer = optimizers.MomentumSGD(0.1).setup(model)
        optimizer.add_hook(getattr(optimizer_hooks, hook[0])(*hook[1:]))
        if scaled_by == "optimizer" and scale:
            optimizer.set_loss_scale(scale)
        for _ in range(3):
            if scaled_by == "optimizer":
                pull(optimizer, [3, 4])
            else:
                model.cleargrads()
                F.sum(model.w * np.array([3, 4], dtype)).backward(loss_scale=scale)
                optimizer.update()
        return model.w.array

    np.testing.assert_array_equal(trained(128), trained(None))


def test_a_gradient_below_float16s_range_still_counts():
    model = holding([0], np.float16)
    optimizer = optimizers.SGD(2.0**20).setup(model)
    optimizer.set_loss_scale(2.0**15)
    optimizer.update(lambda: F.sum(model.w * 2.0**-14 * 2.0**-14))
    assert model.w.array == -(2.0**-8)


def test_the_scale_is_divided_out_once():
    model = holding([0])
    optimizer = optimizers.SGD(1).setup(model)
    model.cleargrads()
    F.sum(model.w).backward(loss_scale=8)
    optimizer.call_hook(optimizer_hooks.GradientHardClipping(-2, 2))
    optimizer.update()
    model.w.update()
    assert model.w.array == -2


def test_the_adaptive_scale_grows_and_backs_off():
    optimizer = optimizers.SGD(1).setup(holding([0]))
    optimizer.loss_scaling(interval=2)
    scales = []
    with pytest.warns(UserWarning, match="/w is not finite at loss scale 8"):
        for slope in 1, 1, 1, np.inf, 1, 1:
            pull(optimizer, [slope])
            scales.append(optimizer._loss_scale)
    assert scales == pytest.approx([2, 4, 8, 4, 32**0.5, 8])
    assert optimizer.target.w.item() == pytest.approx(-5)


@pytest.mark.filterwarnings("ignore:overflow")
def test_an_overflow_at_a_fixed_scale_spares_the_weights():
    optimizer = optimizers.SGD(1).setup(holding([1], np.float16))
    optimizer.set_loss_scale(1024)
    with pytest.warns(UserWarning, match="skipped"):
        pull(optimizer, [100])
    assert optimizer.target.w.array == 1


@pytest.mark.parametrize("fp32, expected", [(False, 1), (True, 0.99)])
def test_small_steps_add_up_in_the_master_copy(fp32, expected):
    optimizer = optimizers.SGD(1e-4).setup(holding([1], np.float16))
    optimizer.use_fp32_update(fp32)
    for _ in range(100):
        step(optimizer, [1])
    assert optimizer.target.w.array == np.float16(expected)


def test_the_master_copy_follows_edited_weights():
    optimizer = optimizers.SGD(1).setup(holding([0, 0], np.float16))
    optimizer.use_fp32_update()
    step(optimizer, [1, 1])
    optimizer.target.w.array[0] = 10
    step(optimizer, [1, 1])
    assert optimizer.target.w.array.tolist() == [9, -2]


def test_float16_parameters_that_share_an_array_both_count():
    first = holding([0], np.float16)
    model = kusari.ChainList(first, first.copy("share"))
    for link in model:
        link.w.grad = np.ones(1, np.float16)
    optimizers.SGD(1).setup(model).update()
    assert first.w.array == -2 and model[1].w.array is first.w.array


def test_a_hook_that_raises_leaves_the_parameter_float16():
    optimizer = optimizers.SGD().setup(holding([1], np.float16))
    optimizer.add_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        step(optimizer, [1])
    assert optimizer.target.w.dtype == optimizer.target.w.grad.dtype == np.float16


def test_only_the_update_sees_float32():
    model = holding([1], np.float16)
    optimizer, seen = optimizers.SGD(0.5).setup(model), []

    def dtypes():
        copies = pickle.loads(pickle.dumps(model.w)), copy.copy(model.w)
        assert all(type(w) is kusari.Parameter and w.grad.dtype == np.float16 for w in copies)
        return model.w.dtype, model.w.grad.dtype, model.w.node.dtype

    def hook(_):
        model.w.array = model.w.array * 4
        model.w.grad = model.w.grad * 2
        seen.extend([dtypes()[:2], in_another_thread(dtypes)])

    optimizer.add_hook(hook)
    step(optimizer, [1])
    assert seen == [(np.float32,) * 2, (np.float16,) * 3]
    assert model.w.array == 3 and type(model.w) is kusari.Parameter


def test_an_interrupt_anywhere_leaves_the_parameters_float16():
    model = holding([1], np.float16)
    optimizer = optimizers.SGD(0.25).setup(model)
    files = "precision.py", "stand_ins.py", "update_rule.py"
    for _ in interrupted_everywhere(lambda: pull(optimizer, [1]), *files):
        assert model.w.dtype == getattr(model.w.grad, "dtype", np.float16) == np.float16
        assert type(pickle.loads(pickle.dumps(model.w))) is kusari.Parameter
        model.w.array[...] = 1
        pull(optimizer, [1])
        assert model.w.array == 0.75 and type(model.w) is kusari.Parameter
