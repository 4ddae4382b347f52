"""Inverses, determinants and factorizations of square matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.axes import Swapaxes
from kusari.functions.array.selection import Masked
from kusari.functions.checks import check_floats, check_ndim
from kusari.functions.composition import Grads
from kusari.functions.math.products import MatMul
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import widened
from kusari.utils.type_check import InvalidType

__all__ = ["batch_det", "batch_inv", "cholesky", "det", "inv"]


@widened
def _linalg(a: Array, name: str) -> Array:
    xp = get_array_module(a)
    if xp is np:
        return np.asarray(getattr(np.linalg, name)(a))
    import cupyx

    with cupyx.errstate(linalg="ignore" if name == "det" else "raise"):
        return getattr(xp.linalg, name)(a)


class _OnSquareMatrices(Op):
    """Computes the function of ``numpy.linalg`` called `name`, on any stack of matrices."""

    name: str

    def check(self, a: Array) -> None:
        check_floats(a)
        if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise InvalidType(f"The last two axes must form square matrices, not {a.shape}.")

    def forward(self, inputs: Arrays) -> Arrays:
        self._output_indexes_to_retain = (0,)
        return (_linalg(inputs[0], self.name),)


class Inv(_OnSquareMatrices):
    name = "inv"

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        return (-MatMul(False, True).on(MatMul(True).on(y, gy), y),)


class BatchDet(_OnSquareMatrices):
    name = "det"

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0,)
        return super().forward(inputs)

    def vjp(self, needs: Sequence[int], gy: Any, a: Any, y: Any) -> Grads:
        return ((gy * y).reshape((*y.shape, 1, 1)) * Swapaxes(-1, -2).on(Inv().on(a)),)


class Cholesky(_OnSquareMatrices):
    name = "cholesky"

    def vjp(self, needs: Sequence[int], gy: Any, y: Any) -> Grads:
        xp, n = get_array_module(y), y.shape[-1]
        lower_half = xp.tri(n, dtype=y.dtype) - xp.eye(n, dtype=y.dtype) / 2
        inner = MatMul(True).on(y, Masked(lower_half > 0).on(gy)) * lower_half
        inverse = Inv().on(y)
        ga = MatMul().on(MatMul(True).on(inverse, inner), inverse)
        return ((ga + Swapaxes(-1, -2).on(ga)) / 2,)


def inv(a: Operand) -> Variable:
    """Return the inverse of a matrix. A singular one raises ValueError.

    Args:
        a: Floats, ``(n, n)``.

    Returns:
        ``(n, n)``.
    """
    check_ndim("a", a, 2)
    return Inv().apply((a,))[0]


def batch_inv(a: Operand) -> Variable:
    """Return the inverse of each matrix.

    Args:
        a: Floats, ``(batch, n, n)``.

    Returns:
        ``(batch, n, n)``.
    """
    check_ndim("a", a, 3, "(batch, n, n)")
    return Inv().apply((a,))[0]


@shares(inv)
def det(a: Operand) -> Variable:
    """Return the determinant of a matrix. The gradient at a singular one raises ValueError.

    Returns:
        A scalar.
    """
    check_ndim("a", a, 2)
    return BatchDet().apply((a,))[0]


@shares(batch_inv)
def batch_det(a: Operand) -> Variable:
    """Return the determinant of each matrix.

    Returns:
        ``(batch,)``.
    """
    check_ndim("a", a, 3, "(batch, n, n)")
    return BatchDet().apply((a,))[0]


def cholesky(a: Operand) -> Variable:
    """Return the lower triangular L with ``L @ L.T == a``, for a positive definite matrix.

    `a` is taken to be symmetric: only its lower triangle is read, and its gradient is symmetric.

    Args:
        a: Floats, ``(n, n)``.

    Returns:
        ``(n, n)``.
    """
    check_ndim("a", a, 2)
    return Cholesky().apply((a,))[0]
