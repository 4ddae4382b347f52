"""Probability distributions whose densities, moments and divergences are differentiable."""

from kusari.distributions.base import Distribution
from kusari.distributions.bounded import Beta, Chisquare, Exponential, Gamma, LogNormal, Pareto
from kusari.distributions.discrete import (
    Bernoulli,
    Categorical,
    Geometric,
    OneHotCategorical,
    Poisson,
)
from kusari.distributions.divergences import cross_entropy, kl_divergence, register_kl
from kusari.distributions.location_scale import Cauchy, Gumbel, Laplace, Normal, Uniform
from kusari.distributions.multivariate import Dirichlet, Independent, MultivariateNormal

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Cauchy",
    "Chisquare",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "Independent",
    "Laplace",
    "LogNormal",
    "MultivariateNormal",
    "Normal",
    "OneHotCategorical",
    "Pareto",
    "Poisson",
    "Uniform",
    "cross_entropy",
    "kl_divergence",
    "register_kl",
]
