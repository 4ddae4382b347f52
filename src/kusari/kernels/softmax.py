"""Softmax and cross-entropy over the rows of a matrix. A label below 0 leaves its row out."""

from __future__ import annotations

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated, accelerated_as_is
from kusari.kernels.staging import wide_sum
from kusari.utils.array import Array


def _row_sums(x: Array) -> Array:
    return wide_sum(x, (1,)).astype(x.dtype)


def _centred(x: Array) -> Array:
    return x - x.max(1, keepdims=True) if x.size else x


@accelerated
def softmax(x: Array) -> Array:
    powers = get_array_module(x).exp(_centred(x))
    return powers / _row_sums(powers)


@accelerated
def softmax_grad(y: Array, gy: Array) -> Array:
    return y * (gy - _row_sums(y * gy))


@accelerated
def log_softmax(x: Array) -> Array:
    xp = get_array_module(x)
    centred = _centred(x)
    return centred - xp.log(_row_sums(xp.exp(centred))) if x.size else x.copy()


@accelerated
def log_softmax_grad(y: Array, gy: Array) -> Array:
    return gy - get_array_module(y).exp(y) * _row_sums(gy)


def _counted(x: Array, labels: Array) -> tuple[Array, Array]:
    """Return `x` with zeros in the rows left out, and a mask of the labelled elements."""
    xp = get_array_module(x)
    return xp.where(labels[:, None] < 0, 0, x), labels[:, None] == xp.arange(x.shape[1])


@accelerated
def cross_entropy(x: Array, labels: Array) -> Array:
    """Return minus the log-probability of each row's label."""
    x, labelled = _counted(x, labels)
    return get_array_module(x).where(labelled, -log_softmax(x), 0).sum(1)


@accelerated
def cross_entropy_grad(x: Array, labels: Array, gy: Array) -> Array:
    x, labelled = _counted(x, labels)
    return (softmax(x) - labelled) * get_array_module(x).where(labels < 0, 0, gy)[:, None]


@accelerated_as_is
def weighted_total(
    losses: Array, labels: Array, factors: Array | None, divisor: int | None
) -> tuple[Array, Array]:
    """Return the weighted sum of `losses`, and the weights.

    A weight is its label's factor, or 1, over `divisor`, or over the number of labels that count.
    """
    weights = (labels >= 0).astype(losses.dtype)
    count = weights.sum(dtype=np.float64) if divisor is None else divisor
    weights /= get_array_module(losses).maximum(count, 1)
    if factors is not None:
        weights *= factors[labels]
    return (losses * weights).sum(dtype=np.float64).astype(losses.dtype), weights
