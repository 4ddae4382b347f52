"""The base class of iterators."""

from __future__ import annotations

from typing import Any, Self

__all__ = ["Iterator"]


class Iterator:
    """A source of batches.

    A subclass defines `__next__`. For the Trainer it also has `batch_size`, `epoch`,
    `epoch_detail`, `previous_epoch_detail` and `is_new_epoch`.
    """

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __next__.")

    def next(self) -> Any:
        """Return the next batch."""
        return self.__next__()

    def finalize(self) -> None:
        """Release threads, processes and files. Leaving a ``with`` block calls this."""

    def serialize(self, serializer: Any) -> None:
        """Save or load the position."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finalize()
