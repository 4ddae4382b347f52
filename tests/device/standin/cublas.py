"""The two products of ``cupy.cuda.cublas`` that Kusari calls, from their pointers and pitches."""

import ctypes

import numpy as np

from tests.device.standin.rules import state


def _matrix(address, pitch, rows, columns, transposed=False):
    if transposed:
        return _matrix(address, pitch, columns, rows).T
    assert pitch >= rows
    memory = (ctypes.c_float * (pitch * (columns - 1) + rows)).from_address(address)
    return np.ndarray((rows, columns), np.float32, memory, strides=(4, 4 * pitch))


def _sgemm(handle, turn_a, turn_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    assert handle == state.current
    alpha, beta = (ctypes.c_float.from_address(at).value for at in (alpha, beta))
    product = alpha * _matrix(a, lda, m, k, turn_a) @ _matrix(b, ldb, k, n, turn_b)
    result = _matrix(c, ldc, m, n)
    result[...] = product + beta * result if beta else product


def gemmEx(*args):
    *head, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute, algorithm = args
    assert (a_type, b_type, c_type, compute, algorithm) == (0, 0, 0, 68, -1)
    _sgemm(*head, a, lda, b, ldb, beta, c, ldc)


def sgemmBatched(*args):
    *head, a_list, lda, b_list, ldb, beta, c_list, ldc, count = args
    lists = ((ctypes.c_int64 * count).from_address(at) for at in (a_list, b_list, c_list))
    for a, b, c in zip(*lists, strict=True):
        _sgemm(*head, a, lda, b, ldb, beta, c, ldc)
