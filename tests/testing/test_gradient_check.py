"""The checks accept right derivatives and catch wrong ones."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.gradient_check import (
    NondifferentiableError,
    check_backward,
    check_double_backward,
    numerical_grad,
)


def square(slope):
    """Return x * x, with ``slope(x)`` as its derivative."""

    class Square(kusari.FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (inputs[0] ** 2,)

        def backward(self, indexes, grads):
            return (grads[0] * slope(*self.get_retained_inputs()),)

    return lambda x: Square().apply((x,))


def test_numerical_grad_restores_its_inputs_and_copes_with_views(rng):
    a, b = rng.randn(2, 3), np.array(2.0)
    before, weights = a.copy(), rng.randn(3, 2)
    ga, gb = numerical_grad(lambda: (a.T, b * b, a), (a, b), (weights, np.array(1.0), None))
    np.testing.assert_allclose(ga, weights.T)
    np.testing.assert_allclose(gb, 4)
    assert np.array_equal(a, before)


@pytest.mark.parametrize("wrong", [2.02, np.nan, 0])
def test_a_wrong_first_derivative_is_caught(rng, wrong):
    x, gy = rng.randn(2, 5)
    check_backward(square(lambda x: 2 * x), x, gy)
    with pytest.raises(AssertionError, match="by finite differences"):
        check_backward(square(lambda x: wrong * x), x, gy)


def test_a_wrong_second_derivative_is_caught(rng):
    x, gy, ggx = rng.randn(3, 5)
    check_double_backward(square(lambda x: 2 * x), x, gy, ggx)
    with pytest.raises(AssertionError):
        check_double_backward(square(lambda x: 2 * x.array), x, gy, ggx)


def test_parameters_are_checked_in_another_dtype_and_restored(rng):
    link, x, gy = L.Linear(3, 2), rng.randn(4, 3).astype("f"), rng.randn(4, 2).astype("f")
    weights, params = link.W.array, (link.W, link.b)
    check_backward(link, x, gy, params, dtype="d")
    assert link.W.array is weights
    check_double_backward(lambda x: F.tanh(link(x)), x, gy, x, params, (weights, gy[0]), dtype="d")
    with pytest.raises(AssertionError):
        check_backward(lambda x: F.linear(x, link.W.array), x, gy, link.W, dtype="d")


def test_integer_and_excluded_inputs_are_left_out(rng):
    def pick(x, index, frozen):
        return F.sum(x[index.array] * frozen.array)

    inputs = rng.randn(3), np.array([2, 0]), rng.randn(2)
    check_backward(pick, inputs, None, no_grads=[False, False, True])
    with pytest.raises(AssertionError):
        check_backward(pick, inputs, None)


def test_kinks_are_detected():
    check_backward(F.relu, np.array([1.0, -1]), np.ones(2), detect_nondifferentiable=True)
    with pytest.raises(NondifferentiableError):
        check_backward(F.relu, np.array([1.0, 0]), np.ones(2), detect_nondifferentiable=True)


def test_a_step_that_rounds_to_nothing_does_not_pass():
    x = np.full(2, 100, np.float16)
    with pytest.raises(ValueError, match="too small"):
        check_backward(square(lambda x: 0 * x), x, x)
