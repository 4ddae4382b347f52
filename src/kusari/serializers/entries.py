"""What all formats share: an object as a flat table of arrays, with keys such as ``fc/W``."""

from __future__ import annotations

import contextlib
import copy
import difflib
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from kusari.backend import is_array
from kusari.backend.arrays import is_gpu_array
from kusari.backend.devices import CPU
from kusari.serializers import rollback
from kusari.serializers.base import Deserializer, Serializer
from kusari.utils.files import DamagedFileError

Stored = np.ndarray[Any, Any]


class MissingEntryError(KeyError):
    """The file lacks an entry that the object needs."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


def name_of(file: Any) -> str:
    name = file if isinstance(file, str | bytes | os.PathLike) else getattr(file, "name", None)
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else "the file"


@contextlib.contextmanager
def reading(what: str, form: str) -> Iterator[None]:
    """Turn whatever a format's library raises on bad bytes into one clear error."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError, DamagedFileError):
        raise
    except Exception as error:
        raise DamagedFileError(
            f"Cannot read {what}: the file is damaged, cut short or not in {form} format "
            f"({type(error).__name__}: {error})."
        ) from error


def is_none(stored: Stored) -> bool:
    return stored.dtype == object and stored.ndim == 0 and stored[()] is None


def on_host(value: Any) -> Stored:
    if hasattr(value, "creator_node"):
        raise TypeError(f"Cannot store the Variable {value.summary()}. Store its .array.")
    return np.asarray(CPU.send(value) if is_gpu_array(value) else value)


def _below(path: str, key: str) -> str:
    return f"{path}{key.strip('/')}/"


class DictionarySerializer(Serializer):
    """Collects copies of the values in the dict `target`, as NumPy arrays.

    >>> serializer = DictionarySerializer()
    >>> serializer.save(kusari.ChainList(L.Linear(3, 2)))
    >>> list(serializer.target)
    ['0/W', '0/b']
    """

    _copies = True

    def __init__(self, target: dict[str, Stored] | None = None, path: str = "") -> None:
        self.target = {} if target is None else target
        self.path = path

    def __getitem__(self, key: str) -> Self:
        child = copy.copy(self)
        child.path = _below(self.path, key)
        return child

    def __call__(self, key: str, value: Any) -> Any:
        array = on_host(value)
        is_private = is_gpu_array(value) or not self._copies
        self.target[self.path + key.lstrip("/")] = array if is_private else array.copy()
        return value


def entries_of(obj: Any) -> dict[str, Stored]:
    """Return the entries of an object, or of a dict of values, for writing at once."""
    serializer = DictionarySerializer()
    serializer._copies = False
    if isinstance(obj, Mapping) and not hasattr(obj, "serialize"):
        for key, value in obj.items():
            serializer(key, value)
    else:
        serializer.save(obj)
    return serializer.target


class TableDeserializer(Deserializer):
    """Checks and converts entries. A format supplies `_keys`, `_has` and `_read`."""

    def __init__(self, source: str, path: str, strict: bool, ignore_names: Any) -> None:
        self._source, self.strict = source, strict
        self.path = _below("", path) if path.strip("/") else ""
        self.ignore_names = [] if ignore_names is None else ignore_names

    def _keys(self) -> list[str]:
        raise NotImplementedError

    def _has(self, name: str) -> bool:
        raise NotImplementedError

    def _read(self, name: str) -> Stored | None:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Self:
        child = copy.copy(self)
        child.path = _below(self.path, key)
        return child

    def load(self, obj: Any) -> None:
        try:
            super().load(obj)
        except Exception as error:  # one from the object's own code does not know of the file
            error.add_note(f"Nothing was loaded from {self._source}.")
            raise

    def _is_ignored(self, name: str) -> bool:
        rules = self.ignore_names
        for rule in rules if isinstance(rules, list | tuple | set | frozenset) else [rules]:
            if not (isinstance(rule, str) or callable(rule)):
                raise ValueError(f"ignore_names takes names and functions, not {rule!r}.")
            if rule == name if isinstance(rule, str) else rule(name):
                return True
        return False

    def __contains__(self, key: str) -> bool:
        name = self.path + key.lstrip("/")
        return self._has(name) and not self._is_ignored(name)

    def __call__(self, key: str, value: Any) -> Any:
        name = self.path + key.lstrip("/")
        if self._is_ignored(name):
            return value
        if not self._has(name):
            if self.strict:
                raise MissingEntryError(f"{self._source} has no entry {name!r}.{self._hint(name)}")
            return value
        stored = self._read(name)
        if stored is None or value is None:
            return stored
        return _converted(stored, value, f"Entry {name!r} of {self._source}")

    def _hint(self, name: str) -> str:
        keys = self._keys()
        if longer := [key for key in keys if key.endswith(f"/{name}")]:
            prefix = min(longer, key=len).removesuffix(name)
            return f" It has {prefix + name!r}: pass path={prefix!r} to start there."
        near = difflib.get_close_matches(name, keys) or keys[:3]
        return f" Its entries include {near}. Was it saved from the same kind of object?"


def _converted(stored: Stored, value: Any, entry: str) -> Any:
    """Return `stored` in the form of `value`, which is filled in place if it is an array."""
    if isinstance(value, list | tuple):
        return type(value)(stored.tolist())
    # A lone number has been stored both with and without an axis.
    fits = stored.shape == value.shape if is_array(value) else stored.size == 1
    if not fits:
        raise ValueError(
            f"{entry} has shape {stored.shape}, but the object needs {np.shape(value)}. "
            "Build the model with the file's sizes, or skip the entry with ignore_names."
        )
    if is_array(value):
        if not np.can_cast(stored.dtype, value.dtype, "same_kind"):
            raise TypeError(f"{entry} is {stored.dtype}, but the object needs {value.dtype}.")
        cast = _in_range(stored, value.dtype, entry)
        rollback.overwrite(value, cast)
        return value
    item = stored.item()
    if stored.dtype == object:
        return item
    if isinstance(value, str) and isinstance(item, bytes):
        return item.decode()
    kinds = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc", "O": "biu"}
    kind = np.asarray(value).dtype.kind
    if stored.dtype.kind not in kinds.get(kind, kind):
        raise TypeError(
            f"{entry} is {stored.dtype}, but the object needs a {type(value).__name__}. "
            "Give the attribute a starting value of the stored type, such as 0.0 for a float."
        )
    return type(value)(item)


def _in_range(stored: Stored, dtype: np.dtype[Any], entry: str) -> Stored:
    if np.can_cast(stored.dtype, dtype):
        return stored
    with np.errstate(over="ignore", invalid="ignore"):
        cast = stored.astype(dtype)
    lost = np.isinf(cast) & np.isfinite(stored) if dtype.kind in "fc" else cast != stored
    if lost.any():
        raise ValueError(f"{entry} holds {stored[lost].flat[0]}, which does not fit in {dtype}.")
    return cast
