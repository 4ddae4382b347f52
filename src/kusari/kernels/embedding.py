"""Table look-up and its gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated, accelerated_as_is
from kusari.utils.array import Array


@accelerated_as_is
def take_rows(source: Array, ids: Array) -> Array:
    """Return the row of `source` for each of `ids`, and zeros for negative ones."""
    xp = get_array_module(source)
    rows = source[xp.maximum(ids, 0)]
    xp.copyto(rows, 0, where=(ids < 0)[..., None])
    return rows


def add_at(total: Array, index: Any, values: Array) -> None:
    """Add `values`, of the same dtype, to ``total[index]``, once for each time a place is named."""
    xp = get_array_module(total)
    if xp is np or total.dtype.kind not in "iu":
        xp.add.at(total, index, values)
    else:  # CuPy lacks most integer types, but the sums of any wrap around as those of uint64 do
        wide = total.astype(np.uint64)
        xp.add.at(wide, index, values.astype(np.uint64))
        total[...] = wide.astype(total.dtype)


@accelerated
def sum_rows(rows: Array, ids: Array, count: int) -> Array:
    """Return `count` rows, each the sum of the `rows` with its id. Negative ids are skipped."""
    xp = get_array_module(rows)
    wide = rows.astype(np.float64, copy=False) if xp is np and rows.dtype.kind == "f" else rows
    total = xp.zeros((count + 1, rows.shape[1]), wide.dtype)
    add_at(total, xp.where(ids < 0, count, ids), wide)
    return total[:count].astype(rows.dtype, copy=False)
