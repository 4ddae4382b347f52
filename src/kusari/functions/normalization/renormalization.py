"""Batch renormalization (Ioffe, 2017)."""

from __future__ import annotations

from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.functions.normalization.batch import (
    BatchNormalization,
    batch_normalization,
    fixed_batch_normalization,
)
from kusari.kernels.layout import as_matrix
from kusari.kernels.normalization import column_moments
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import working_dtype

__all__ = ["batch_renormalization", "fixed_batch_renormalization"]


@shares(batch_normalization)
def batch_renormalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    rmax: float,
    dmax: float,
    eps: float = 2e-5,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    decay: float = 0.9,
    update_statistics: bool = False,
) -> Variable:
    """`batch_normalization`, corrected towards what the running statistics would give.

    The standardized values are scaled by r and shifted by d, which count as constants.

    Args:
        x: ``(batch, *gamma.shape, ...)``.
        rmax: r is clipped to between ``1 / rmax`` and `rmax`.
        dmax: d is clipped to between ``-dmax`` and `dmax`.
        running_mean: The running means, in the shape of `gamma`. They are required.
        running_var: The running variances, likewise.
        update_statistics: Move the running statistics towards the batch's, in place.
    """
    if running_mean is None or running_var is None:
        raise TypeError("batch_renormalization needs running_mean and running_var.")
    array, gamma = peek(x), as_variable(gamma)
    BatchNormalization(eps, running_mean, running_var).check(array, peek(gamma), peek(beta))
    wide = working_dtype(x.dtype)
    columns = as_matrix(x.shape, tuple(range(1, 1 + gamma.ndim)))(array).astype(wide, copy=False)
    mean, var = (moment.reshape(gamma.shape) for moment in column_moments(columns))
    running_std = (running_var.astype(wide) + eps) ** 0.5
    r = ((var + eps) ** 0.5 / running_std).clip(1 / rmax, rmax)
    d = ((mean - running_mean) / running_std).clip(-dmax, dmax)
    updated = (
        {"running_mean": running_mean, "running_var": running_var} if update_statistics else {}
    )
    return batch_normalization(x, gamma * r, gamma * d + beta, eps=eps, decay=decay, **updated)


@shares(fixed_batch_normalization)
def fixed_batch_renormalization(
    x: Operand, gamma: Operand, beta: Operand, mean: Operand, var: Operand, eps: float = 2e-5
) -> Variable:
    """The same as `fixed_batch_normalization`.

    Args:
        x: ``(batch, *gamma.shape, ...)``.
    """
    return fixed_batch_normalization(x, gamma, beta, mean, var, eps)
