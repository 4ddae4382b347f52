"""What all formats share: an object as a flat table of arrays, with keys such as ``fc/W``."""

from __future__ import annotations

import copy
import difflib
import math
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from kusari.backend import is_array
from kusari.backend.arrays import is_gpu_array
from kusari.backend.devices import CPU
from kusari.serializers import rollback
from kusari.serializers.base import Deserializer, Serializer
from kusari.utils.files import blaming_the_file
from kusari.utils.notices import warn

Stored = np.ndarray[Any, Any]

# Entries whose size the object does not fix may together unpack to this many times the file's
# size, plus the allowance. Deflate reaches 1,032 at most, so what we or Chainer wrote loads.
_MOST_UNPACKING = 1100
_ALLOWANCE = 2**26


class MissingEntryError(KeyError):
    """The file lacks an entry that the object needs."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


def name_of(file: Any) -> str:
    name = file if isinstance(file, str | bytes | os.PathLike) else getattr(file, "name", None)
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else "the file"


def reading(what: str, form: str) -> AbstractContextManager[None]:
    """Turn whatever a format's library raises on bad bytes into one clear error."""
    return blaming_the_file(
        what,
        lambda error: (
            f"Cannot read {what}: the file is damaged, cut short or not in {form} format "
            f"({type(error).__name__}: {error})."
        ),
    )


def check_memory(nbytes: int) -> None:
    """Raise the MemoryError that a library would report as something else. No page is touched."""
    np.empty(nbytes, np.uint8)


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


class Header(NamedTuple):
    """What a file says of an entry ahead of its values."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass
class _Tally:
    """What a deserializer and all its children have been asked for."""

    found_any: bool = False
    first_missing: str | None = None
    unsized: dict[str, int] = field(default_factory=dict)
    unsized_bytes: int = 0


class TableDeserializer(Deserializer):
    """Checks and converts entries. A format supplies `_keys`, `_has`, `_header` and `_read`."""

    def __init__(
        self, source: str, path: str, strict: bool, ignore_names: Any, file_size: float = math.inf
    ) -> None:
        self._source, self.strict = source, strict
        self._limit, self._tally = _ALLOWANCE + _MOST_UNPACKING * file_size, _Tally()
        self.path = _below("", path) if path.strip("/") else ""
        self.ignore_names = [] if ignore_names is None else ignore_names

    def _keys(self) -> list[str]:
        raise NotImplementedError

    def _has(self, name: str) -> bool:
        raise NotImplementedError

    def _header(self, name: str) -> Header | None:
        """Describe an entry without unpacking it; None if it holds None."""
        raise NotImplementedError

    def _read(self, name: str) -> Stored:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Self:
        child = copy.copy(self)
        child.path = _below(self.path, key)
        return child

    def load(self, obj: Any) -> None:
        tally = self._tally = _Tally()
        try:
            super().load(obj)
        except Exception as error:  # one from the object's own code does not know of the file
            error.add_note(f"Nothing was loaded from {self._source}.")
            raise
        if tally.first_missing is not None and not tally.found_any:
            warn(
                f"Nothing was loaded: {self._source} has none of the object's entries, such as "
                f"{tally.first_missing!r}.{self._hint(tally.first_missing)}"
            )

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
            self._tally.first_missing = self._tally.first_missing or name
            return value
        self._tally.found_any = True
        if (header := self._header(name)) is None:
            return None
        entry = f"Entry {name!r} of {self._source}"
        is_free = value is None or isinstance(value, list | tuple)
        if not is_free:
            _check_fit(header, value, entry)
        if is_free or header.dtype.kind not in "biufc":
            self._admit(name, header.nbytes)
        stored = self._read(name)
        return stored if value is None else _converted(stored, value, entry)

    def _stored_shape(self, key: str) -> tuple[int, ...] | None:
        """Return the shape of an entry, if there is one, for a lazy layer to size itself by."""
        name = self.path + key.lstrip("/")
        if key not in self or (header := self._header(name)) is None:
            return None
        self._admit(name, header.nbytes)
        return header.shape

    def _admit(self, name: str, nbytes: int) -> None:
        """Count memory that the file alone asks for against the limit, once for each entry."""
        tally = self._tally
        more = max(nbytes - tally.unsized.get(name, 0), 0)
        if tally.unsized_bytes + more > self._limit:
            raise ValueError(
                f"Entry {name!r} of {self._source} would unpack to {nbytes:,} bytes. Entries whose "
                f"size the object does not fix may together take {self._limit:,}: "
                f"{_ALLOWANCE >> 20} MiB, plus {_MOST_UNPACKING:,} times the file's size. If the "
                "entry is right, give the object its sizes first, or save the file without "
                "compression; if not, skip it with ignore_names."
            )
        tally.unsized[name] = tally.unsized.get(name, 0) + more
        tally.unsized_bytes += more

    def _hint(self, name: str) -> str:
        keys = self._keys()
        if longer := [key for key in keys if key.endswith(f"/{name}")]:
            prefix = min(longer, key=len).removesuffix(name)
            return f" It has {prefix + name!r}: pass path={prefix!r} to start there."
        near = difflib.get_close_matches(name, keys) or keys[:3]
        return f" Its entries include {near}. Was it saved from the same kind of object?"


def _check_fit(header: Header, value: Any, entry: str) -> None:
    shape, dtype = header
    # A lone number has been stored both with and without an axis.
    if not (shape == value.shape if is_array(value) else math.prod(shape) == 1):
        raise ValueError(
            f"{entry} has shape {shape}, but the object needs {np.shape(value)}. "
            "Build the model with the file's sizes, or skip the entry with ignore_names."
        )
    if is_array(value) and not np.can_cast(dtype, value.dtype, "same_kind"):
        raise TypeError(f"{entry} is {dtype}, but the object needs {value.dtype}.")


def _converted(stored: Stored, value: Any, entry: str) -> Any:
    """Return `stored` in the form of `value`, which is filled in place if it is an array."""
    if isinstance(value, list | tuple):
        return type(value)(stored.tolist())
    if is_array(value):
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
