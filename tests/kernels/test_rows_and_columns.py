import numpy as np
import pytest

from kusari.kernels.normalization import move_statistics

MATRICES = pytest.mark.parametrize(
    "m, n", [(1, 1), (7, 3), (90, 2), (5, 16), (301, 37), (131, 1100)]
)


@MATRICES
def test_batch_norm(agree, draw, m, n):
    agree("column_moments", draw(m, n))
    agree("column_affine", draw(m, n), draw(n), draw(n), draw(n))
    agree("column_grad_sums", draw(m, n), draw(m, n), draw(n))
    agree("column_affine_grad", draw(m, n), draw(m, n), draw(n), draw(n), draw(n), draw(n))


def test_variance_is_exact_beside_a_large_mean(build, draw):
    x = draw(200_000, 3) + np.float32(10_000)
    np.testing.assert_allclose(build.column_moments(x)[1], x.var(0, np.float64), rtol=2e-6)


@MATRICES
def test_layer_norm(agree, draw, m, n):
    agree("layer_norm", draw(m, n), draw(n), draw(n), 1e-5)
    agree("layer_norm_grad", draw(m, n), draw(m, n), draw(n), 1e-5, tolerance=1e-5)


@MATRICES
def test_rms_norm(agree, draw, m, n):
    agree("rms_norm", draw(m, n), draw(n), 1e-2)
    agree("rms_norm_grad", draw(m, n), draw(m, n), draw(n), 1e-2, tolerance=1e-5)


@MATRICES
def test_batch_norm_as_a_whole(agree, draw, m, n):
    x, gamma, running = draw(m, n), draw(n), (draw(n, plain=True), draw(n, plain=True))
    wanted = tuple(statistic.astype(np.float64) for statistic in running)
    _, mean, var, inverse = agree("batch_norm", x, gamma, draw(n), (None, None), 0.1, 0.9)
    agree.build.batch_norm(x, gamma, gamma, running, 0.1, 0.9)
    move_statistics(wanted, mean, var, m, 0.9)
    np.testing.assert_allclose(running, wanted, atol=1e-6)
    agree("batch_norm_grad", x, draw(m, n), gamma, mean, inverse, True, tolerance=1e-5)


@pytest.mark.parametrize("value", [0.7, 100.1, -12345.678, 1e-30, 3e38])
@pytest.mark.parametrize("n", [1, 3, 768, 1000, 4099])
def test_constant_values_normalize_to_exactly_zero(build, value, n):
    x, ones = np.full((6, n), value, np.float32), np.ones(n, np.float32)
    assert not build.layer_norm(x, ones, 0 * ones, 1e-12).any()
    gx, ggamma, _ = build.layer_norm_grad(x, np.full_like(x, 0.7), ones, 1e-12)
    assert not gx.any() and not ggamma.any()
    mean, variance = build.column_moments(x.T)
    assert (mean == x[:, 0]).all() and not variance.any()
    assert not build.group_norm(x.T[None], x[:, 0] / value, 0 * x[:, 0], 2, 1e-12).any()


@pytest.mark.parametrize("where", [0, 2048, -1])
def test_layer_norm_keeps_its_digits_beside_an_outlier(build, draw, where):
    x, ones = draw(4, 4096), np.ones(4096, np.float32)
    x[:, where] = 1e4
    exact = (x - x.mean(1, float, keepdims=True)) / x.std(1, float, keepdims=True)
    np.testing.assert_allclose(build.layer_norm(x, ones, 0 * ones, 0.0), exact, 2e-6, 2e-8)


@MATRICES
def test_group_norm(agree, draw, m, n):
    for batch, groups in (1, 1), (4, 3):
        x, gy, gamma = draw(batch, m, groups * n), draw(batch, m, groups * n), draw(groups * n)
        agree("group_norm", x, gamma, draw(groups * n), groups, 0.1)
        agree("group_norm_grad", x, gy, gamma, groups, 0.1, tolerance=1e-5)


@MATRICES
def test_softmax(agree, draw, rng, m, n):
    x = draw(m, n) * 5
    agree("softmax_grad", agree("softmax", x), draw(m, n))
    agree("log_softmax_grad", agree("log_softmax", x), draw(m, n))
    labels = rng.randint(-1, n, m).astype(np.int32)
    x[labels < 0] = np.nan
    agree("cross_entropy", x, labels)
    agree("cross_entropy_grad", x, labels, draw(m))


def test_softmax_at_extremes(agree):
    x = np.array([[1e8, 1e8], [0, 500], [-np.inf, 3], [np.nan, 0], [-1e9, -1e9]], np.float32)
    agree("softmax", x)
    agree("log_softmax", x)
    agree("cross_entropy", x, np.zeros(5, np.int32))
