"""Continuous distributions on the positive numbers, or on a part of them."""

from __future__ import annotations

import math

from kusari import functions as F
from kusari.autograd import Operand, Variable, peek
from kusari.distributions.base import Family, parameters
from kusari.distributions.edges import above_zero, log, log_complement, replaced, weighted
from kusari.distributions.location_scale import Normal


class Exponential(Family):
    """Waiting times at the rate `lam`."""

    names, support = ("lam",), "positive"

    def __init__(self, lam: Operand | float) -> None:
        (self.lam,) = parameters(lam)

    @property
    def mean(self) -> Variable:
        return 1 / self.lam

    @property
    def variance(self) -> Variable:
        return self.lam**-2

    @property
    def entropy(self) -> Variable:
        return 1 - F.log(self.lam)

    def log_prob(self, x: Operand) -> Variable:
        x = self._value(x)
        return replaced(F.log(self.lam) - self.lam * x, peek(x) < 0, -math.inf)

    def cdf(self, x: Operand) -> Variable:
        return -F.expm1(-self.lam * F.clip(self._value(x), 0, None))

    def icdf(self, x: Operand) -> Variable:
        return -F.log1p(-self._value(x)) / self.lam

    def sample_n(self, n: int) -> Variable:
        return self._noise("standard_exponential", n) / self.lam


class Gamma(Family):
    """The gamma distribution of shape `k` and scale `theta`. Samples have no gradient in `k`."""

    names: tuple[str, ...] = ("k", "theta")
    support = "positive"

    def __init__(self, k: Operand | float, theta: Operand | float) -> None:
        self.k, self.theta = parameters(k, theta)

    @property
    def mean(self) -> Variable:
        return self.k * self.theta

    @property
    def variance(self) -> Variable:
        return self.k * self.theta**2

    @property
    def entropy(self) -> Variable:
        return self.k + F.log(self.theta) + F.lgamma(self.k) + (1 - self.k) * F.digamma(self.k)

    def log_prob(self, x: Operand) -> Variable:
        x = self._value(x)
        outside = peek(x) < 0
        x, log_theta = replaced(x, outside, 1), F.log(self.theta)
        power = weighted(self.k - 1, log(x) - log_theta)  # x / theta may underflow
        inside = power - x / self.theta - F.lgamma(self.k) - log_theta
        return replaced(inside, outside, -math.inf)

    def sample_n(self, n: int) -> Variable:
        return above_zero(self._noise("standard_gamma", n, self.k) * self.theta)


class Chisquare(Family):
    """The sum of the squares of `k` standard normal variables. Samples have no gradient."""

    names, support = ("k",), "positive"

    def __init__(self, k: Operand | float) -> None:
        (self.k,) = parameters(k)

    @property
    def mean(self) -> Variable:
        return self.k

    @property
    def variance(self) -> Variable:
        return 2 * self.k

    @property
    def entropy(self) -> Variable:
        return Gamma(self.k / 2, 2).entropy

    def log_prob(self, x: Operand) -> Variable:
        return Gamma(self.k / 2, 2).log_prob(x)

    def sample_n(self, n: int) -> Variable:
        return above_zero(self._noise("chisquare", n, self.k))


def log_beta(a: Variable, b: Variable) -> Variable:
    return F.lgamma(a) + F.lgamma(b) - F.lgamma(a + b)


class Beta(Family):
    """Density in proportion to ``x ** (a - 1) * (1 - x) ** (b - 1)``. Samples have no gradient."""

    names, support = ("a", "b"), "[0, 1]"

    def __init__(self, a: Operand | float, b: Operand | float) -> None:
        self.a, self.b = parameters(a, b)

    @property
    def mean(self) -> Variable:
        return self.a / (self.a + self.b)

    @property
    def variance(self) -> Variable:
        total = self.a + self.b
        return self.mean * (self.b / total) / (total + 1)

    @property
    def entropy(self) -> Variable:
        a, b = self.a, self.b
        own = (a - 1) * F.digamma(a) + (b - 1) * F.digamma(b)
        return log_beta(a, b) - own + (a + b - 2) * F.digamma(a + b)

    def log_prob(self, x: Operand) -> Variable:
        x = self._value(x)
        outside = (peek(x) < 0) | (peek(x) > 1)
        x = replaced(x, outside, 0.5)
        inside = weighted(self.a - 1, log(x)) + weighted(self.b - 1, log_complement(x))
        return replaced(inside - log_beta(self.a, self.b), outside, -math.inf)

    def sample_n(self, n: int) -> Variable:
        return above_zero(self._noise("beta", n, self.a, self.b), below_one=True)


class LogNormal(Family):
    """The exponential of a normal variable with mean `mu` and standard deviation `sigma`."""

    names, support = ("mu", "sigma"), "positive"

    def __init__(self, mu: Operand | float, sigma: Operand | float) -> None:
        self.mu, self.sigma = parameters(mu, sigma)

    @property
    def logarithm(self) -> Normal:
        """The distribution of the logarithm of a sample."""
        return Normal(self.mu, self.sigma)

    @property
    def mean(self) -> Variable:
        return F.exp(self.mu + self.sigma**2 / 2)

    @property
    def variance(self) -> Variable:
        return F.expm1(self.sigma**2) * self.mean**2

    @property
    def entropy(self) -> Variable:
        return self.logarithm.entropy + self.mu

    def log_prob(self, x: Operand) -> Variable:
        x = self._value(x)
        outside = peek(x) <= 0
        log_x = F.log(replaced(x, outside, 1))
        return replaced(self.logarithm.log_prob(log_x) - log_x, outside, -math.inf)

    def sample_n(self, n: int) -> Variable:
        return above_zero(F.exp(self.logarithm.sample_n(n)))


class Pareto(Family):
    """The power law from `scale` upwards, with the survival function ``(scale / x) ** alpha``."""

    names, support = ("scale", "alpha"), "[scale, inf]"

    def __init__(self, scale: Operand | float, alpha: Operand | float) -> None:
        self.scale, self.alpha = parameters(scale, alpha)

    @property
    def mean(self) -> Variable:
        diverges = peek(self.alpha) <= 1
        alpha = replaced(self.alpha, diverges, 2)
        return replaced(self.scale * alpha / (alpha - 1), diverges, math.inf)

    @property
    def variance(self) -> Variable:
        diverges = peek(self.alpha) <= 2
        alpha = replaced(self.alpha, diverges, 3)
        return replaced((self.scale / (alpha - 1)) ** 2 * alpha / (alpha - 2), diverges, math.inf)

    @property
    def entropy(self) -> Variable:
        return F.log(self.scale / self.alpha) + 1 / self.alpha + 1

    def log_prob(self, x: Operand) -> Variable:
        x = self._value(x)
        outside = peek(x) < peek(self.scale)
        x = replaced(x, outside, 1)
        inside = F.log(self.alpha / x) + self.alpha * F.log(self.scale / x)
        return replaced(inside, outside, -math.inf)

    def sample_n(self, n: int) -> Variable:
        return self.scale * F.exp(self._noise("standard_exponential", n) / self.alpha)
