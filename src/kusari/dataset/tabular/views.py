"""Tables that are computed from other tables when they are read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari.dataset.dataset_mixin import position_of
from kusari.dataset.tabular.table import Columns, TabularDataset, pack


def select(items: Sequence[Any], indices: Any) -> Any:
    """Return the items that a list of positions, a slice or None (for all) stands for."""
    if indices is None:
        return items
    return items[indices] if isinstance(indices, slice) else [items[i] for i in indices]


def _call(function: Callable[..., Any], row: Any) -> Any:
    if isinstance(row, dict):
        return function(**row)
    return function(*row) if isinstance(row, tuple) else function(row)


class View(TabularDataset):
    """Passes every question on to another table."""

    def __init__(self, dataset: TabularDataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def keys(self) -> tuple[str, ...]:
        return self.dataset.keys

    @property
    def mode(self) -> type | None:
        return self.dataset.mode

    def get_examples(self, indices: Any, key_indices: Any) -> Columns:
        return self.dataset.get_examples(indices, key_indices)

    def convert(self, data: Any) -> Any:
        return self.dataset.convert(data)


class InMode(View):
    def __init__(self, dataset: TabularDataset, mode: type | None) -> None:
        self.dataset, self._mode = dataset, mode

    @property
    def mode(self) -> type | None:
        return self._mode


class WithConverter(View):
    def __init__(self, dataset: TabularDataset, converter: Callable[..., Any]) -> None:
        self.dataset, self._converter = dataset, converter

    def convert(self, data: Any) -> Any:
        return _call(self._converter, data)


class Slicer:
    def __init__(self, dataset: TabularDataset) -> None:
        self.dataset = dataset

    def __getitem__(self, where: Any) -> TabularDataset:
        rows, keys = where if isinstance(where, tuple) else (where, None)
        if isinstance(keys, str | int | np.integer):
            return InMode(Slice(self.dataset, rows, (keys,)), None)
        part = Slice(self.dataset, rows, keys)
        return part if keys is None else InMode(part, part.mode or tuple)


class Slice(View):
    def __init__(self, dataset: TabularDataset, rows: Any, keys: Any) -> None:
        self.dataset = dataset
        self._rows = self._row_numbers(rows)
        everything = range(len(dataset.keys))
        self._columns = tuple(everything if keys is None else map(self._column_number, keys))

    def _row_numbers(self, rows: Any) -> Sequence[int]:
        size = len(self.dataset)
        if isinstance(rows, slice):
            return range(size)[rows]
        if len(rows) and all(isinstance(row, bool | np.bool_) for row in rows):
            if len(rows) != size:
                raise ValueError(f"A mask of {len(rows)} booleans cannot select from {size} rows.")
            return np.flatnonzero(rows).tolist()
        return [position_of(row, size) for row in rows]

    def _column_number(self, key: Any) -> int:
        keys = self.dataset.keys
        if isinstance(key, int | np.integer):
            return position_of(int(key), len(keys))
        if key not in keys:
            raise KeyError(f"There is no column {key!r} among {keys}.")
        return keys.index(key)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(select(self.dataset.keys, self._columns))

    def get_examples(self, indices: Any, key_indices: Any) -> Columns:
        rows = select(self._rows, indices)
        if isinstance(rows, range):
            stop = None if rows.stop < 0 else rows.stop  # a slice would count it from the end
            rows = slice(rows.start, stop, rows.step) if rows else slice(0, 0)
        return self.dataset.get_examples(rows, tuple(select(self._columns, key_indices)))


class Concat(View):
    def __init__(self, *datasets: TabularDataset) -> None:
        if len(found := {tuple(dataset.keys) for dataset in datasets}) > 1:
            raise ValueError(f"Only tables with the same keys concatenate, not {sorted(found)}.")
        self.dataset, self._parts = datasets[0], datasets

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def get_examples(self, indices: Any, key_indices: Any) -> Columns:
        rows = np.array(select(range(len(self)), indices), int)
        columns: list[list[Any]] = [[None] * len(rows) for _ in select(self.keys, key_indices)]
        for part in self._parts:
            places = np.flatnonzero((rows >= 0) & (rows < len(part)))
            if places.size:
                found = part.get_examples(rows[places].tolist(), key_indices)
                for column, values in zip(columns, found, strict=True):
                    for place, value in zip(places, values, strict=True):
                        column[place] = value
            rows -= len(part)
        return tuple(columns)


class Join(View):
    def __init__(self, *datasets: TabularDataset) -> None:
        self.dataset, self._parts = datasets[0], datasets
        if len(set(lengths := [len(dataset) for dataset in datasets])) > 1:
            raise ValueError(f"Joined columns must have one length, not {lengths}.")
        if len(set(self.keys)) < len(self.keys):
            raise ValueError(f"Joined columns must have different keys, not {self.keys}.")

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for part in self._parts for key in part.keys)

    @property
    def mode(self) -> type | None:
        return next((part.mode for part in self._parts if part.mode), tuple)

    def get_examples(self, indices: Any, key_indices: Any) -> Columns:
        wanted = select(self.keys, key_indices)
        found: dict[str, Any] = {}
        for part in self._parts:
            if numbers := tuple(i for i, key in enumerate(part.keys) if key in wanted):
                columns = part.get_examples(indices, numbers)
                found.update(zip(select(part.keys, numbers), columns, strict=True))
        return tuple(found[key] for key in wanted)


class Transform(View):
    """Its mode is the form that the function returns, which may take a call to find out."""

    def __init__(self, dataset: TabularDataset, keys: Any, function: Callable[..., Any]) -> None:
        self.dataset, self._function = dataset, function
        self._keys = (keys,) if isinstance(keys, str) else tuple(keys)
        self._modes: set[type | None] = set()

    @property
    def keys(self) -> tuple[str, ...]:
        return self._keys

    @property
    def mode(self) -> type | None:
        if not self._modes and len(self):
            self.get_examples([0], None)
        return next(iter(self._modes), tuple)

    def get_examples(self, indices: Any, key_indices: Any) -> Columns:
        columns = self.dataset.get_examples(indices, None)
        rows = [self._apply(row) for row in zip(*columns, strict=True)]
        return tuple([row[i] for row in rows] for i in select(range(len(self.keys)), key_indices))

    def _apply(self, values: Sequence[Any]) -> Columns:
        result = _call(self._function, pack(self.dataset.mode or tuple, self.dataset.keys, values))
        mode: type | None
        if isinstance(result, dict):
            mode, result = dict, tuple(result[key] for key in self._keys)
        else:
            mode, result = (tuple, result) if isinstance(result, tuple) else (None, (result,))
        if self._modes - {mode}:
            raise ValueError("A transform must always return a tuple, a dict or a bare value.")
        if len(result) != len(self._keys):
            raise ValueError(f"A transform returned {len(result)} values for keys {self._keys}.")
        self._modes.add(mode)
        return result


class TransformBatch(Transform):
    def get_examples(self, indices: Any, key_indices: Any) -> Columns:
        columns = self._apply(self.dataset.get_examples(indices, None))
        size = len(select(range(len(self)), indices))
        if set(lengths := [len(column) for column in columns]) - {size}:
            raise ValueError(f"transform_batch made columns of lengths {lengths} from {size} rows.")
        return tuple(select(columns, key_indices))
