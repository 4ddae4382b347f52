"""Ways to make a table."""

from __future__ import annotations

from typing import Any

from kusari.backend import is_array
from kusari.dataset.tabular.table import Columns, TabularDataset
from kusari.dataset.tabular.views import InMode, Join, View, select


class DelegateDataset(View):
    """A base for classes that build a table in `__init__` and then stand for it."""

    convert = TabularDataset.convert


class _Column(TabularDataset):
    def __init__(self, key: str, values: Any) -> None:
        self._key, self._values = key, values

    def __len__(self) -> int:
        return len(self._values)

    @property
    def keys(self) -> tuple[str, ...]:
        return (self._key,)

    @property
    def mode(self) -> None:
        return None

    def get_examples(self, indices: Any, key_indices: Any) -> Columns:
        if indices is not None and is_array(self._values):
            column = self._values[indices]
        else:
            column = select(self._values, indices)
        return (column,) * (1 if key_indices is None else len(key_indices))


def _is_named(item: Any) -> bool:
    if not isinstance(item, tuple) or len(item) != 2:
        return False
    return isinstance(item[0], str) or (callable(item[1]) and isinstance(item[0], tuple))


def from_data(data: Any, *, size: int | None = None) -> TabularDataset:
    """Make a table from a column, or from a tuple or dict of columns.

    A column is an array or a list, or ``(key, column)``. It may also be ``(key, function)`` or
    ``(keys, function)``, where the function gets the row's number; `size` then gives the number
    of rows, unless another column does.

    >>> table = from_data({"x": [1, 2, 3], "square": lambda i: (i + 1) ** 2})
    >>> table[2], table.slice[:2, "square"].fetch()
    ({'x': 3, 'square': 9}, [1, 4])
    """
    mode: type | None
    if isinstance(data, dict):
        mode, named = dict, list(data.items())
    else:
        is_single = _is_named(data) or not isinstance(data, tuple)
        mode, items = (None, [data]) if is_single else (tuple, data)
        named = [item if _is_named(item) else (None, item) for item in items]
    if not named:
        raise ValueError("from_data needs at least one column.")
    if size is None:
        size = next((len(values) for _, values in named if not callable(values)), None)

    def table(number: int, key: Any, values: Any) -> TabularDataset:
        if not callable(values):
            return _Column(f"_{id(values)}_{number}" if key is None else key, values)
        if key is None or size is None:
            raise ValueError("A function needs its keys and a size: from_data((keys, f), size=n).")
        return _Column("index", range(size)).transform(key, values)

    tables = [table(number, *pair) for number, pair in enumerate(named)]
    return tables[0] if mode is None else InMode(Join(*tables), mode)
