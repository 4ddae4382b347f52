"""Parts of a data set: splits and cross-validation folds."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from kusari.dataset.dataset_mixin import DatasetMixin, position_of


class SubDataset(DatasetMixin):
    """The examples ``order[start:finish]`` of `dataset`; without `order`, a plain range."""

    def __init__(self, dataset: Any, start: int, finish: int, order: Any = None) -> None:
        size = len(dataset)
        if not 0 <= start <= finish <= size:
            raise ValueError(f"Examples {start} to {finish} are not a part of {size} examples.")
        if order is not None and len(order) != size:
            raise ValueError(f"order has {len(order)} indices, but there are {size} examples.")
        self._dataset, self._order = dataset, order
        self._start, self._finish, self._size = start, finish, finish - start

    def __len__(self) -> int:
        return self._size

    def get_example(self, i: int) -> Any:
        index = self._start + position_of(i, self._size)
        return self._dataset[index if self._order is None else self._order[index]]


Split = tuple[SubDataset, SubDataset]


def _random_order(dataset: Any, seed: int | None) -> Any:
    return np.random.RandomState(seed).permutation(len(dataset))


def split_dataset(dataset: Any, split_at: int, order: Any = None) -> Split:
    """Return the first `split_at` examples, and the rest.

    >>> [part[:] for part in split_dataset("abcde", 2)]
    [['a', 'b'], ['c', 'd', 'e']]
    """
    if not isinstance(split_at, int | np.integer):
        raise TypeError(f"The size of the first part must be an integer, not {split_at!r}.")
    first = SubDataset(dataset, 0, split_at, order)
    return first, SubDataset(dataset, split_at, len(dataset), order)


def split_dataset_random(dataset: Any, first_size: int, seed: int | None = None) -> Split:
    """Split at random. Only `seed` makes the split repeatable; ``np.random.seed`` does not."""
    return split_dataset(dataset, first_size, _random_order(dataset, seed))


def split_dataset_n(dataset: Any, n: int, order: Any = None) -> list[SubDataset]:
    """Return `n` parts of equal size, leaving out the remainder."""
    if n < 1:
        raise ValueError(f"Cannot split a data set into {n} parts.")
    size = len(dataset) // n
    return [SubDataset(dataset, i * size, (i + 1) * size, order) for i in range(n)]


def split_dataset_n_random(dataset: Any, n: int, seed: int | None = None) -> list[SubDataset]:
    """Return `n` random parts of equal size, leaving out the remainder."""
    return split_dataset_n(dataset, n, _random_order(dataset, seed))


def get_cross_validation_datasets(
    dataset: Any, n_folds: int | None = None, order: Any = None, *, n_fold: int | None = None
) -> list[Split]:
    """Return `n_folds` pairs (training, validation), whose validation parts cover `dataset`."""
    if n_fold is not None:
        warnings.warn("n_fold is now called n_folds.", DeprecationWarning, stacklevel=2)
    n_folds = n_fold if n_folds is None else n_folds
    if n_folds is None or n_folds < 1:
        raise ValueError(f"n_folds must be a positive integer, not {n_folds}.")
    size = len(dataset)
    order = np.arange(size) if order is None else order
    bounds = [(size * i // n_folds, size * (i + 1) // n_folds) for i in reversed(range(n_folds))]
    return [split_dataset(dataset, size - (b - a), np.roll(order, -b)) for a, b in bounds]


def get_cross_validation_datasets_random(
    dataset: Any, n_folds: int | None = None, seed: int | None = None, *, n_fold: int | None = None
) -> list[Split]:
    """Return cross-validation pairs over a random order."""
    order = _random_order(dataset, seed)
    return get_cross_validation_datasets(dataset, n_folds, order, n_fold=n_fold)
