"""Decorrelated batch normalization (Huang et al., 2018)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, as_variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.configuration import config
from kusari.functions.array.shapes import cast
from kusari.functions.checks import check_axis, check_floats, check_shape
from kusari.functions.math.products import matmul
from kusari.functions.math.sums import sum
from kusari.functions.normalization.lone_values import warn_of_lone_values
from kusari.functions.shared_docs import NORMALIZING
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import cast_like, widened
from kusari.utils.type_check import InvalidType

__all__ = ["decorrelated_batch_normalization", "fixed_decorrelated_batch_normalization"]


def _flipped(matrices: Any) -> Any:
    return matrices.transpose(0, 2, 1)


class _Lyapunov(Op):
    """Solves ``P @ X + X @ P = R`` for a stack of symmetric, positive definite P."""

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = self._output_indexes_to_retain = (0,)
        P, R = inputs
        values, U = get_array_module(P).linalg.eigh(P)
        return (U @ (_flipped(U) @ R @ U / (values[:, None] + values[..., None])) @ _flipped(U),)

    def vjp(self, needs: Sequence[int], g: Any, P: Any, X: Any) -> Sequence[Any]:
        gR = _Lyapunov().on(P, g)
        return -(gR @ _flipped(X) + _flipped(X) @ gR), gR


class _InverseSqrt(Op):
    """``(C + eps * I) ** -0.5``. Unlike eigenvectors, it is smooth where eigenvalues coincide."""

    def __init__(self, eps: float) -> None:
        self.eps = eps

    def forward(self, inputs: Arrays) -> Arrays:
        self._output_indexes_to_retain = (0,)
        xp = get_array_module(*inputs)
        values, U = xp.linalg.eigh(inputs[0])
        return (U * (xp.maximum(values[:, None], 0) + self.eps) ** -0.5 @ _flipped(U),)

    def vjp(self, needs: Sequence[int], g: Any, P: Any) -> Sequence[Any]:
        square = P @ P
        return (_Lyapunov().on(P, -(square @ g @ square)),)


def _by_group(x: Operand, groups: int) -> Variable:
    """Return ``(groups, channels of one, observations)``."""
    check_floats(x)
    check_axis(x, 1)
    batch, channels, *spatial = x.shape
    if groups < 1 or channels % groups:
        raise InvalidType(f"x {x.shape} has {channels} channels, which make no {groups} groups.")
    rows = as_variable(x).transpose(1, 0, *range(2, x.ndim))
    return rows.reshape(groups, channels // groups, batch * math.prod(spatial))


def _projected(centred: Variable, projection: Operand, x: Operand) -> Variable:
    y = matmul(cast_like(projection, centred), centred)
    return y.reshape(x.shape[1], len(x), *x.shape[2:]).transpose(1, 0, *range(2, x.ndim))


@widened
def _whitened(x: Operand, groups: int, eps: float) -> tuple[Variable, Array, Array]:
    rows = _by_group(x, groups)
    count = max(rows.shape[2], 1)
    mean = sum(rows, 2, keepdims=True) / count
    centred = rows - mean
    precise = cast(centred, np.float64)  # small eigenvalues decide the result
    projection = _InverseSqrt(eps).on(matmul(precise, precise, transb=True) / count)
    return _projected(centred, projection, x), peek(mean)[..., 0], peek(projection)


@shares(NORMALIZING)
def decorrelated_batch_normalization(
    x: Operand,
    *,
    groups: int = 16,
    eps: float = 2e-5,
    running_mean: Array | None = None,
    running_projection: Array | None = None,
    decay: float = 0.9,
) -> Variable:
    """Whiten each of `groups` runs of channels by the batch's own covariance (ZCA).

    Args:
        x: ``(batch, channels, ...)``.
        groups: Must divide the channels.
        eps: Added to the covariance's diagonal.
        running_mean: ``(groups, size)``, where size is ``channels // groups``. Updated in place.
        running_projection: ``(groups, size, size)``. Updated in place.
    """
    y, mean, projection = _whitened(x, groups, eps)
    count = len(x) * math.prod(x.shape[2:])
    if count == 1:
        way_out = "Use a larger batch, or predict under using_config('train', False)."
        warn_of_lone_values("Decorrelated batch normalization", "channel", way_out)
    updates = {
        "running_mean": (running_mean, mean),
        "running_projection": (running_projection, projection * (count / max(count - 1, 1))),
    }
    for name, (running, value) in updates.items():
        if running is not None:
            check_shape(name, running, value.shape)
    for running, value in updates.values():
        if running is not None and count and not config.in_recomputing:
            running += (1 - decay) * (value - running)
    return y


@widened
@shares(decorrelated_batch_normalization)
def fixed_decorrelated_batch_normalization(
    x: Operand, mean: Operand, projection: Operand, groups: int = 16
) -> Variable:
    """Like `decorrelated_batch_normalization`, but with the given statistics.

    Args:
        mean: ``(groups, size)``, where size is ``channels // groups``.
        projection: The whitening matrices, ``(groups, size, size)``.
    """
    rows = _by_group(x, groups)
    size = rows.shape[1]
    check_shape("mean", mean, (groups, size))
    check_shape("projection", projection, (groups, size, size))
    return _projected(rows - cast_like(mean, rows)[..., None], projection, x)
