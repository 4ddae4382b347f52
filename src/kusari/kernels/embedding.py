"""Table look-up and its gradient."""

from __future__ import annotations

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


@accelerated
def sum_rows(rows: Array, ids: Array, count: int) -> Array:
    """Return `count` rows, each the sum of the `rows` with its id. Negative ids are skipped."""
    xp = get_array_module(rows)
    wide = rows.astype(np.float64, copy=False) if xp is np and rows.dtype.kind == "f" else rows
    total = xp.zeros((count + 1, rows.shape[1]), wide.dtype)
    xp.add.at(total, xp.where(ids < 0, count, ids), wide)
    return total[:count].astype(rows.dtype, copy=False)
