"""Scaling, shifting and blending."""

from __future__ import annotations

from kusari.autograd import Operand, Variable, as_variable
from kusari.functions.array.shapes import reshape
from kusari.functions.checks import check_floats, check_shape
from kusari.functions.shared_docs import ELEMENTWISE
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType

__all__ = ["bias", "linear_interpolate", "scale"]


def _aligned(x: Operand, y: Operand, axis: int) -> Variable:
    """Give `y` axes of length 1 so that its first axis meets `axis` of `x`."""
    start = axis + x.ndim if axis < 0 else axis
    lengths = x.shape[start : start + y.ndim] if start >= 0 else ()
    if len(lengths) != y.ndim or any(
        n not in (1, length) for n, length in zip(y.shape, lengths, strict=True)
    ):
        raise InvalidType(f"y {y.shape} must match the axes of x {x.shape} from axis {axis} on.")
    return reshape(y, (1,) * start + y.shape + (1,) * (x.ndim - start - y.ndim))


@shares(ELEMENTWISE)
def scale(x: Operand, y: Operand, axis: int = 1) -> Variable:
    """Multiply `x` by `y`, whose axes are those of `x` from `axis` on.

    Args:
        y: Factors. Each length is that of the matching axis of `x`, or 1.
        axis: The axis of `x` that matches the first of `y`.

    >>> scale(np.ones((8, 3, 5, 5)), np.ones(3)).shape
    (8, 3, 5, 5)
    """
    product: Variable = x * _aligned(x, y, axis)
    return product


@shares(scale)
def bias(x: Operand, y: Operand, axis: int = 1) -> Variable:
    """Add to `x` the array `y`, whose axes are those of `x` from `axis` on.

    Args:
        y: Offsets. Each length is that of the matching axis of `x`, or 1.
    """
    total: Variable = x + _aligned(x, y, axis)
    return total


@shares(ELEMENTWISE)
def linear_interpolate(p: Operand, x: Operand, y: Operand) -> Variable:
    """Return ``p * x + (1 - p) * y``.

    Args:
        p: The weight of `x`, for each element.
        x: Floats in the shape and dtype of `p`.
        y: Likewise.
    """
    check_floats(p, x, y)
    check_shape("x", x, p.shape)
    check_shape("y", y, p.shape)
    weight = as_variable(p)
    return weight * x + (1 - weight) * y
