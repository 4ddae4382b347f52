"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kusari import functions as F
from kusari.autograd import Variable, peek
from kusari.distributions.base import Distribution
from kusari.distributions.bounded import Beta, Exponential, Gamma, LogNormal, Pareto, log_beta
from kusari.distributions.discrete import (
    Bernoulli,
    Categorical,
    Geometric,
    OneHotCategorical,
    Poisson,
)
from kusari.distributions.edges import log, log_complement, log_ratio, replaced, weighted
from kusari.distributions.location_scale import Gumbel, Laplace, Normal, Uniform
from kusari.distributions.multivariate import Dirichlet, Independent, MultivariateNormal

Formula = TypeVar("Formula", bound=Callable[[Any, Any], Variable])

_KLDIVERGENCE: dict[tuple[type, type], Callable[[Any, Any], Variable]] = {}


def register_kl(Dist1: type, Dist2: type) -> Callable[[Formula], Formula]:
    """Return a decorator for the function that computes `kl_divergence` of two such classes."""

    def register(formula: Formula) -> Formula:
        _KLDIVERGENCE[Dist1, Dist2] = formula
        return formula

    return register


def kl_divergence(dist1: Distribution, dist2: Distribution) -> Variable:
    """Return the mean of ``dist1.log_prob(x) - dist2.log_prob(x)`` for x drawn from `dist1`.

    >>> kl_divergence(Normal(np.array(2.0), 1.0), Normal(np.array(0.0), 1.0))
    variable(2.)
    """
    kinds = type(dist1), type(dist2)  # no base classes: a subclass may have another density
    if kinds not in _KLDIVERGENCE:
        raise KeyError(
            f"The divergence of {kinds[0].__name__} from {kinds[1].__name__} is not known. "
            "Add it with register_kl, or estimate it from samples."
        )
    return _KLDIVERGENCE[kinds](dist1, dist2)


def cross_entropy(dist1: Distribution, dist2: Distribution) -> Variable:
    """Return the mean of ``-dist2.log_prob(x)`` for x drawn from `dist1`."""
    return kl_divergence(dist1, dist2) + dist1.entropy


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Variable:
    ones, zeros = map(log_ratio, p._logs, q._logs)
    return weighted(p.p, ones) + weighted(p._q, zeros)


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Variable:
    total = F.digamma(p.a + p.b)
    expected = (p.a - q.a) * (F.digamma(p.a) - total) + (p.b - q.b) * (F.digamma(p.b) - total)
    return expected + log_beta(q.a, q.b) - log_beta(p.a, p.b)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Any, q: Any) -> Variable:
    return F.sum(weighted(p.p, log_ratio(p.log_p, q.log_p)), -1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Variable:
    expected = F.sum((p.alpha - q.alpha) * p._expected_log, -1)
    return expected + q._log_normalizer - p._log_normalizer


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Variable:
    ratio = q.lam / p.lam
    return ratio - 1 - F.log(ratio)


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Variable:
    ratio = p.theta / q.theta
    of_shapes = (p.k - q.k) * F.digamma(p.k) - F.lgamma(p.k) + F.lgamma(q.k)
    return of_shapes + p.k * (ratio - 1) - q.k * F.log(ratio)


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Variable:
    per_failure = log_ratio(log_complement(p.p), log_complement(q.p))
    return F.log(p.p / q.p) + weighted(p.mean - 1, per_failure)


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Variable:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    tail = F.expm1(F.lgamma(ratio + 1) - shift)
    return np.euler_gamma * (ratio - 1) - F.log(ratio) + shift + tail


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Variable:
    if p.event_shape != q.event_shape or p._axes != q._axes:
        raise ValueError(
            f"The outcomes must have one shape and the same parts, not {p.event_shape} and "
            f"{q.event_shape} with {len(p._axes)} and {len(q._axes)} reinterpreted axes."
        )
    return F.sum(kl_divergence(p.distribution, q.distribution), p._axes)


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Variable:
    ratio, distance = p.scale / q.scale, abs(p.loc - q.loc)
    return distance / q.scale + ratio * F.exp(-distance / p.scale) - F.log(ratio) - 1


@register_kl(LogNormal, LogNormal)
def _log_normal(p: LogNormal, q: LogNormal) -> Variable:
    return _normal(p.logarithm, q.logarithm)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Variable:
    whitener = q._whitener
    spread, shift = whitener @ p._factor, whitener @ (p.loc - q.loc)[..., None]
    squares = F.sum(spread * spread, (-2, -1)) + F.sum(shift * shift, (-2, -1))
    return (squares - p.d) / 2 + q._log_volume - p._log_volume


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Variable:
    stretch, shift = p.log_scale - q.log_scale, (p.loc - q.loc) / q.scale
    return (F.expm1(2 * stretch) + shift * shift) / 2 - stretch


@register_kl(Pareto, Pareto)
def _pareto(p: Pareto, q: Pareto) -> Variable:
    ratio = q.alpha / p.alpha
    inside = q.alpha * F.log(p.scale / q.scale) + ratio - 1 - F.log(ratio)
    return replaced(inside, peek(p.scale) < peek(q.scale), math.inf)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Variable:
    return weighted(p.lam, log_ratio(log(p.lam), log(q.lam))) - p.lam + q.lam


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Variable:
    sticks_out = (peek(p.low) < peek(q.low)) | (peek(p.high) > peek(q.high))
    return replaced(F.log(q.scale / p.scale), sticks_out, math.inf)
