"""Distributions that shift and stretch one standard shape. Their samples have gradients."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Variable, peek
from kusari.distributions.base import Family, parameters, require_one
from kusari.distributions.edges import replaced

LOG_SQRT_TAU = math.log(math.tau) / 2


class LocationScale(Family):
    """The distribution of ``loc + scale * z``. A subclass describes the standard variable z.

    Attributes:
        sampler: The function of the random module that draws z.
        moments: Its mean and standard deviation.
        standard_entropy: Its entropy.
    """

    names = ("loc", "scale")
    support = "real"
    sampler: str
    moments: tuple[float, float]
    standard_entropy: float
    loc: Variable
    scale: Variable

    def __init__(self, loc: Operand | float, scale: Operand | float) -> None:
        self.loc, self.scale = parameters(loc, scale)

    @property
    def log_scale(self) -> Variable:
        return F.log(self.scale)

    @property
    def mean(self) -> Variable:
        offset = self.moments[0]
        return self._for_batch(self.loc + self.scale * offset if offset else self.loc)

    @property
    def mode(self) -> Variable:
        return self._for_batch(self.loc)

    @property
    def stddev(self) -> Variable:
        factor = self.moments[1]
        return self._for_batch(self.scale if factor == 1 else self.scale * factor)

    @property
    def variance(self) -> Variable:
        return F.square(self.stddev)

    @property
    def entropy(self) -> Variable:
        return self._for_batch(self.log_scale + self.standard_entropy)

    def _standardized(self, x: Operand) -> Variable:
        return (self._value(x) - self.loc) / self.scale

    def _standard_log_prob(self, z: Variable) -> Variable:
        raise NotImplementedError

    def _standard_icdf(self, p: Variable) -> Variable:
        raise NotImplementedError

    def log_prob(self, x: Operand) -> Variable:
        return self._standard_log_prob(self._standardized(x)) - self.log_scale

    def icdf(self, x: Operand) -> Variable:
        return self.loc + self.scale * self._standard_icdf(self._value(x))

    def sample_n(self, n: int) -> Variable:
        return self.loc + self.scale * self._noise(self.sampler, n)


class Normal(LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`, or ``exp(log_scale)``.

    >>> Normal(np.zeros(3), 2.0).sample(5).shape
    (5, 3)
    """

    sampler, moments, standard_entropy = "standard_normal", (0, 1), 0.5 + LOG_SQRT_TAU

    def __init__(
        self,
        loc: Operand | float,
        scale: Operand | float | None = None,
        *,
        log_scale: Operand | float | None = None,
    ) -> None:
        require_one(scale=scale, log_scale=log_scale)
        self._is_logarithm = scale is None
        self.loc, self._spread = parameters(loc, log_scale if scale is None else scale)

    @property
    def scale(self) -> Variable:
        return F.exp(self._spread) if self._is_logarithm else self._spread

    @property
    def log_scale(self) -> Variable:
        return self._spread if self._is_logarithm else F.log(self._spread)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.loc.shape, self._spread.shape)

    @property
    def xp(self) -> Any:
        return self.loc.xp

    def _standard_log_prob(self, z: Variable) -> Variable:
        return -0.5 * z * z - LOG_SQRT_TAU

    def _standard_icdf(self, p: Variable) -> Variable:
        return F.ndtri(p)

    def cdf(self, x: Operand) -> Variable:
        return F.ndtr(self._standardized(x))

    def log_cdf(self, x: Operand) -> Variable:
        return F.log_ndtr(self._standardized(x))

    def survival_function(self, x: Operand) -> Variable:
        return F.ndtr(-self._standardized(x))

    def log_survival_function(self, x: Operand) -> Variable:
        return F.log_ndtr(-self._standardized(x))


class Cauchy(LocationScale):
    """The Cauchy distribution, whose mean and variance are NaN."""

    sampler, moments = "standard_cauchy", (math.nan, math.nan)
    standard_entropy = math.log(4 * math.pi)

    def _standard_log_prob(self, z: Variable) -> Variable:
        return -F.log1p(z * z) - math.log(math.pi)

    def _standard_icdf(self, p: Variable) -> Variable:
        return F.tan((p - 0.5) * math.pi)

    def cdf(self, x: Operand) -> Variable:
        return F.arctan2(self.scale, self.loc - self._value(x)) / math.pi


class Gumbel(LocationScale):
    """The distribution of maxima, with ``cdf = exp(-exp((loc - x) / scale))``."""

    sampler, moments = "gumbel", (np.euler_gamma, math.pi / math.sqrt(6))
    standard_entropy = 1 + np.euler_gamma

    def _standard_log_prob(self, z: Variable) -> Variable:
        return -z - F.exp(-z)

    def _standard_icdf(self, p: Variable) -> Variable:
        return -F.log(-F.log(p))

    def cdf(self, x: Operand) -> Variable:
        return F.exp(-F.exp(-self._standardized(x)))


class Laplace(LocationScale):
    """The two-sided exponential distribution."""

    sampler, moments, standard_entropy = "laplace", (0, math.sqrt(2)), 1 + math.log(2)

    def _standard_log_prob(self, z: Variable) -> Variable:
        return -abs(z) - math.log(2)

    def _standard_icdf(self, p: Variable) -> Variable:
        left = peek(p) < 0.5
        depth = F.log(2 * F.where(left, p, 1 - p))
        return F.where(left, depth, -depth)

    def cdf(self, x: Operand) -> Variable:
        z = self._standardized(x)
        left = peek(z) < 0
        tail = F.exp(F.where(left, z, -z)) / 2
        return F.where(left, tail, 1 - tail)


class Uniform(LocationScale):
    """Constant density from `low` to `high`, or from `loc` to ``loc + scale``."""

    support = "[low, high]"
    sampler, moments, standard_entropy = "uniform", (0.5, 1 / math.sqrt(12)), 0

    def __init__(
        self,
        *,
        low: Operand | float | None = None,
        high: Operand | float | None = None,
        loc: Operand | float | None = None,
        scale: Operand | float | None = None,
    ) -> None:
        given = [x is not None for x in (low, high, loc, scale)]
        if given == [True, True, False, False]:
            self.low, self.high = parameters(low, high)
            self.names, self.loc, self.scale = ("low", "high"), self.low, self.high - self.low
        elif loc is not None and scale is not None and not any(given[:2]):
            super().__init__(loc, scale)
            self.low, self.high = self.loc, self.loc + self.scale
        else:
            raise ValueError("Pass either low and high, or loc and scale.")

    @property
    def mode(self) -> Any:
        return self._lacks("single mode")

    def _standard_icdf(self, p: Variable) -> Variable:
        return p

    def log_prob(self, x: Operand) -> Variable:
        x = peek(self._value(x))
        inside = (x >= peek(self.low)) & (x <= peek(self.high))
        return replaced(-self.log_scale, ~inside, -math.inf)

    def cdf(self, x: Operand) -> Variable:
        return F.clip(self._standardized(x), 0, 1)
