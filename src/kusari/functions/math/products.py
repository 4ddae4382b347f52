"""Products of matrices and of stacks of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.array.shapes import Cast, Reshape, reshape
from kusari.kernels import products
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType, expect_broadcast_shapes

__all__ = ["batch_matmul", "matmul"]


class MatMul(Op):
    """``a @ b``, after transposing either. A vector is a row on the left, a column on the right."""

    fresh_grads = True

    def __init__(self, transa: bool = False, transb: bool = False) -> None:
        self.transa, self.transb = transa, transb

    def _matrices(self, a: Any, b: Any) -> tuple[Any, Any, bool, bool]:
        """Return the operands with two axes or more, and whether each is to be transposed."""
        return (
            a.reshape(1, len(a)) if a.ndim == 1 else a,
            b.reshape(len(b), 1) if b.ndim == 1 else b,
            self.transa and a.ndim > 1,
            self.transb and b.ndim > 1,
        )

    def check(self, a: Array, b: Array) -> None:
        if a.dtype.kind != "f" or b.dtype.kind != "f" or not (a.ndim and b.ndim):
            raise InvalidType("matmul needs float arrays with at least one axis.")
        left, right, transa, transb = self._matrices(a, b)
        columns, rows = left.shape[-2 if transa else -1], right.shape[-1 if transb else -2]
        if columns != rows:
            raise InvalidType(
                f"a {a.shape} with transa={self.transa} has {columns} columns, but b {b.shape} "
                f"with transb={self.transb} has {rows} rows. Is one of them transposed?"
            )
        if a.shape[:-2] != b.shape[:-2]:
            expect_broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        a, b, transa, transb = self._matrices(*inputs)
        if a.dtype != b.dtype:
            widest = max(a.dtype, b.dtype)
            a, b = a.astype(widest, copy=False), b.astype(widest, copy=False)
        y = products.matmul(
            a.swapaxes(-1, -2) if transa else a, b.swapaxes(-1, -2) if transb else b
        )
        if inputs[0].ndim == 1:
            y = y[..., 0, :]
        return (y[..., 0] if inputs[1].ndim == 1 else y,)

    def vjp(self, needs: Sequence[int], gy: Any, a: Any, b: Any) -> Sequence[Any]:
        left, right, transa, transb = self._matrices(a, b)
        if b.ndim == 1:
            gy = gy.reshape((*gy.shape, 1))
        if a.ndim == 1:
            gy = gy.reshape((*gy.shape[:-1], 1, gy.shape[-1]))
        ga = gb = None
        if 0 in needs:
            ga = (
                MatMul(transb, True).on(right, gy)
                if transa
                else MatMul(False, not transb).on(gy, right)
            )
            ga = _like(ga, left.shape, a)
        if 1 in needs:
            gb = MatMul(True, transa).on(gy, left) if transb else MatMul(not transa).on(left, gy)
            gb = _like(gb, right.shape, b)
        return ga, gb

    def multiply_adds(self, inputs: Arrays, y: Array) -> int:
        return y.size * inputs[0].shape[-2 if self.transa and inputs[0].ndim > 1 else -1]

    def to_graph(self, g: Any, a: Any, b: Any) -> Any:
        def matrix(x: Any, transposed: bool, as_vector: tuple[int, int]) -> Any:
            if x.ndim == 1:
                return g.reshape(x, as_vector)
            return g.moveaxis(x, -1, -2) if transposed else x

        y = g("matmul", matrix(a, self.transa, (1, -1)), matrix(b, self.transb, (-1, 1)))
        return y if min(a.ndim, b.ndim) > 1 else g.reshape(y, g.shapes[0])


def _like(gradient: Any, matrix_shape: Shape, x: Any) -> Any:
    gradient = reduced_to(gradient, matrix_shape)
    if x.ndim == 1:
        gradient = Reshape(x.shape).on(gradient)
    return gradient if gradient.dtype == x.dtype else Cast(x.dtype).on(gradient)


def matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """Return ``a @ b`` by NumPy's rules, after swapping the last two axes of either if asked.

    Args:
        a: Floats, ``(..., m, k)``, or a vector.
        b: Floats, ``(..., k, n)``, or a vector. The leading axes of the two broadcast.
        transa: Swap the last two axes of `a` first.
        transb: Likewise for `b`.

    Returns:
        ``(..., m, n)``, without the axis that a vector lacks.

    >>> matmul(np.ones((5, 2, 3)), np.ones((4, 3)), transb=True).shape
    (5, 2, 4)
    """
    return MatMul(transa, transb).apply((a, b))[0]


@shares(matmul)
def batch_matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """Like `matmul`, but an operand ``(batch, n)`` is a batch of column vectors.

    Args:
        a: ``(batch, m, k)``, or ``(batch, m)`` for ``k = 1``.
        b: ``(batch, k, n)``, or ``(batch, k)`` for ``n = 1``.

    Returns:
        ``(batch, m, n)``.
    """
    a, b = (reshape(x, (*x.shape, 1)) if x.ndim == 2 else x for x in (a, b))
    if a.ndim != 3 or b.ndim != 3:
        raise InvalidType(f"batch_matmul takes 2 or 3 axes, not shapes {a.shape} and {b.shape}.")
    return matmul(a, b, transa, transb)
