"""The base class of tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kusari.dataset.convert import _concat_arrays
from kusari.dataset.dataset_mixin import DatasetMixin, position_of

Columns = tuple[Any, ...]


def pack(mode: type | None, keys: Sequence[str], values: Sequence[Any]) -> Any:
    """Return one value for each key as a tuple or a dict; in mode None, the only value."""
    if mode is None:
        return values[0]
    return dict(zip(keys, values, strict=True)) if mode is dict else tuple(values)


def _views() -> Any:
    from kusari.dataset.tabular import views  # they subclass TabularDataset

    return views


class TabularDataset(DatasetMixin):
    """A table. A subclass defines `__len__`, `keys`, `mode` and `get_examples`."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of the columns."""
        raise NotImplementedError

    @property
    def mode(self) -> type | None:
        """What a row is: `tuple`, `dict`, or None for the bare value of a single column."""
        raise NotImplementedError

    def get_examples(self, indices: Any, key_indices: tuple[int, ...] | None) -> Columns:
        """Return a tuple of columns. `indices` is a list or a slice; None means everything."""
        raise NotImplementedError

    def get_example(self, i: int) -> Any:
        columns = self.get_examples([position_of(i, len(self))], None)
        return pack(self.mode, self.keys, [column[0] for column in columns])

    def __iter__(self) -> Iterator[Any]:
        return map(self.get_example, range(len(self)))

    def fetch(self) -> Any:
        """Read whole columns, and return them in the form of a row."""
        columns = self.get_examples(None, None)
        return pack(self.mode, self.keys, columns)

    def convert(self, data: Any) -> Any:
        """Turn what `fetch` returned into arrays."""

        def as_array(column: Any) -> Any:
            return _concat_arrays(column, None) if isinstance(column, list) and column else column

        if isinstance(data, dict):
            return {key: as_array(column) for key, column in data.items()}
        return tuple(map(as_array, data)) if isinstance(data, tuple) else as_array(data)

    @property
    def slice(self) -> Any:
        """Index this with ``[rows]`` or ``[rows, columns]`` for a part of the table."""
        return _views().Slicer(self)

    def astuple(self) -> TabularDataset:
        """Return a view whose rows are tuples."""
        return _views().InMode(self, tuple)

    def asdict(self) -> TabularDataset:
        """Return a view whose rows are dicts."""
        return _views().InMode(self, dict)

    def concat(self, *datasets: TabularDataset) -> TabularDataset:
        """Return a view with the rows of `datasets` appended."""
        return _views().Concat(self, *datasets)

    def join(self, *datasets: TabularDataset) -> TabularDataset:
        """Return a view with the columns of `datasets` appended."""
        return _views().Join(self, *datasets)

    def transform(self, keys: Any, transform: Callable[..., Any]) -> TabularDataset:
        """Return a view with columns `keys`, which `transform` computes from a row's values."""
        return _views().Transform(self, keys, transform)

    def transform_batch(self, keys: Any, transform_batch: Callable[..., Any]) -> TabularDataset:
        """Return a view with columns `keys`, which `transform_batch` computes from columns."""
        return _views().TransformBatch(self, keys, transform_batch)

    def with_converter(self, converter: Callable[..., Any]) -> TabularDataset:
        """Return a view whose `convert` calls `converter` with the columns."""
        return _views().WithConverter(self, converter)
