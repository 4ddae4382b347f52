"""Batch, layer, instance and group normalization. Their weights have the rank of the input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import kusari.functions as F
from kusari.autograd import Variable, peek
from kusari.configuration import config
from kusari.nnp.functions.table import axis_of, check_ranks, function
from kusari.utils.array import Shape


def _shift_and_scale(given: Sequence[Variable], no_bias: bool, no_scale: bool) -> tuple[Any, Any]:
    if len(given) != 2 - no_bias - no_scale:
        raise ValueError(f"The inputs do not fit no_bias={no_bias} and no_scale={no_scale}.")
    return None if no_bias else given[0], None if no_scale else given[-1]


def _moments(x: Variable, axes: Shape) -> tuple[Variable, Variable]:
    mean = F.mean(x, axes, keepdims=True)
    return mean, F.mean(F.square(x - mean), axes, keepdims=True)


@function("BatchNormalization", untrained=slice(-2, None))
def _batch_normalization(
    x: Variable,
    *weights: Variable,
    axes: Shape,
    decay_rate: float,
    eps: float,
    batch_stat: bool,
    no_scale: bool,
    no_bias: bool,
    n_outputs: int,
) -> Any:
    if len(axes) != 1 or len(weights) < 2:
        raise ValueError(f"It needs a mean, a variance and one channel axis, not {axes}.")
    axis = axis_of(x, axes[0])
    wanted = tuple(n if i == axis else 1 for i, n in enumerate(x.shape))
    if any(weight.shape != wanted for weight in weights):
        raise ValueError(f"The weights must have the shape {wanted}.")
    *given, mean, var = (weight.reshape(-1) for weight in weights)
    beta, gamma = _shift_and_scale(given, no_bias, no_scale)
    beta = x.xp.zeros(mean.shape, x.dtype) if beta is None else beta
    gamma = x.xp.ones(mean.shape, x.dtype) if gamma is None else gamma
    others = tuple(i for i in range(x.ndim) if i != axis)
    if not batch_stat:
        return F.fixed_batch_normalization(x, gamma, beta, mean, var, eps, others)
    running = {"running_mean": peek(mean), "running_var": peek(var)} if config.train else {}
    y = F.batch_normalization(x, gamma, beta, eps=eps, decay=decay_rate, axis=others, **running)
    return (y, *_moments(x, others)) if n_outputs == 3 else y


@function(
    "FusedBatchNormalization",
    untrained=slice(3, 5),
    like=_batch_normalization,
    but=("no_scale", "no_bias"),
)
def _fused_batch_normalization(
    x: Variable, *operands: Variable, nonlinearity: str, **options: Any
) -> Any:
    if nonlinearity != "relu" or len(operands) > 5:
        raise ValueError(f"It takes up to six inputs and 'relu', not {nonlinearity!r}.")
    ys = _batch_normalization(x, *operands[:4], no_scale=False, no_bias=False, **options)
    y, *moments = ys if isinstance(ys, tuple) else (ys,)
    check_ranks(y, *operands[4:])
    return F.relu(sum(operands[4:], y)), *moments


def _standardized(
    x: Variable,
    weights: Sequence[Variable],
    groups: Variable,
    kept: Sequence[int],
    *,
    eps: float,
    no_scale: bool,
    no_bias: bool,
    n_outputs: int,
) -> Any:
    """Standardize `groups`, which is `x` in some shape, over the axes that are not `kept`."""
    check_ranks(x, *weights)
    beta, gamma = _shift_and_scale(weights, no_bias, no_scale)
    axes = tuple(axis for axis in range(groups.ndim) if axis not in kept)
    last = {(1,) * (x.ndim - 1) + x.shape[-1:]}
    if groups is x and axes == (x.ndim - 1,) and n_outputs == 1 and len(weights) == 2:  # noqa: SIM102
        if {beta.shape, gamma.shape} == last:
            return F.layer_normalization(x, gamma.reshape(-1), beta.reshape(-1), eps)
    mean, var = _moments(groups, axes)
    y = ((groups - mean) / F.sqrt(var + eps)).reshape(x.shape)
    y = y if gamma is None else y * gamma
    y = y if beta is None else y + beta
    return (y, mean, var) if n_outputs == 3 else y


@function("LayerNormalization", like=_standardized)
def _layer_normalization(x: Variable, *weights: Variable, batch_axis: Shape, **options: Any) -> Any:
    return _standardized(x, weights, x, [axis_of(x, axis) for axis in batch_axis], **options)


@function("InstanceNormalization", like=_standardized)
def _instance_normalization(
    x: Variable, *weights: Variable, channel_axis: int, batch_axis: Shape, **options: Any
) -> Any:
    return _layer_normalization(x, *weights, batch_axis=(*batch_axis, channel_axis), **options)


@function("GroupNormalization", like=_standardized)
def _group_normalization(
    x: Variable,
    *weights: Variable,
    num_groups: int,
    channel_axis: int,
    batch_axis: Shape,
    **options: Any,
) -> Any:
    axis = axis_of(x, channel_axis)
    if num_groups < 1 or x.shape[axis] % num_groups:
        raise ValueError(f"{x.shape[axis]} channels do not form {num_groups} groups.")
    split = num_groups, x.shape[axis] // num_groups
    groups = x.reshape(*x.shape[:axis], *split, *x.shape[axis + 1 :])
    batch = [axis_of(x, each) for each in batch_axis]
    kept = [axis, *(each + (each > axis) for each in batch)]
    return _standardized(x, weights, groups, kept, **options)
