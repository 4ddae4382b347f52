"""Penalties on features that vary together."""

from __future__ import annotations

from kusari.autograd import Operand, Variable, as_variable
from kusari.backend import get_array_module
from kusari.functions.checks import check_choice, check_floats, check_ndim, check_shape
from kusari.functions.linear_map import Masked
from kusari.functions.math.products import matmul
from kusari.functions.math.sums import sum
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import widened

__all__ = ["cross_covariance", "decov"]


def _centred(name: str, x: Operand) -> Variable:
    check_ndim(name, x, 2, "(batch, features)")
    return as_variable(x) - sum(x, 0) / max(len(x), 1)


def _penalty(covariance: Variable, reduce: str) -> Variable:
    check_choice("reduce", reduce, "half_squared_sum", "no")
    return covariance if reduce == "no" else sum(covariance * covariance) / 2


@widened
def cross_covariance(y: Operand, z: Operand, reduce: str = "half_squared_sum") -> Variable:
    """Return half the sum of the squared covariances between the columns of `y` and of `z`.

    Args:
        y: ``(batch, m)``.
        z: ``(batch, n)``.
        reduce: "half_squared_sum", or "no" for the covariances themselves.

    Returns:
        A scalar, or ``(m, n)`` with ``reduce="no"``.
    """
    check_floats(y, z)
    left, right = _centred("y", y), _centred("z", z)
    check_shape("z", z, (len(y), z.shape[1]))
    return _penalty(matmul(left, right, transa=True) / max(len(y), 1), reduce)


@widened
@shares(cross_covariance)
def decov(h: Operand, reduce: str = "half_squared_sum") -> Variable:
    """Like ``cross_covariance(h, h)``, but with zeros for the variances.

    Args:
        h: ``(batch, n)``.

    Returns:
        A scalar, or ``(n, n)`` with ``reduce="no"``.
    """
    centred = _centred("h", h)
    covariance = matmul(centred, centred, transa=True) / max(len(h), 1)
    return _penalty(Masked(get_array_module(h).eye(h.shape[1]) == 0).on(covariance), reduce)
