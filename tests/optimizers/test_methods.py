import copy
import json
import pickle

import numpy as np
import pytest

import kusari
from kusari import optimizer_hooks, optimizers
from tests.optimizers import trajectories

RECORDED = json.loads(trajectories.RECORD.read_text())


def holding(values, dtype=np.float32):
    model = kusari.Link()
    with model.init_scope():
        model.w = kusari.Parameter(np.array(values, dtype))
    return model


def step(optimizer, grad):
    w = optimizer.target.w
    w.grad = np.array(grad, w.dtype)
    optimizer.update()


@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-11), (np.float32, 2e-5)])
@pytest.mark.parametrize("case", trajectories.CASES, ids=str)
def test_trajectory_equals_chainers(case, dtype, tolerance):
    found, expected = trajectories.run(kusari, case, dtype), RECORDED[str(case)]
    assert list(found) == list(expected)
    for key in found:
        np.testing.assert_allclose(found[key], expected[key], tolerance, tolerance, err_msg=key)


@pytest.mark.parametrize("name", trajectories.OPTIMIZERS)
class TestEveryMethod:
    @pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
    @pytest.mark.parametrize("dtype", [np.float16, np.float32])
    def test_updates_in_place(self, name, shape, dtype):
        model = holding(np.zeros(shape), dtype)
        array = model.w.array
        step(getattr(optimizers, name)().setup(model), np.ones(shape))
        assert model.w.array is array and model.w.grad.dtype == dtype
        assert (array < 0).all()

    def test_float16_step_is_the_float32_step_rounded(self, name):
        grad = np.array([0, 1e-4, 1, 6e4], np.float16)
        half, single = holding([0] * 4, np.float16), holding([0] * 4)
        for model in half, single:
            step(getattr(optimizers, name)().setup(model), grad)
        np.testing.assert_array_equal(half.w.array, single.w.array.astype(np.float16))

    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
    def test_a_copy_goes_on_alike(self, name, clone):
        optimizer = getattr(optimizers, name)().setup(holding([1, 2]))
        optimizer.add_hook(optimizer_hooks.WeightDecay(0.1))
        step(optimizer, [1, -1])
        twin = clone(optimizer)
        for each in optimizer, twin:
            step(each, [2, 3])
        np.testing.assert_array_equal(twin.target.w.array, optimizer.target.w.array)


def test_graves_stays_finite_under_a_large_steady_gradient():
    optimizer = optimizers.RMSpropGraves(alpha=0.5).setup(holding(np.zeros(50)))
    for _ in range(60):
        step(optimizer, np.linspace(900, 1000, 50))
    assert np.isfinite(optimizer.target.w.array).all()


def test_a_parameter_overrides_one_hyperparameter_and_inherits_the_rest():
    model = holding([0])
    optimizer = optimizers.MomentumSGD().setup(model)
    model.w.update_rule.hyperparam.lr = 2
    optimizer.lr, optimizer.momentum = 100, 0.5
    step(optimizer, [1])
    step(optimizer, [1])
    assert model.w.array == -5


def test_a_rule_without_an_optimizer_has_the_defaults():
    rule = optimizers.AdamRule(beta1=0.5)
    assert (rule.hyperparam.alpha, rule.hyperparam.beta1) == (0.001, 0.5)
    assert optimizers.AdamRule().hyperparam.beta1 == 0.9


def test_a_frozen_parameter_keeps_its_value_and_count():
    model = holding([1])
    optimizer = optimizers.Adam().setup(model)
    model.disable_update()
    step(optimizer, [1])
    assert (model.w.array, model.w.update_rule.t, optimizer.t) == (1, 0, 1)


def test_a_users_own_method():
    class Rule(kusari.UpdateRule):
        def init_state(self, param):
            self.state["sum"] = np.zeros_like(param.array)

        def update_core_cpu(self, param):
            self.state["sum"] += param.grad
            param.data -= self.hyperparam.gain * self.state["sum"] / self.t

    class Averaging(kusari.GradientMethod):
        gain = kusari.optimizer.HyperparameterProxy("gain")

        def create_update_rule(self):
            return Rule(self.hyperparam)

    optimizer = Averaging().setup(holding([0]))
    optimizer.gain = 2
    step(optimizer, [1])
    step(optimizer, [3])
    assert optimizer.target.w.array == -6


def test_misuse_is_explained():
    with pytest.raises(RuntimeError, match="setup"):
        optimizers.SGD().update()
    with pytest.raises(TypeError, match="list"):
        optimizers.SGD().setup([])
    with pytest.raises(AttributeError, match="alpha"):
        optimizers.Adam().lr = 0.1
    with pytest.raises(RuntimeError, match="first update"):
        _ = optimizers.Adam().alpha_t
    with pytest.raises(ValueError, match="rounds to zero"):
        step(optimizers.Adam(eps=1e-60).setup(holding([0])), [0])
    with pytest.raises(RuntimeError, match="use_auto_new_epoch"):
        optimizers.SGD().new_epoch(auto=True)
