"""The bilinear form of two inputs."""

from __future__ import annotations

import math

from kusari.autograd import Operand, Variable
from kusari.functions.array.shapes import reshape
from kusari.functions.checks import check_floats, check_ndim, check_shape
from kusari.functions.math.products import matmul
from kusari.utils.dtypes import widened

__all__ = ["bilinear"]


@widened
def bilinear(
    e1: Operand,
    e2: Operand,
    W: Operand,
    V1: Operand | None = None,
    V2: Operand | None = None,
    b: Operand | None = None,
) -> Variable:
    """Return ``einsum("ij,ik,jkl->il", e1, e2, W) + e1 @ V1 + e2 @ V2 + b``.

    Axes of `e1` and `e2` after the first are flattened. Give all of `V1`, `V2` and `b`, or none.

    Args:
        e1: ``(batch, left)``.
        e2: ``(batch, right)``.
        W: ``(left, right, outputs)``.
        V1: ``(left, outputs)``.
        V2: ``(right, outputs)``.
        b: ``(outputs,)``.

    Returns:
        ``(batch, outputs)``.

    >>> bilinear(np.ones((1, 2)), np.ones((1, 3)), np.ones((2, 3, 1)))
    variable([[6.]])
    """
    check_floats(e1, e2, W)
    check_ndim("W", W, 3, "(left, right, outputs)")
    e1, e2 = (reshape(e, (len(e), math.prod(e.shape[1:]))) for e in (e1, e2))
    batch, (left, right, outputs) = len(e1), W.shape
    check_shape("e1, flattened,", e1, (batch, left))
    check_shape("e2, flattened,", e2, (batch, right))
    partial = matmul(e1, reshape(W, (left, right * outputs))).reshape(batch, right, outputs)
    y = matmul(e2.reshape(batch, 1, right), partial).reshape(batch, outputs)
    if V1 is None and V2 is None and b is None:
        return y
    if V1 is None or V2 is None or b is None:
        raise ValueError("bilinear takes all of V1, V2 and b, or none of them.")
    check_floats(y, V1, V2, b)
    check_shape("V1", V1, (left, outputs))
    check_shape("V2", V2, (right, outputs))
    check_shape("b", b, (outputs,))
    return y + matmul(e1, V1) + matmul(e2, V2) + b
