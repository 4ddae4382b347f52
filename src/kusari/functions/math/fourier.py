"""Discrete Fourier transforms of complex arrays, given as real and imaginary parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.checks import check_axis, check_floats, check_shape
from kusari.functions.composition import Grads
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["fft", "ifft"]


class FFT(Op):
    def __init__(self, method: str) -> None:
        self._method = method

    def check(self, real: Array, imag: Array) -> None:
        check_floats(real, imag)
        check_axis(real, -1)
        check_shape("The imaginary part", imag, real.shape)

    def forward(self, inputs: Arrays) -> Arrays:
        real, imag = inputs
        y = getattr(get_array_module(real).fft, self._method)(real + 1j * imag)
        return y.real.astype(real.dtype), y.imag.astype(real.dtype)

    def vjp(self, needs: Sequence[int], real: Any, imag: Any) -> Grads:
        if real is None or imag is None:
            zeros = get_array_module(real, imag).zeros_like(peek(imag if real is None else real))
            real, imag = (zeros, imag) if real is None else (real, zeros)
        # The matrix is symmetric, so swapping the parts on both sides gives its adjoint.
        return FFT(self._method).on_all(imag, real)[::-1]


def fft(x: tuple[Operand, Operand]) -> tuple[Variable, ...]:
    """Return the discrete Fourier transform along the last axis.

    Args:
        x: The real and the imaginary part: a pair of float arrays of one shape.

    Returns:
        Such a pair, in the same shape.
    """
    real, imag = x
    return FFT("fft").apply((real, imag))


@shares(fft)
def ifft(x: tuple[Operand, Operand]) -> tuple[Variable, ...]:
    """Return the inverse of `fft`, which includes the division by the length."""
    real, imag = x
    return FFT("ifft").apply((real, imag))
