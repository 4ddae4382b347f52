"""Sparse matrices in coordinate form, and their products with dense ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.axes import swapaxes
from kusari.functions.array.rearranging import scatter_add
from kusari.functions.array.shapes import cast
from kusari.functions.checks import check_choice, check_floats, check_indexes, check_ndim
from kusari.functions.composition import Grads
from kusari.functions.math.sums import Sum
from kusari.utils.array import Array, Shape
from kusari.utils.dtypes import working_dtype
from kusari.utils.extras import require
from kusari.utils.type_check import InvalidType

__all__ = ["sparse_matmul"]


def _sorted_by(positions: Array) -> bool:
    return bool(((positions[..., 1:] >= positions[..., :-1]) | (positions[..., 1:] < 0)).all())


class CooMatrix:
    """A sparse matrix, or a batch of them, as the values and positions of its entries.

    Args:
        data: The values, ``(entries,)`` or ``(batch, entries)``. Kept as the Variable `data`.
        row: Each entry's row, in the same shape; -1 marks padding.
        col: Each entry's column.
        shape: The rows and columns of one matrix.
        order: "C" if sorted by row, "F" if by column, or "other"; found out by default.
        requires_grad: Whether `data` gets a gradient.
    """

    def __init__(
        self,
        data: Array,
        row: Array,
        col: Array,
        shape: Shape,
        order: str | None = None,
        requires_grad: bool = False,
    ) -> None:
        if data.ndim not in (1, 2) or not data.shape == row.shape == col.shape:
            raise ValueError(
                f"data {data.shape}, row {row.shape} and col {col.shape} must have one shape, "
                "(entries,) or (batch, entries)."
            )
        if len(shape) != 2 or min(shape) < 1:
            raise ValueError(f"shape must be two positive numbers, but is {shape}.")
        check_choice("order", order, "C", "F", "other", None)
        self.data = Variable(data, requires_grad=requires_grad)
        self.row, self.col, self.shape = row, col, shape
        self.order = order or ("C" if _sorted_by(row) else "F" if _sorted_by(col) else "other")

    def _entries(self) -> tuple[Variable, tuple[Array, ...], Array, Array]:
        """Return the values, batch positions, rows and columns, without the padding."""
        present = ((self.row >= 0) & (self.col >= 0)).nonzero()
        rows, columns = self.row[present], self.col[present]
        check_indexes("row", rows, self.shape[0])
        check_indexes("col", columns, self.shape[1])
        return self.data[present], present[:-1], rows, columns

    def to_dense(self) -> Array:
        """Return the matrix as an array. Entries at one position add up."""
        values, batch, rows, columns = self._entries()
        zeros = values.xp.zeros((*self.data.shape[:-1], *self.shape), values.dtype)
        return scatter_add(zeros, (*batch, rows, columns), values.array).array


def to_coo(x: Array, ldnz: int | None = None, requires_grad: bool = False) -> CooMatrix:
    """Make a `CooMatrix` of the elements that are not zero.

    Args:
        x: An array, ``(rows, columns)`` or ``(batch, rows, columns)``.
        ldnz: Pad each matrix to at least this many entries.
        requires_grad: Whether the values get a gradient.

    Returns:
        The sparse matrix, sorted by row.

    >>> to_coo(np.array([[0.0, 2.0], [3.0, 0.0]])).col
    array([1, 0], dtype=int32)
    """
    if x.ndim not in (2, 3):
        raise ValueError(f"x must be a matrix or a batch of them, but has shape {x.shape}.")
    xp, counts = get_array_module(x), (x != 0).sum((-2, -1))
    length = max(int(counts.max()) if counts.size else 0, ldnz or 0)
    used = xp.arange(length) < counts[..., None]
    data = xp.zeros(used.shape, x.dtype)
    row, col = xp.full((2, *used.shape), -1, np.int32)
    positions = x.nonzero()
    data[used], row[used], col[used] = x[positions], positions[-2], positions[-1]
    return CooMatrix(data, row, col, x.shape[-2:], "C", requires_grad)


class CooMatMul(Op):
    """Inputs: the values of a sparse matrix, and the dense one to its right."""

    def __init__(self, rows: Array, columns: Array, shape: Shape) -> None:
        self.rows, self.columns, self.shape = rows, columns, shape

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        values, dense = inputs
        module = "scipy.sparse" if get_array_module(dense) is np else "cupyx.scipy.sparse"
        coo_matrix = require(module, "scipy", "sparse_matmul").coo_matrix
        return (coo_matrix((values, (self.rows, self.columns)), self.shape).tocsr() @ dense,)

    def vjp(self, needs: Sequence[int], gy: Any, values: Any, dense: Any) -> Grads:
        transposed = CooMatMul(self.columns, self.rows, self.shape[::-1])
        return (
            Sum(1).on(gy[self.rows] * dense[self.columns]) if 0 in needs else None,
            transposed.on(values, gy) if 1 in needs else None,
        )


def _times_dense(sparse: CooMatrix, dense: Operand, transs: bool, transd: bool) -> Variable:
    check_floats(sparse.data)
    check_floats(dense)
    check_ndim("The dense operand", dense, sparse.data.ndim + 1)
    dense = swapaxes(dense, -1, -2) if transd else dense
    height, width = sparse.shape[::-1] if transs else sparse.shape
    if dense.shape[:-1] != (*sparse.data.shape[:-1], width):
        raise InvalidType(
            f"The sparse operand is a batch {sparse.data.shape[:-1]} with an inner length of "
            f"{width}, but the dense one a batch {dense.shape[:-2]} with {dense.shape[-2]}."
        )
    values, batch, rows, columns = sparse._entries()
    if transs:
        rows, columns = columns, rows
    dtype = np.result_type(values.dtype, dense.dtype)
    wide = working_dtype(dtype)
    count, n = math.prod(dense.shape[:-2]), dense.shape[-1]
    if batch:  # a batch is one block-diagonal matrix
        rows, columns = rows + batch[0] * height, columns + batch[0] * width
    node = CooMatMul(rows, columns, (count * height, count * width))
    y = node.on(cast(values, wide), cast(dense, wide).reshape(count * width, n))
    return cast(y.reshape(*dense.shape[:-2], height, n), dtype)


def sparse_matmul(a: Any, b: Any, transa: bool = False, transb: bool = False) -> Variable:
    """Multiply a `CooMatrix` and a dense matrix, in either order, or two such batches.

    Args:
        a: ``(m, k)`` or ``(batch, m, k)``.
        b: ``(k, n)`` or ``(batch, k, n)``. Exactly one of the two is a `CooMatrix`.
        transa: Transpose `a` first.
        transb: Likewise for `b`.

    Returns:
        A dense array, ``(m, n)`` or ``(batch, m, n)``.
    """
    if isinstance(a, CooMatrix) == isinstance(b, CooMatrix):
        raise ValueError(
            f"One operand must be a CooMatrix and the other dense, not {type(a).__name__} and "
            f"{type(b).__name__}. Use matmul, or convert one with to_coo or to_dense."
        )
    if isinstance(a, CooMatrix):
        return _times_dense(a, b, transa, transb)
    return swapaxes(_times_dense(b, a, not transb, not transa), -1, -2)
