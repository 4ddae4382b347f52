"""Data sets made of other data sets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from kusari.dataset.dataset_mixin import DatasetMixin, position_of


def _common_length(datasets: Mapping[Any, Any]) -> int:
    lengths = {key: len(dataset) for key, dataset in datasets.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"Give one or more data sets of equal length. Their lengths: {lengths}.")
    return lengths.popitem()[1]


class TupleDataset:
    """Example `i` is the tuple of each data set's example `i`.

    >>> TupleDataset("abc", [1, 2, 3])[1]
    ('b', 2)
    """

    def __init__(self, *datasets: Any) -> None:
        self._length = _common_length(dict(enumerate(datasets)))
        self._datasets = datasets

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        fields = [dataset[index] for dataset in self._datasets]
        return list(zip(*fields, strict=True)) if isinstance(index, slice) else tuple(fields)


class DictDataset:
    """Example `i` is the dict of each data set's example `i`."""

    def __init__(self, **datasets: Any) -> None:
        self._length = _common_length(datasets)
        self._datasets = datasets

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(self._length)[index]]
        return {key: dataset[index] for key, dataset in self._datasets.items()}


class ConcatenatedDataset(DatasetMixin):
    """The examples of several data sets, one after the other."""

    def __init__(self, *datasets: Any) -> None:
        self._datasets = datasets

    def __len__(self) -> int:
        return sum(map(len, self._datasets))

    def get_example(self, i: int) -> Any:
        rest = position_of(i, len(self))
        for dataset in self._datasets:
            if rest < len(dataset):
                return dataset[rest]
            rest -= len(dataset)


class TransformDataset(DatasetMixin):
    """Example `i` is ``transform(dataset[i])``, computed each time that it is read."""

    def __init__(self, dataset: Any, transform: Callable[[Any], Any]) -> None:
        self._dataset, self._transform = dataset, transform

    def __len__(self) -> int:
        return len(self._dataset)

    def get_example(self, i: int) -> Any:
        return self._transform(self._dataset[i])
