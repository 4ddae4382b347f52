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


@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_a_label_that_is_masked_out_is_no_failure(missing):
    def error(slope):
        def masked(y, label):
            gap = y - label
            return F.sum(square(slope)(F.where(np.isfinite(gap.array), gap, np.zeros(3)))[0])

        return masked

    inputs = np.array([0.5, -1, 2]), np.array([0.25, missing, 1])
    check_backward(error(lambda x: 2 * x), inputs, None)
    with pytest.raises(AssertionError, match="check_backward failed"):
        check_backward(error(lambda x: 3 * x), inputs, None)


@pytest.mark.parametrize(
    "make, shapes",
    [
        (lambda: L.Deconvolution2D(2, 3, 2), [(1, 2, 3, 3)]),
        (lambda: L.Convolution2D(2, 3, 2), [(1, 2, 3, 3)]),
        (lambda: L.Linear(2, 3), [(4, 2)]),
        (lambda: L.ChildSumTreeLSTM(2, 3), [(4, 3)] * 4 + [(4, 2)]),
        (lambda: L.NaryTreeLSTM(2, 3), [(4, 3)] * 4 + [(4, 2)]),
    ],
)
def test_a_float32_link_is_checked_in_float64(make, shapes, rng):
    link, xs = make(), [rng.randn(*shape).astype("f") for shape in shapes]
    ys = link(*xs)
    gys = [rng.randn(*y.shape).astype("f") for y in (ys if isinstance(ys, tuple) else [ys])]
    for params in [], list(link.params())[:1]:
        check_backward(link, xs, gys, params, dtype=np.float64, atol=1e-4)
