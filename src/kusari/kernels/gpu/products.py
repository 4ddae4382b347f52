"""Products, handed to cuBLAS as they lie. CuPy's ``@`` costs the host several times as much."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from kusari.kernels.gpu.launch import FLOAT32, by_value, cupy, dense, empty, fused, over_elements
from kusari.utils.array import GpuArray as Array

_FACTORS = np.array([0, 1], FLOAT32)
_ZERO, _ONE = (_FACTORS.ctypes.data + offset for offset in (0, 4))
_MOST_AXES = 4  # of a stack, as in the source
# cuBLAS's own constants. CuPy too reads its switch once.
_REAL_32, _DEFAULT_ALGORITHM = 0, -1
_COMPUTE = 77 if int(os.environ.get("CUPY_TF32") or 0) > 0 else 68


def _operand(x: Array) -> tuple[Array, int, int]:
    """Return matrices that cuBLAS can read, whether they are transposed, and their pitch."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    if across == 4 and down >= 4 * columns:
        return x, 0, down // 4
    if down == 4 and across >= 4 * rows:
        return x, 1, across // 4
    return dense(x), 0, columns


def _multiply(a: Array, b: Array, y: Array, keep: int) -> Array:
    # cuBLAS is column-major, so it computes the transpose from the transposes.
    (a, turn_a, pitch_a), (b, turn_b, pitch_b) = _operand(a), _operand(b)
    (rows, columns), cuda = y.shape, cupy().cuda
    cuda.cublas.gemmEx(
        cuda.get_cublas_handle(), turn_b, turn_a, columns, rows, a.shape[1],
        _ONE, b.data.ptr, _REAL_32, pitch_b, a.data.ptr, _REAL_32, pitch_a,
        keep, y.data.ptr, _REAL_32, columns, _COMPUTE, _DEFAULT_ALGORITHM,
    )  # fmt: skip
    return y


def _multiply_stacks(a: Array, b: Array, y: Array) -> Array:
    (a, turn_a, pitch_a), (b, turn_b, pitch_b) = _operand(a), _operand(b)
    (*stack, rows, columns), cuda = y.shape, cupy().cuda
    count, missing = math.prod(stack), (1,) * (_MOST_AXES - len(stack))
    fields = [*stack, *missing]
    for x in [b, a, y]:
        fields += x.data.ptr, *x.strides[:-2], *missing
    table = empty(3, count, dtype=np.int64)
    over_elements("products", "list_matrices", count, by_value(*fields), table)
    first = table.data.ptr
    cuda.cublas.sgemmBatched(
        cuda.get_cublas_handle(), turn_b, turn_a, columns, rows, a.shape[-1],
        _ONE, first, pitch_b, first + 8 * count, pitch_a, _ZERO, first + 16 * count, columns, count,
    )  # fmt: skip
    return y


@fused
def matmul(a: Array, b: Array) -> Any:
    left, right = a.shape, b.shape
    if not 2 <= len(left) == len(right) <= 2 + _MOST_AXES or b.dtype != FLOAT32:
        return NotImplemented
    if left[:-2] != right[:-2] or left[-1] != right[-2]:
        return NotImplemented
    y = empty(*left[:-1], right[-1])
    return _multiply(a, b, y, _ZERO) if len(left) == 2 else _multiply_stacks(a, b, y)


@fused
def linear(x: Array, weight: Array, bias: Array | None) -> Any:
    if bias is None:
        return matmul(x, weight.T)
    if x.ndim != 2 or weight.shape != (*bias.shape, x.shape[1]):
        return NotImplemented
    if weight.dtype != FLOAT32 or bias.dtype != FLOAT32:
        return NotImplemented
    y = empty(len(x), len(weight))
    over_elements("products", "repeat_row", y.size, dense(bias), y, len(weight), each=4)
    return _multiply(x, weight.T, y, _ONE)
