import numpy as np
import pytest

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
