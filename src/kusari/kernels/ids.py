"""Checks of labels and ids. Each also returns them as int32, safe to index with even if wrong."""

from __future__ import annotations

import numpy as np

from kusari.backend import get_array_module
from kusari.kernels.dispatch import accelerated_as_is
from kusari.utils.array import Array


@accelerated_as_is
def rows_of(ids: Array, low: int, count: int, ignored: int | None) -> tuple[Array, Array]:
    """Return the row that each id names, in one axis, and which ids are outside ``low:count``.

    Negative ids count from the end. The id `ignored` is never wrong, and its row is -1.
    """
    wrong, rows = (ids < low) | (ids >= count), ids.astype(np.int32).ravel()
    if low < 0 or get_array_module(ids) is not np:
        rows %= max(count, 1)
    if ignored is not None:
        skipped = ids == ignored
        wrong &= ~skipped
        get_array_module(ids).copyto(rows, -1, where=skipped.ravel())
    return rows, wrong


@accelerated_as_is
def spelled(ids: Array, lengths: Array, low: int, count: int, blank: int) -> tuple[Array, Array]:
    """Return each row of ids padded with -1, and which are the blank or outside ``low:count``."""
    xp = get_array_module(ids)
    used = xp.arange(ids.shape[1]) < lengths[:, None]
    wrong = used & ((ids < low) | (ids >= count) | (ids == blank))
    return xp.where(used, ids.astype(np.int32), -1), wrong
