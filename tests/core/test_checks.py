"""Settings, debug mode, type checks and what their errors say."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import Variable, config, using_config
from kusari.utils import type_check
from kusari.utils.type_check import InvalidType, expect


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_an_override_is_local_to_its_thread_and_survives_no_exception():
    with pytest.raises(KeyError), using_config("train", False):
        assert not config.train and in_another_thread(lambda: config.train)
        raise KeyError
    assert config.train


def test_a_global_setting_of_the_users_own_reaches_every_thread(monkeypatch):
    monkeypatch.setattr(kusari.global_config, "mine", len, raising=False)
    assert in_another_thread(lambda: config.mine) is len


def test_one_override_may_be_entered_repeatedly_or_decorate():
    inference = kusari.no_backprop_mode()
    for _ in range(2):
        with inference, inference:
            assert not config.enable_backprop
        assert config.enable_backprop
    assert inference(lambda: config.enable_backprop)() is False


def test_the_default_dtype_reaches_parameters():
    with using_config("dtype", np.float64):
        assert L.Linear(2, 2).W.dtype == np.float64


def test_debug_mode_names_the_step_that_made_nan():
    x = Variable(np.zeros(1))
    with using_config("debug", True), np.errstate(all="ignore"):
        with pytest.raises(RuntimeError, match="NaN is detected on forward computation of _ / _"):
            x / x
        with pytest.raises(RuntimeError, match="NaN is detected"):
            (x**0.5 * 0).backward()


def checked_by(check, x):
    class Mine(kusari.Function):
        def check_type_forward(self, in_types):
            check(*in_types)

        def forward(self, inputs):
            return inputs

    return Mine()(x)


@pytest.mark.parametrize(
    "condition, lines",
    [
        (lambda t: t.ndim == 3, "Expect: in_types[0].ndim == 3\nActual: 2 != 3"),
        (lambda t: t.dtype.kind == "i", "Expect: in_types[0].dtype.kind == 'i'\nActual: f != i"),
        (
            lambda t: (t.shape[0] + 1) * 2 < 6,
            "Expect: (in_types[0].shape[0] + 1) * 2 < 6\nActual: 6 >= 6",
        ),
        (lambda t: type_check.prod(t.shape[1:]) == 4, "Expect: prod(in_types[0].shape[1:]) == 4"),
        (lambda t: len(t.shape) == 3, "Expect: condition 0"),
    ],
)
def test_a_failed_check_quotes_its_condition(condition, lines):
    with pytest.raises(InvalidType, match="performed in: Mine") as caught:
        checked_by(lambda t: expect(condition(t)), np.ones((2, 3)))
    assert lines in str(caught.value)


def test_any_python_works_in_a_check_that_passes():
    def check(t):
        if t.ndim in (1, 2) and np.issubdtype(t.dtype, np.floating):
            expect(*(t.shape[i] <= max(t.shape) for i in range(len(t.shape))))

    assert checked_by(check, np.ones((2, 3))).shape == (2, 3)


def test_checks_can_be_switched_off():
    with using_config("type_check", False):
        assert checked_by(lambda t: expect(t.ndim == 3), np.ones(1)).shape == (1,)


@pytest.mark.parametrize("method", ["forward", "__call__"])
@pytest.mark.parametrize(
    "x, words",
    [(np.ones((5, 3)), "astype(numpy.float32)"), (np.ones((5, 4), np.float32), "(5, 4)")],
)
def test_an_error_names_the_layer_the_shapes_and_the_fix(method, x, words):
    net = type("Net", (kusari.Chain,), {method: lambda self, x: self.body(x)})
    with pytest.raises(InvalidType) as caught:
        net(body=kusari.Sequential(F.relu, L.Linear(3, 2)))(x)
    assert "/body/0 (Linear) of Net" in str(caught.value)
    assert "(2, 3)" in str(caught.value) and words in str(caught.value)


def test_experimental_warns_unless_switched_off(monkeypatch):
    with pytest.warns(FutureWarning, match="mine is experimental"):
        kusari.utils.experimental("mine")
    monkeypatch.setattr(kusari, "disable_experimental_feature_warning", True)
    with warnings.catch_warnings(action="error"):
        kusari.utils.experimental("mine")
