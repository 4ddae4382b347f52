"""Shapes, edges of supports and the table of divergences. Values are in the table."""

import numpy as np
import pytest
from scipy import stats

import kusari
import kusari.distributions as D
import kusari.functions as F

pytestmark = pytest.mark.filterwarnings("error")


def variable(*values, dtype=np.float64):
    return kusari.Variable(np.array(values, dtype))


@pytest.mark.parametrize(
    "make, outside",
    [
        (D.Exponential, -1),
        (D.Chisquare, -1),
        (D.Poisson, -1),
        (lambda a: D.Geometric(a / 4), 0),
        (lambda a: D.Gamma(a, a), -1),
        (lambda a: D.Beta(a, a), 2),
        (lambda a: D.LogNormal(a, a), 0),
        (lambda a: D.Pareto(a, a), 0),
        (lambda a: D.Uniform(low=-a, high=a), 3),
        (lambda a: D.Bernoulli(logit=a, binary_check=True), 0.5),
        (D.Dirichlet, [-1, 2]),
    ],
)
def test_outside_the_support(make, outside):
    parameter = variable(2, 2)
    y = make(parameter).log_prob(outside)
    assert (y.array == -np.inf).all()
    assert kusari.grad([y], [parameter])[0].array.tolist() == [0, 0]


def test_certain_outcomes_give_no_nan():
    p = variable(0, 1)
    for d in D.Bernoulli(p), D.Categorical(p), D.Categorical(logit=variable(-np.inf, 0)):
        for y in d.entropy, kusari.kl_divergence(d, d):
            assert not y.array.any()
            F.sum(y).backward()
        assert np.isfinite(p.grad).all()
    assert D.Bernoulli(p).log_prob(1).array.tolist() == [-np.inf, 0]
    assert D.OneHotCategorical(p).log_prob([0, 1]).item() == 0
    assert kusari.kl_divergence(D.Categorical(p), D.Categorical(1 - p)).item() == np.inf
    assert D.Geometric(p[1]).log_prob(1).item() == D.Poisson(p[0]).log_prob(0).item() == 0
    assert D.Beta(1.0, 1.0).log_prob([0, 1]).array.tolist() == [0, 0]


def test_extreme_arguments_stay_exact():
    logit = variable(200, dtype=np.float32)
    assert D.Bernoulli(logit=logit).log_prob(0).item() == -200
    assert D.Poisson(logit * 5000).log_prob(1e6).item() == pytest.approx(
        stats.poisson(1e6).logpmf(1e6)
    )
    assert D.Cauchy(0.0, 1.0).cdf(-1e9).item() == pytest.approx(1e-9 / np.pi, abs=0, rel=1e-6)
    assert D.Exponential(1.0).cdf(-1).item() == 0


def test_infinite_moments_and_divergences():
    assert D.Pareto(1.0, variable(1, 2)).mean.array.tolist() == [np.inf, 2]
    assert D.Pareto(1.0, variable(2, 3)).variance.array.tolist() == [np.inf, 0.75]
    assert np.isnan(D.Cauchy(0.0, 1.0).mean.item())
    for p, q in [
        (D.Pareto(1.0, 2.0), D.Pareto(2.0, 2.0)),
        (D.Uniform(low=0, high=2), D.Uniform(low=1, high=3)),
    ]:
        assert kusari.kl_divergence(p, q).item() == np.inf


@pytest.mark.parametrize("kind", [D.Normal, D.Laplace, D.Gamma, D.Beta, D.LogNormal, D.Pareto])
def test_parameters_broadcast(kind):
    d = kind(np.full((3, 1), 2, np.float32), np.full(4, 3, np.float32))
    sample = d.sample((5, 2))
    assert d.batch_shape == d.mean.shape == d.variance.shape == d.entropy.shape == (3, 4)
    assert sample.shape == d.log_prob(sample).shape == (5, 2, 3, 4)
    assert len(np.unique(sample.array)) == sample.size
    assert d.sample(0).shape == (0, 3, 4)


def test_classes():
    d = D.Categorical(np.array([0.5, 0.5]))
    with pytest.raises(IndexError, match="37"):
        d.log_prob(np.array([1, 37]))
    with pytest.raises(ValueError, match="sum to 1"):
        D.Categorical(np.ones(2)).sample()
    assert d.sample().shape == ()


def test_independent_parts():
    factors = np.array([[[1, 9], [1, 1]], [[2, 9], [0, 3]]], float)
    d = D.Independent(D.MultivariateNormal(np.zeros((2, 2)), scale_tril=factors), 1)
    assert (d.batch_shape, d.event_shape, d.sample(3).shape) == ((), (2, 2), (3, 2, 2))
    assert d.covariance.array.tolist() == [[1, 1, 0, 0], [1, 2, 0, 0], [0, 0, 4, 0], [0, 0, 0, 9]]
    with pytest.raises(ValueError, match="one shape"):
        kusari.kl_divergence(d, D.Independent(d.distribution, 0))


def test_a_distribution_of_ones_own():
    class Point(kusari.Distribution):
        batch_shape = event_shape = ()
        entropy = 0.5

        def sample_n(self, n):
            return kusari.Variable(np.zeros(n))

    normal = D.Normal(0.0, 1.0)
    assert Point().sample((2, 3)).shape == (2, 3)
    with pytest.raises(NotImplementedError, match="Point has no cdf"):
        Point().cdf(0)
    with pytest.raises(KeyError, match="register_kl"):
        kusari.kl_divergence(Point(), normal)
    kusari.register_kl(Point, D.Normal)(lambda p, q: q.stddev)
    assert kusari.cross_entropy(Point(), normal).item() == 1.5


@pytest.mark.parametrize(
    "make",
    [
        D.Bernoulli,
        D.Categorical,
        lambda: D.Normal(0.0, 1.0, log_scale=0.0),
        lambda: D.Uniform(low=0.0, scale=1.0),
        lambda: D.MultivariateNormal(np.zeros(2)),
    ],
)
def test_exactly_one_form_of_parameters_is_needed(make):
    with pytest.raises(ValueError, match="Pass"):
        make()
