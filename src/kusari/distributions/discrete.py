"""Distributions of counts and choices. Their samples have no gradient."""

from __future__ import annotations

import math

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.distributions.base import Family, parameters, require_one
from kusari.distributions.edges import log, log_complement, replaced, weighted
from kusari.functions.checks import check_indexes, check_integers, refuse_any
from kusari.utils.array import Array, Shape


class Bernoulli(Family):
    """1 with the probability `p`, or ``sigmoid(logit)``, and otherwise 0.

    Args:
        binary_check: Give other outcomes no probability. By default `log_prob` and `prob`
            interpolate, which suits grey levels as targets.
    """

    names, support = ("logit",), "{0, 1}"

    def __init__(
        self,
        p: Operand | float | None = None,
        logit: Operand | float | None = None,
        binary_check: bool = False,
    ) -> None:
        require_one(p=p, logit=logit)
        self._is_logit, self.binary_check = p is None, binary_check
        (self._given,) = parameters(logit if p is None else p)

    @property
    def p(self) -> Variable:
        return F.sigmoid(self._given) if self._is_logit else self._given

    @property
    def logit(self) -> Variable:
        return self._given if self._is_logit else log(self.p) - log_complement(self.p)

    @property
    def _q(self) -> Variable:
        return F.sigmoid(-self._given) if self._is_logit else 1 - self._given

    @property
    def _logs(self) -> tuple[Variable, Variable]:
        """The logarithms of the probabilities of 1 and of 0."""
        if self._is_logit:
            return -F.softplus(-self._given), -F.softplus(self._given)
        return log(self.p), log_complement(self.p)

    @property
    def mean(self) -> Variable:
        return self.p

    @property
    def variance(self) -> Variable:
        return self.p * self._q

    @property
    def entropy(self) -> Variable:
        log_p, log_q = self._logs
        return -weighted(self.p, log_p) - weighted(self._q, log_q)

    def _if_binary(self, y: Variable, x: Variable, otherwise: float) -> Variable:
        return replaced(y, (peek(x) != 0) & (peek(x) != 1), otherwise) if self.binary_check else y

    def log_prob(self, x: Operand) -> Variable:
        x, (log_p, log_q) = self._value(x), self._logs
        return self._if_binary(weighted(x, log_p) + weighted(1 - x, log_q), x, -math.inf)

    def prob(self, x: Operand) -> Variable:
        x = self._value(x)
        return self._if_binary(x * self.p + (1 - x) * self._q, x, 0)

    def sample_n(self, n: int) -> Variable:
        p = peek(self.p).astype(np.float64)
        return as_variable(self._given.xp.random.binomial(1, p, (n, *p.shape)))


class _Choice(Family):
    """One of several classes, whose probabilities lie along the last axis."""

    names, event_ndim = ("p",), 1

    def __init__(
        self, p: Operand | float | None = None, *, logit: Operand | float | None = None
    ) -> None:
        require_one(p=p, logit=logit)
        self._is_logit = p is None
        (self._given,) = parameters(logit if p is None else p)

    @property
    def p(self) -> Variable:
        return F.softmax(self._given, -1) if self._is_logit else self._given

    @property
    def log_p(self) -> Variable:
        return F.log_softmax(self._given, -1) if self._is_logit else log(self._given)

    @property
    def batch_shape(self) -> Shape:
        return self._given.shape[:-1]

    @property
    def entropy(self) -> Variable:
        return -F.sum(weighted(self.p, self.log_p), -1)

    def _classes(self, n: int) -> Array:
        xp, bounds = self._given.xp, peek(self.p).cumsum(-1, np.float64)
        totals = bounds[..., -1:]
        refuse_any(
            ~(abs(totals - 1) < 0.01),
            lambda: ValueError(
                f"p must sum to 1, but sums to {totals.min()} up to {totals.max()}."
            ),
        )
        points = xp.moveaxis(xp.random.random_sample((*self.batch_shape, n)), -1, 0)
        return xp.ascontiguousarray((points[..., None] >= bounds / totals).sum(-1))


class Categorical(_Choice):
    """The number of a class, chosen with the probabilities `p` or ``softmax(logit)``.

    >>> Categorical(np.array([0.25, 0.75])).prob(np.array([1, 0]))
    variable([0.75, 0.25])
    """

    event_shape = ()

    def log_prob(self, x: Operand) -> Variable:
        xp, log_p = self._given.xp, self.log_p
        classes = xp.asarray(peek(x))
        if classes.dtype.kind == "f" and (classes % 1 == 0).all():
            classes = classes.astype(np.int64)
        check_integers("x", classes)
        check_indexes("x", classes, log_p.shape[-1])
        return log_p[(*xp.ix_(*map(xp.arange, self.batch_shape)), classes)]

    def sample_n(self, n: int) -> Variable:
        return as_variable(self._classes(n))


class OneHotCategorical(_Choice):
    """Like `Categorical`, but an outcome is a vector with a 1 at the class."""

    @property
    def mean(self) -> Variable:
        return self.p

    @property
    def variance(self) -> Variable:
        return self.p * (1 - self.p)

    def log_prob(self, x: Operand) -> Variable:
        return F.sum(weighted(self._value(x), self.log_p), -1)

    def sample_n(self, n: int) -> Variable:
        return self._value(self._classes(n)[..., None] == self.xp.arange(*self.event_shape))


class Geometric(Family):
    """The number of trials up to and including the first success, which has probability `p`."""

    names, support = ("p",), "positive integer"

    def __init__(self, p: Operand | float) -> None:
        (self.p,) = parameters(p)

    @property
    def mean(self) -> Variable:
        return 1 / self.p

    @property
    def variance(self) -> Variable:
        return (1 - self.p) / self.p**2

    def log_prob(self, x: Operand) -> Variable:
        x = self._value(x)
        inside = weighted(x - 1, log_complement(self.p)) + F.log(self.p)
        return replaced(inside, peek(x) < 1, -math.inf)

    def sample_n(self, n: int) -> Variable:
        return self._noise("geometric", n, self.p)


class Poisson(Family):
    """The number of independent events, of which `lam` are expected."""

    names, support = ("lam",), "non negative integer"

    def __init__(self, lam: Operand | float) -> None:
        (self.lam,) = parameters(lam)

    @property
    def mean(self) -> Variable:
        return self.lam

    @property
    def variance(self) -> Variable:
        return self.lam

    def log_prob(self, x: Operand) -> Variable:
        x = self._value(x)
        outside = peek(x) < 0
        # The three terms grow with x and nearly cancel.
        count, lam = (F.cast(v, np.float64) for v in (replaced(x, outside, 0), self.lam))
        inside = weighted(count, log(lam)) - lam - F.lgamma(count + 1)
        return replaced(F.cast(inside, self._dtype), outside, -math.inf)

    def sample_n(self, n: int) -> Variable:
        return self._noise("poisson", n, self.lam)
