"""Distributions of vectors and arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Variable, peek
from kusari.backend import get_array_module
from kusari.distributions.base import Distribution, Family, parameters
from kusari.distributions.edges import above_zero, log, replaced, weighted
from kusari.distributions.location_scale import LOG_SQRT_TAU
from kusari.functions.math.linalg import Inv
from kusari.utils.array import Array, Shape

_LEAST_DRAW = 1e-300


def _log_gamma_draws(shape: Array, size: Shape) -> Array:
    """Return the logarithms of standard gamma draws, which underflow at a small `shape`."""
    xp = get_array_module(shape)
    draws = xp.random.standard_gamma(shape, size)
    logs, lost = xp.log(xp.maximum(draws, _LEAST_DRAW)), draws < _LEAST_DRAW
    if xp is np and not lost.any():  # so that a seeded run goes on as in Chainer
        return logs
    # Below a tiny bound t, a draw is distributed as t * uniform ** (1 / shape).
    with np.errstate(divide="ignore"):
        return xp.where(lost, logs - xp.random.standard_exponential(size) / shape, logs)


class Dirichlet(Family):
    """Vectors of probabilities, with the concentrations `alpha`. Samples have no gradient."""

    names, support, event_ndim = ("alpha",), "[0, 1]", 1

    def __init__(self, alpha: Operand) -> None:
        (self.alpha,) = parameters(alpha)

    @property
    def alpha0(self) -> Variable:
        """The sum of the concentrations."""
        return F.sum(self.alpha, -1)

    @property
    def _log_normalizer(self) -> Variable:
        return F.sum(F.lgamma(self.alpha), -1) - F.lgamma(self.alpha0)

    @property
    def _expected_log(self) -> Variable:
        return F.digamma(self.alpha) - F.digamma(self.alpha0)[..., None]

    @property
    def mean(self) -> Variable:
        return self.alpha / self.alpha0[..., None]

    @property
    def variance(self) -> Variable:
        return self.mean * (1 - self.mean) / (self.alpha0[..., None] + 1)

    @property
    def entropy(self) -> Variable:
        return self._log_normalizer - F.sum((self.alpha - 1) * self._expected_log, -1)

    def log_prob(self, x: Operand) -> Variable:
        x = self._value(x)
        outside = (peek(x) < 0) | (peek(x) > 1)
        inside = F.sum(weighted(self.alpha - 1, log(replaced(x, outside, 1))), -1)
        return replaced(inside - self._log_normalizer, outside.any(-1), -math.inf)

    def sample_n(self, n: int) -> Variable:
        alpha = peek(self.alpha).astype(np.float64)[..., None, :]
        logs = _log_gamma_draws(alpha, (*self.batch_shape, n, *self.event_shape))
        return above_zero(self._value(self.xp.moveaxis(peek(F.softmax(logs, -1)), -2, 0)))


def _applied(matrix: Variable, vector: Variable) -> Variable:
    return F.matmul(matrix, vector[..., None])[..., 0]


class MultivariateNormal(Family):
    """The Gaussian with mean `loc` and covariance ``scale_tril @ scale_tril.T``.

    Only the lower triangle of `scale_tril` is read.
    """

    names, support, event_ndim = ("loc", "scale_tril"), "real", 1

    def __init__(self, loc: Operand, *, scale_tril: Operand | None = None) -> None:
        if scale_tril is None:
            raise ValueError("Pass scale_tril, which is the `cholesky` of the covariance.")
        self.loc, self.scale_tril = parameters(loc, scale_tril)
        if not self.loc.ndim or self.scale_tril.shape[-2:] != (self.d, self.d):
            raise ValueError(
                f"loc (..., d) and scale_tril (..., d, d) do not fit {self.loc.shape} and "
                f"{self.scale_tril.shape}."
            )

    @property
    def d(self) -> int:
        """The length of an outcome."""
        return self.loc.shape[-1]

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.loc.shape[:-1], self.scale_tril.shape[:-2])

    @property
    def _factor(self) -> Variable:
        return replaced(self.scale_tril, self.xp.tri(self.d) == 0, 0)

    @property
    def _whitener(self) -> Variable:
        return Inv().apply((self._factor,))[0]

    @property
    def _log_volume(self) -> Variable:
        return F.sum(F.log(abs(F.diagonal(self.scale_tril, 0, -2, -1))), -1)

    @property
    def mean(self) -> Variable:
        return F.broadcast_to(self.loc, (*self.batch_shape, self.d))

    @property
    def covariance(self) -> Variable:
        factor = self._factor
        square = F.matmul(factor, factor, transb=True)
        return F.broadcast_to(square, (*self.batch_shape, self.d, self.d))

    @property
    def variance(self) -> Variable:
        return F.diagonal(self.covariance, 0, -2, -1)

    @property
    def entropy(self) -> Variable:
        return self._for_batch(self._log_volume + self.d * (0.5 + LOG_SQRT_TAU))

    def log_prob(self, x: Operand) -> Variable:
        z = _applied(self._whitener, self._value(x) - self.loc)
        return -0.5 * F.sum(z * z, -1) - self._log_volume - self.d * LOG_SQRT_TAU

    def sample_n(self, n: int) -> Variable:
        return self.loc + _applied(self._factor, self._noise("standard_normal", n))


def _of_the_parts(name: str) -> Any:
    return property(lambda self: getattr(self.distribution, name))


def _over_the_parts(name: str, reduction: Any) -> Any:
    def method(self: Independent, x: Operand) -> Any:
        return reduction(getattr(self.distribution, name)(x), self._axes)

    return method


class Independent(Distribution):
    """Treats the last batch axes of `distribution` as the parts of one outcome.

    Args:
        reinterpreted_batch_ndims: How many axes; by default all but the first.

    >>> from kusari.distributions import Normal
    >>> Independent(Normal(np.zeros((8, 3)), 1.0)).log_prob(np.zeros((8, 3))).shape
    (8,)
    """

    def __init__(
        self, distribution: Distribution, reinterpreted_batch_ndims: int | None = None
    ) -> None:
        available = len(distribution.batch_shape)
        count = (
            max(available - 1, 0)
            if reinterpreted_batch_ndims is None
            else reinterpreted_batch_ndims
        )
        if not 0 <= count <= available:
            raise ValueError(
                f"reinterpreted_batch_ndims is {count}, but the batch has the shape "
                f"{distribution.batch_shape}."
            )
        self.distribution, self.reinterpreted_batch_ndims = distribution, count
        self._kept, self._axes = available - count, tuple(range(-count, 0))

    params, support, xp = map(_of_the_parts, ("params", "support", "xp"))
    mean, mode, stddev, variance = map(_of_the_parts, ("mean", "mode", "stddev", "variance"))
    log_prob = _over_the_parts("log_prob", F.sum)
    log_cdf = _over_the_parts("log_cdf", F.sum)
    log_survival_function = _over_the_parts("log_survival_function", F.sum)
    prob = _over_the_parts("prob", F.prod)
    cdf = _over_the_parts("cdf", F.prod)
    survival_function = _over_the_parts("survival_function", F.prod)

    @property
    def batch_shape(self) -> Shape:
        return self.distribution.batch_shape[: self._kept]

    @property
    def event_shape(self) -> Shape:
        return (*self.distribution.batch_shape[self._kept :], *self.distribution.event_shape)

    @property
    def entropy(self) -> Variable:
        return F.sum(self.distribution.entropy, self._axes)

    @property
    def covariance(self) -> Variable:
        """A block-diagonal matrix, over the flattened outcome."""
        parts = math.prod(self.distribution.batch_shape[self._kept :])
        size = math.prod(self.distribution.event_shape)
        blocks = F.reshape(self.distribution.covariance, (*self.batch_shape, parts, size, 1, size))
        matrix = replaced(blocks, self.xp.eye(parts)[:, None, :, None] == 0, 0)
        return F.reshape(matrix, (*self.batch_shape, parts * size, parts * size))

    def sample_n(self, n: int) -> Any:
        return self.distribution.sample_n(n)
