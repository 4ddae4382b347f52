"""Ties, extreme values and float16 in the mathematical functions."""

import sys

import numpy as np
import pytest
from scipy import special

import kusari
import kusari.functions as F
from kusari.kernels import special as special_kernels
from tests.functions.test_array_edges import gradient

half = np.float16
pytestmark = pytest.mark.filterwarnings("error")


def test_ties_and_bounds_pass_the_gradient():
    x = np.array([0.0, 1, 1, 2])
    assert gradient(lambda x: F.max(x[:3]), x).tolist() == [0, 0.5, 0.5, 0]
    assert gradient(lambda x: F.clip(x, 0, 1), x).tolist() == [1, 1, 1, 0]
    assert gradient(lambda x: F.maximum(x, np.ones(4)), x).tolist() == [0, 1, 1, 1]
    assert gradient(lambda x: F.minimum(np.ones(4), x), x).tolist() == [1, 0, 0, 0]


def test_topk_keeps_the_order_of_ties():
    x = np.array([1, 3, np.nan, 3, 1])
    assert F.topk(x, 4)[1].array.tolist() == [2, 1, 3, 0]
    assert F.topk(x, 3, largest=False)[1].array.tolist() == [0, 4, 1]
    with pytest.raises(ValueError, match="k is 6"):
        F.topk(x, 6)


@pytest.mark.parametrize("dtype, large", [(half, 6e4), (np.float32, 3e38)])
def test_logsumexp_at_extremes(dtype, large):
    x = np.array([[large, large, -np.inf], [-np.inf] * 3], dtype)
    assert F.logsumexp(x, 1).array.tolist() == [x[0, 0], -np.inf]
    assert gradient(lambda x: F.logsumexp(x, 1), x).tolist() == [[0.5, 0.5, 0], [0, 0, 0]]
    assert F.logsumexp(x[:0], 0).array.tolist() == [-np.inf] * 3


@pytest.mark.parametrize("function", [F.gelu, lambda x: F.gelu(x, "tanh"), F.silu])
@pytest.mark.parametrize("dtype", [half, np.float32, np.float64])
def test_gated_activations_at_extremes(function, dtype):
    large = np.finfo(dtype).max
    x = np.array([-np.inf, -large, large, np.inf, np.nan], dtype)
    np.testing.assert_allclose(function(x).array, [0, 0, large, np.inf, np.nan], atol=1e-30)
    np.testing.assert_allclose(gradient(function, x), [0, 0, 1, 1, np.nan], atol=1e-30)


def test_slopes_far_into_the_tails():
    x = np.array([1000], np.float32)
    assert gradient(F.log_ndtr, -x) == pytest.approx(1000.001)
    assert gradient(F.log_ndtr, x) == 0
    assert gradient(F.erfcx, x) == pytest.approx(-1e-6 / np.sqrt(np.pi), rel=1e-4)
    assert gradient(F.arctan, np.array([300], half)) == pytest.approx(1 / 90001, rel=0.01)


def test_float16_accumulates_widely():
    ones = np.ones(5000, half)
    steps = np.array([300, 300, 1 / 256, 1 / 256], half)
    for y, wanted in [
        (F.cumsum(ones)[-1], 5000),
        (F.einsum("i,i", ones, ones), 5000),
        (F.einsum("i,j->", ones * 100, ones[:1] / 128), 500000 / 128),
        (F.batch_l2_norm_squared(ones[None]), 5000),
        (F.logsumexp(np.zeros(70000, half)), np.log(70000)),
        (F.prod(steps), 90000 / 65536),
    ]:
        assert y.dtype == half
        assert y.item() == pytest.approx(wanted, rel=1e-3)


def test_the_gradient_of_fmod_agrees_with_its_value():
    # 0.1 is stored a little too large, so it goes into 1 only nine times.
    assert gradient(lambda divisor: F.fmod(np.array(1.0), divisor), np.array(0.1)) == -9


def test_singular_matrices_are_refused():
    for call in F.inv, F.cholesky, lambda a: gradient(F.det, a):
        with pytest.raises(ValueError, match=r"Singular|positive definite"):
            call(np.ones((2, 2)))


@pytest.mark.parametrize("subscripts", ["i,j", "i->ii", "i->j", "i$", "..i", "ij", "...->"])
def test_wrong_subscripts(subscripts):
    with pytest.raises(ValueError, match="subscripts"):
        F.einsum(subscripts, np.ones(2))


def test_error_functions_work_without_scipy(monkeypatch):
    monkeypatch.setattr(special_kernels, "_find", special_kernels._find.__wrapped__)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    x = np.linspace(-9, 9, 7)
    for name in "erf", "erfc", "ndtr":
        np.testing.assert_allclose(getattr(F, name)(x).array, getattr(special, name)(x))
    with pytest.raises(ImportError, match="'scipy' extra"):
        F.lgamma(x)


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 4)])
def test_coo_matrices_round_trip(shape, rng):
    x = rng.rand(*shape) * (rng.rand(*shape) < 0.4)
    sparse = kusari.utils.to_coo(x, ldnz=12, requires_grad=True)
    padding = sparse.row < 0
    assert sparse.data.shape == (*shape[:-2], 12) and padding.sum() == (x == 0).sum()
    sparse.data.array[padding] = np.nan
    np.testing.assert_array_equal(sparse.to_dense(), x)
    F.sum(F.sparse_matmul(sparse, np.ones(shape), transb=True)).backward()
    np.testing.assert_array_equal(sparse.data.grad, 3 * ~padding)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("shape", [(40,), (30, 40), (0, 40), (2, 5, 40)])
def test_topk_equals_a_stable_sort(rng, shape, largest):
    for k in 1, 3, 19, 20, 40:
        x = rng.randint(0, 60, shape).astype(np.float32)
        x[rng.random_sample(shape) < 0.02] = np.nan
        keys = np.nan_to_num(x, nan=100) * (-1 if largest else 1)
        values, positions = F.topk(x, k, largest=largest)
        np.testing.assert_array_equal(positions.array, keys.argsort(kind="stable")[..., :k])
        np.testing.assert_array_equal(values.array, np.take_along_axis(x, positions.array, -1))
