"""The base class of data sets."""

from __future__ import annotations

from typing import Any

import numpy as np

__all__ = ["DatasetMixin"]


class DatasetMixin:
    """Define `__len__` and `get_example`, and gain indexing by slices, lists and arrays.

    >>> class Squares(DatasetMixin):
    ...     def __len__(self):
    ...         return 5
    ...     def get_example(self, i):
    ...         return i * i
    >>> Squares()[3], Squares()[1:3], Squares()[[4, 0]]
    (9, [1, 4], [16, 0])
    """

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def get_example(self, i: Any) -> Any:
        """Return example number `i`, or raise IndexError."""
        raise NotImplementedError(f"{type(self).__name__} must define get_example.")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            index = range(len(self))[index]
        elif not isinstance(index, (list, np.ndarray)):
            return self.get_example(index)
        return [self.get_example(i) for i in index]


def position_of(index: int, size: int) -> int:
    """Return `index` counted from the start, or raise IndexError."""
    if not -size <= index < size:
        raise IndexError(f"Index {index} is out of range for {size} items.")
    return index + size if index < 0 else index
