"""What every distribution offers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.backend import get_array_module, is_array
from kusari.configuration import get_dtype
from kusari.utils.array import Shape


class Distribution:
    """A batch of probability distributions, differentiable in their parameters.

    A sample has the shape ``sample_shape + batch_shape + event_shape``, and its `log_prob` the
    shape ``sample_shape + batch_shape``. A subclass writes `sample_n` and whichever other members
    it can; the rest raise NotImplementedError.
    """

    def _lacks(self, name: str) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no {name}.")

    @property
    def batch_shape(self) -> Shape:
        """The shape of the batch of independent distributions."""
        return tuple(self._lacks("batch_shape"))

    @property
    def event_shape(self) -> Shape:
        """The shape of one outcome of one distribution."""
        return tuple(self._lacks("event_shape"))

    @property
    def params(self) -> Any:
        """The parameters, by name."""
        return self._lacks("params")

    @property
    def support(self) -> Any:
        """The possible outcomes, in words."""
        return self._lacks("support")

    @property
    def xp(self) -> Any:
        """The array module of the parameters."""
        return get_array_module(*self.params.values())

    @property
    def mean(self) -> Any:
        """The expected value of a sample."""
        return self._lacks("mean")

    @property
    def mode(self) -> Any:
        """The most likely value."""
        return self._lacks("mode")

    @property
    def variance(self) -> Any:
        """The variance of each element of a sample."""
        return self._lacks("variance")

    @property
    def stddev(self) -> Any:
        """The square root of `variance`."""
        return F.sqrt(self.variance)

    @property
    def covariance(self) -> Any:
        """The covariance matrix of a sample."""
        return self._lacks("covariance")

    @property
    def entropy(self) -> Any:
        """The entropy, in nats."""
        return self._lacks("entropy")

    def log_prob(self, x: Operand) -> Any:
        """Return the logarithm of the density or probability at `x`; -inf outside the support."""
        return self._lacks("log_prob")

    def prob(self, x: Operand) -> Any:
        """Return the density or probability at `x`."""
        return F.exp(self.log_prob(x))

    def cdf(self, x: Operand) -> Any:
        """Return the probability of an outcome up to `x`."""
        return self._lacks("cdf")

    def icdf(self, x: Operand) -> Any:
        """Return the outcome whose `cdf` is `x`."""
        return self._lacks("icdf")

    def log_cdf(self, x: Operand) -> Any:
        """Return the logarithm of `cdf`."""
        return self._lacks("log_cdf")

    def survival_function(self, x: Operand) -> Any:
        """Return the probability of an outcome above `x`."""
        return self._lacks("survival_function")

    def log_survival_function(self, x: Operand) -> Any:
        """Return the logarithm of `survival_function`."""
        return self._lacks("log_survival_function")

    def perplexity(self, x: Operand) -> Any:
        return self._lacks("perplexity")

    def sample_n(self, n: int) -> Any:
        """Draw `n` samples, along a new first axis."""
        return self._lacks("sample_n")

    def sample(self, sample_shape: int | Sequence[int] = ()) -> Variable:
        """Draw samples from the array module's global random stream."""
        lengths: Any = sample_shape if np.ndim(sample_shape) else (sample_shape,)
        shape = tuple(map(operator.index, lengths))
        samples = self.sample_n(math.prod(shape))
        return F.reshape(samples, (*shape, *self.batch_shape, *self.event_shape))


def parameters(*values: Any) -> list[Variable]:
    """Return Variables. A number takes the dtype and device of the arrays beside it."""
    arrays = [x for x in values if isinstance(x, Variable) or is_array(x)]
    xp, dtype = get_array_module(*arrays), arrays[0].dtype if arrays else get_dtype()
    return [as_variable(xp.asarray(x, dtype) if np.isscalar(x) else x) for x in values]


def require_one(**alternatives: Any) -> None:
    """Require exactly one of the arguments not to be None."""
    if sum(value is not None for value in alternatives.values()) != 1:
        raise ValueError(f"Pass either {' or '.join(alternatives)}, and not both.")


class Family(Distribution):
    """Base of the built-in distributions, whose parameters broadcast together.

    Attributes:
        names: The attributes that make up `params`.
        event_ndim: How many of each parameter's last axes describe one distribution.
    """

    names: tuple[str, ...]
    event_ndim = 0

    @property
    def params(self) -> dict[str, Variable]:
        return {name: getattr(self, name) for name in self.names}

    @property
    def batch_shape(self) -> Shape:
        shapes = (x.shape[: x.ndim - self.event_ndim] for x in self.params.values())
        return np.broadcast_shapes(*shapes)

    @property
    def event_shape(self) -> Shape:
        shape: Shape = getattr(self, self.names[0]).shape
        return shape[len(shape) - self.event_ndim :]

    @property
    def _dtype(self) -> Any:
        return getattr(self, self.names[0]).dtype

    def _value(self, x: Any) -> Variable:
        """Return an outcome as a Variable of the parameters' dtype."""
        if not isinstance(x, Variable):
            return as_variable(self.xp.asarray(x, self._dtype))
        return x if x.dtype.kind == "f" else F.cast(x, self._dtype)

    def _for_batch(self, x: Variable) -> Variable:
        """Broadcast a quantity that depends on only some of the parameters."""
        return x if x.shape == self.batch_shape else F.broadcast_to(x, self.batch_shape)

    def _noise(self, name: str, n: int, *arguments: Variable) -> Variable:
        """Draw `n` constants for the whole batch with the random module's function `name`."""
        wide = (peek(x).astype(np.float64) for x in arguments)
        size = n, *self.batch_shape, *self.event_shape
        return self._value(getattr(self.xp.random, name)(*wide, size=size))
