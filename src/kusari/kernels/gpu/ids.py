"""Checks of labels, and look-ups by them."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.kernels.gpu.launch import INT32, LARGEST, dense, empty, fused, offered, over_elements
from kusari.utils.array import GpuArray as Array

_BOOL = np.dtype(bool)
_NO_ID = 2**62


@offered("fused", "i")
def rows_of(ids: Array, low: int, count: int, ignored: int | None) -> Any:
    skipped = _NO_ID if ignored is None else ignored
    if not (ids.size and 0 < count <= LARGEST and type(skipped) is int and abs(skipped) <= _NO_ID):
        return NotImplemented
    results = empty(ids.size, dtype=INT32), empty(*ids.shape, dtype=_BOOL)
    over_elements("ids", "rows_of", ids.size, dense(ids), *results, low, count, skipped)
    return results


@offered("fused", "i")
def spelled(ids: Array, lengths: Array, low: int, count: int, blank: int) -> Any:
    if not ids.size or (lengths.shape, lengths.dtype) != (ids.shape[:1], INT32):
        return NotImplemented
    results = empty(*ids.shape, dtype=INT32), empty(*ids.shape, dtype=_BOOL)
    numbers = low, count, blank, ids.shape[1]
    over_elements("ids", "spelled", ids.size, dense(ids), dense(lengths), *results, *numbers)
    return results


@fused
def take_rows(source: Array, ids: Array) -> Any:
    if source.ndim != 2 or ids.dtype != INT32:
        return NotImplemented
    rows = empty(*ids.shape, source.shape[1])
    over_elements("ids", "take_rows", rows.size, dense(source), dense(ids), rows, *source.shape)
    return rows
