"""Lengths of vectors."""

from __future__ import annotations

from kusari.autograd import Operand, Variable, as_variable
from kusari.functions.math import sums
from kusari.functions.math.exponential import square
from kusari.utils.dtypes import at_least_float32, cast_like
from kusari.utils.type_check import InvalidType

__all__ = ["batch_l2_norm_squared"]


def batch_l2_norm_squared(x: Operand) -> Variable:
    """Return the sum of squares of each example in the batch.

    Args:
        x: Floats, ``(batch, ...)``, with two axes or more.

    Returns:
        ``(batch,)``.
    """
    if x.ndim < 2:
        raise InvalidType(f"x needs a batch axis and at least one more, but has shape {x.shape}.")
    y: Variable = cast_like(
        sums.sum(square(at_least_float32(as_variable(x))), tuple(range(1, x.ndim))), x
    )
    return y
