"""Joins many arrays of one shape with few launches."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from kusari.kernels.gpu.launch import BLOCK, FLOAT32, empty, fused, launch
from kusari.utils.array import GpuArray as Array

_PIECES = 256  # as in the source
_TABLE = np.dtype(f"V{8 * _PIECES}")


@fused
def stack(first: Array, pieces: tuple[Array, ...], axis: int) -> Any:
    kind = first.shape, first.strides, FLOAT32
    starts = [x.data.ptr for x in pieces if (x.shape, x.strides, x.dtype) == kind]
    shape = first.shape
    if len(starts) < len(pieces) or not first.flags.c_contiguous:
        return NotImplemented
    y, size = empty(*shape[:axis], len(pieces), *shape[axis:]), first.size
    sizes = len(pieces), math.prod(shape[axis:]), size
    for done in range(0, len(pieces), _PIECES):
        some = starts[done : done + _PIECES]
        table = np.frombuffer(
            struct.pack(f"{len(some)}Q{8 * (_PIECES - len(some))}x", *some), _TABLE
        )
        launch(
            "joining", "stack", (-(-size // (4 * BLOCK)), len(some)), BLOCK, table, y, done, *sizes
        )
    return y
