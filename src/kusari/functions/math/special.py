"""Error, normal and gamma functions. All but erf, erfc and ndtr need the `scipy` extra."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.array.shapes import Cast
from kusari.functions.checks import check_floats, check_integers
from kusari.functions.composition import Grads
from kusari.functions.elementwise import Elementwise
from kusari.functions.math.arithmetic import scaled, times
from kusari.functions.math.exponential import Exp
from kusari.functions.shared_docs import ELEMENTWISE, PAIRWISE
from kusari.kernels import activation
from kusari.kernels.elementary import elementary
from kusari.kernels.special import special
from kusari.utils import force_array
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import cast_like
from kusari.utils.type_check import expect_broadcast_shapes

__all__ = [
    "digamma",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "lgamma",
    "log_ndtr",
    "ndtr",
    "ndtri",
    "polygamma",
    "zeta",
]


_ERF_SLOPE = 2 / math.sqrt(math.pi)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


def _bell(x: Any, rate: float, peak: float) -> Any:
    return scaled(Exp().on(times(scaled(x, rate), x)), peak)


class _Special(Elementwise):
    """The function of ``scipy.special`` called `name`, whose derivative is `slope`."""

    name: str
    slope: Callable[..., Any]
    retains: Any = "x"
    least_dtype = "float64"  # in less, most slopes overflow or cancel in the tails

    def kernel(self, x: Array) -> Array:
        return elementary(self.name, x)

    def vjp(self, needs: Sequence[int], gy: Any, retained: Any) -> Grads:
        dtype = np.promote_types(gy.dtype, self.least_dtype)
        slope = self.slope(Cast(dtype).on(retained))
        return (cast_like(times(Cast(dtype).on(gy), slope), gy),)


class Erf(_Special):
    graph_op = "erf"
    name, least_dtype = "erf", "float32"

    def kernel(self, x: Array) -> Array:
        return activation.erf(x)

    def slope(self, x: Any) -> Any:
        return _bell(x, -1, _ERF_SLOPE)


class Erfc(_Special):
    graph_op = "erfc"
    name, least_dtype = "erfc", "float32"

    def slope(self, x: Any) -> Any:
        return _bell(x, -1, -_ERF_SLOPE)


class Erfcx(_Special):
    name = "erfcx"

    def slope(self, x: Any) -> Any:
        return 2 * x * Erfcx().on(x) - _ERF_SLOPE


class ErfInv(_Special):
    name, least_dtype = "erfinv", "float32"
    retains = "y"

    def slope(self, y: Any) -> Any:
        return _bell(y, 1, 1 / _ERF_SLOPE)


class ErfcInv(_Special):
    name, least_dtype = "erfcinv", "float32"
    retains = "y"

    def slope(self, y: Any) -> Any:
        return _bell(y, 1, -1 / _ERF_SLOPE)


class Ndtr(_Special):
    graph_op = "ndtr"
    name, least_dtype = "ndtr", "float32"

    def slope(self, x: Any) -> Any:
        return _bell(x, -0.5, _NORMAL_PEAK)


class Ndtri(_Special):
    name, least_dtype = "ndtri", "float32"
    retains = "y"

    def slope(self, y: Any) -> Any:
        return _bell(y, 0.5, 1 / _NORMAL_PEAK)


class LogNdtr(_Special):
    name, least_dtype = "log_ndtr", "float32"

    def slope(self, x: Any) -> Any:
        return _LogNdtrSlope().on(x)


class _LogNdtrSlope(_Special):
    def kernel(self, x: Array) -> Array:
        return 2 * _NORMAL_PEAK / elementary("erfcx", force_array(-x / math.sqrt(2)))

    def slope(self, x: Any) -> Any:
        y = _LogNdtrSlope().on(x)
        return -y * (x + y)


class LGamma(_Special):
    name, least_dtype = "gammaln", "float32"

    def slope(self, x: Any) -> Any:
        return DiGamma().on(x)


class DiGamma(_Special):
    name, least_dtype = "digamma", "float32"

    def slope(self, x: Any) -> Any:
        return PolyGamma().on(get_array_module(x).array(1), x)


class PolyGamma(Op):
    """Inputs: n, x."""

    def check(self, n: Array, x: Array) -> None:
        check_integers("n", n)
        check_floats(x)
        expect_broadcast_shapes(n.shape, x.shape)

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        n, x = inputs
        if type(x) is not np.ndarray or x.dtype != np.float32 or n.ndim or not 0 < n < 8:
            return (special("polygamma", n, x),)
        if n == 1:
            return (elementary("trigamma", x),)
        factor = (-1) ** (int(n) + 1) * math.factorial(int(n))
        return (scaled(elementary("zeta", np.array(n + 1, x.dtype), x), factor),)

    def vjp(self, needs: Sequence[int], gy: Any, n: Any, x: Any) -> Grads:
        return None, reduced_to(gy * PolyGamma().on(force_array(peek(n) + 1), x), x.shape)


class Zeta(Elementwise):
    retains = "x"

    def __init__(self, x: Any) -> None:
        self._x = x

    def kernel(self, q: Array) -> Array:
        if type(q) is np.ndarray and q.dtype == np.float32 and type(self._x) in (int, float):
            return elementary("zeta", np.array(self._x, q.dtype), q)
        return special("zeta", self._x, q)

    def vjp(self, needs: Sequence[int], gy: Any, q: Any) -> Grads:
        exponent = get_array_module(q).asarray(self._x, q.dtype)
        return (reduced_to(-gy * Zeta(self._x + 1).on(q) * exponent, q.shape),)


@shares(ELEMENTWISE)
def erf(x: Operand) -> Variable:
    """Return the error function."""
    return Erf().apply((x,))[0]


@shares(ELEMENTWISE)
def erfc(x: Operand) -> Variable:
    """Return ``1 - erf(x)``, without losing digits at large `x`."""
    return Erfc().apply((x,))[0]


@shares(ELEMENTWISE)
def erfcx(x: Operand) -> Variable:
    """Return ``exp(x * x) * erfc(x)``, without overflow at large `x`."""
    return Erfcx().apply((x,))[0]


@shares(ELEMENTWISE)
def erfinv(x: Operand) -> Variable:
    """Return the inverse of `erf`."""
    return ErfInv().apply((x,))[0]


@shares(ELEMENTWISE)
def erfcinv(x: Operand) -> Variable:
    """Return the inverse of `erfc`."""
    return ErfcInv().apply((x,))[0]


@shares(ELEMENTWISE)
def ndtr(x: Operand) -> Variable:
    """Return the cumulative distribution function of the standard normal."""
    return Ndtr().apply((x,))[0]


@shares(ELEMENTWISE)
def ndtri(x: Operand) -> Variable:
    """Return the inverse of `ndtr`."""
    return Ndtri().apply((x,))[0]


@shares(ELEMENTWISE)
def log_ndtr(x: Operand) -> Variable:
    """Return ``log(ndtr(x))``, which stays exact far into the left tail."""
    return LogNdtr().apply((x,))[0]


@shares(ELEMENTWISE)
def lgamma(x: Operand) -> Variable:
    """Return the logarithm of the absolute value of the gamma function."""
    return LGamma().apply((x,))[0]


@shares(ELEMENTWISE)
def digamma(x: Operand) -> Variable:
    """Return the derivative of `lgamma`."""
    return DiGamma().apply((x,))[0]


@shares(PAIRWISE)
def polygamma(n: Operand | int, x: Operand) -> Variable:
    """Return the `n`-th derivative of `digamma`.

    Args:
        n: An integer, or an array of them that broadcasts with `x`.
        x: Floats of any shape.
    """
    return PolyGamma().apply((get_array_module(x).asarray(peek(n)), x))[0]


def zeta(x: Array | float, q: Operand) -> Variable:
    """Return Hurwitz's zeta function, the sum of ``(q + k) ** -x`` over k from 0 on.

    Args:
        x: The exponent, above 1: a number or an array. It has no gradient.
        q: Floats of any shape.

    Returns:
        The result for each element, in the shape and dtype of `q`.
    """
    if isinstance(x, Variable):
        raise TypeError("zeta has a derivative in q only. Pass x as a number or an array.")
    return Zeta(x).apply((q,))[0]
