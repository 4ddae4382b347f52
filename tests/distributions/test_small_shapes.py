"""Samples at shape parameters so small that most draws underflow."""

import numpy as np
import pytest

from kusari import distributions as D


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "make",
    [
        D.Dirichlet,
        D.Chisquare,
        lambda a: D.Beta(a, a),
        lambda a: D.Beta(2, a),
        lambda a: D.Gamma(a, 0.01),
        lambda a: D.Gamma(a, 100),
    ],
)
def test_a_sample_has_a_finite_log_density(make, dtype):
    np.random.seed(0)
    distribution = make(np.full(3, 1e-3, dtype))
    samples = distribution.sample(500)
    assert samples.dtype == dtype
    assert np.isfinite(distribution.log_prob(samples).array).all()


@pytest.mark.parametrize("scale", [1e-2, 1e-4, 1e-20])
def test_a_sparse_dirichlet_picks_corners_in_proportion(scale):
    np.random.seed(0)
    shares = np.array([0.1, 0.3, 0.6])
    samples = D.Dirichlet((shares * scale).astype(np.float32)).sample(20_000).array
    np.testing.assert_allclose(samples.sum(1), 1, 1e-6)
    np.testing.assert_allclose(samples.mean(0), shares, atol=0.015)  # four standard errors
