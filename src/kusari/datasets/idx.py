"""The IDX format, in which MNIST and its relatives come."""

from __future__ import annotations

import gzip
import math
import struct
from pathlib import Path

import numpy as np

from kusari.datasets.reading import damage_report
from kusari.utils.array import Array
from kusari.utils.files import PathLike

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: PathLike) -> Array:
    """Return the array in an IDX file, plain or gzipped, with its stored shape and dtype."""
    data = Path(path).read_bytes()
    with damage_report(path, "an IDX file"):
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _DTYPES:
            raise ValueError(f"it starts with {data[:4]!r}")
        dtype, start = np.dtype(_DTYPES[data[2]]), 4 + 4 * data[3]
        if len(data) < start:
            raise ValueError("it ends inside its header")
        shape = struct.unpack_from(f">{data[3]}I", data, 4)
        if (size := math.prod(shape) * dtype.itemsize) != len(data) - start:
            raise ValueError(f"shape {shape} takes {size} bytes, but {len(data) - start} follow")
        return np.frombuffer(data[start:], dtype).reshape(shape).astype(dtype.newbyteorder("="))
