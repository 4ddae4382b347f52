"""Finds the files that a snapshot's name format has named, and tells their order in training.

File times prove nothing, since copying or unpacking a folder changes them. The order comes from
the counts in the names, and where those leave it open, from the iteration stored in each file.
"""

from __future__ import annotations

import contextlib
import os
import re
import string
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kusari import serializers
from kusari.utils.files import DamagedFileError

ITERATION_ENTRY = "_snapshot_iteration"
_TRAINERS_ENTRY = "updater/iteration"
_COUNTS = "iteration", "epoch", "epoch_detail"
_NUMBER = r"[ +]*(\d+(?:[,_]\d{3})*(?:\.\d+)?(?:e[-+]\d+)?) *"
_WHOLE_NUMBER = r" *(\d+) *"


def load(path: str, target: Any) -> None:
    """Load a file of any of the three formats."""
    with open(path, "rb") as file:
        start = file.read(9)
    if start.startswith(b"\x89HDF"):
        serializers.load_hdf5(path, target)
    elif not start.startswith(b"PK\x03\x04") and start.endswith(b"{"):
        serializers.load_safetensors(path, target)
    else:
        serializers.load_npz(path, target)


class _StoredIteration:
    value: int | None = None

    def serialize(self, serializer: Any) -> None:
        for key in _TRAINERS_ENTRY, ITERATION_ENTRY:
            self.value = serializer(key, 0) if key in serializer else self.value


def _iteration_in(path: str) -> int | None:
    stored = _StoredIteration()
    with contextlib.suppress(DamagedFileError, TypeError, ValueError):  # of another format, say
        load(path, stored)
    return stored.value


class Snapshot(NamedTuple):
    """A file, the counts in its name, and its iteration if that is known."""

    path: str
    counts: tuple[float, ...]
    iteration: float | None

    def precedes(self, other: Snapshot) -> bool:
        """Tell whether this is known to be from earlier in training."""
        if self.iteration is None or other.iteration is None:
            return self.counts < other.counts
        return (self.counts, self.iteration) < (other.counts, other.iteration)

    def may_follow(self, other: Snapshot) -> bool:
        """Tell whether nothing shows which of the two files is the later one."""
        is_open = None in (self.iteration, other.iteration) and self.counts == other.counts
        return is_open and self.path != other.path


def _identity(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


class Writes:
    """The files that a run has asked its writer for, which may take its time."""

    def __init__(self) -> None:
        self._asked: dict[str, tuple[int, tuple[int, ...] | None]] = {}

    def announce(self, path: str, iteration: int) -> None:
        """Note a file that is about to be written, and the one of that name that it replaces."""
        path = os.path.normpath(path)
        self.forget(path)
        self._asked[path] = iteration, _identity(path)

    def forget(self, path: str) -> None:
        self._asked.pop(path, None)

    def finished(self) -> dict[str, int]:
        """Return the iteration of each file that has appeared, in the order of writing."""
        return {
            path: iteration
            for path, (iteration, before) in self._asked.items()
            if _identity(path) not in (None, before)
        }


def _pattern_of(field: str, spec: str) -> str | None:
    """Return the pattern of a count that is written in plain decimals, and otherwise None."""
    if field.endswith(_COUNTS[:2]) and re.fullmatch(r"( ?[<>^]|0[>=])?\d*d?", spec):
        return _WHOLE_NUMBER
    is_plain = re.fullmatch(r"( ?[<>^]|0[>=])?[+ ]?\d*[,_]?(\.\d+)?[defg]?", spec)
    return _NUMBER if field.endswith(_COUNTS) and is_plain else None


class Series:
    """The files below the folder `out` that the format `filename` may have named."""

    def __init__(self, filename: str, out: Any) -> None:
        # The folders before the first field may lie anywhere.
        folder = os.path.dirname(filename.partition("{")[0])
        self._root = os.path.join(out, folder)
        self._levels: list[str] = [""]  # a pattern for each folder, and one for the file
        self._fields: list[str] = []  # those that the patterns capture
        self._has_other_fields = False
        parts = list(string.Formatter().parse(filename[len(folder) :].lstrip("/")))
        for i, (text, field, spec, _) in enumerate(parts):
            first, *deeper = map(re.escape, re.split("/+", text))
            self._levels[-1:] = self._levels[-1] + first, *deeper
            if field is None:
                continue
            pattern = _pattern_of(field, spec or "")
            after = parts[i + 1][0] if i + 1 < len(parts) else "/"
            # Where digits or fields touch, there is no telling where one number ends.
            if pattern and after and (text or not i):
                self._fields.append(field)
            else:
                self._has_other_fields = True
                pattern = pattern.replace("(\\d", "(?:\\d", 1) if pattern else ".+"
            self._levels[-1] += pattern
        # The iteration comes first: it alone never starts again.
        self._ranking = sorted(
            range(len(self._fields)), key=lambda i: not self._fields[i].endswith("iteration")
        )
        self._names_iteration = any(field.endswith("iteration") for field in self._fields)

    @property
    def _names_tell_order(self) -> bool:
        return self._names_iteration or not self._has_other_fields

    def needs_iteration_in(self, entries: Mapping[str, Any]) -> bool:
        """Tell whether only an `ITERATION_ENTRY` could place a file of `entries`."""
        return not self._names_tell_order and _TRAINERS_ENTRY not in entries

    def _walk(self, folder: str, depth: int) -> Iterator[tuple[str, tuple[str, ...]]]:
        try:
            names = os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return
        for name in names:
            match = re.fullmatch(self._levels[depth], name)
            if match is None or name.startswith((".tmp-", "._")):
                continue
            path = os.path.join(folder, name)
            if depth + 1 < len(self._levels):
                yield from ((p, match.groups() + more) for p, more in self._walk(path, depth + 1))
            elif os.path.isfile(path):
                yield os.path.normpath(path), match.groups()

    def files(self, written: Mapping[str, int] | None = None) -> list[Snapshot]:
        """List the files, earliest first.

        Args:
            written: The iterations of files by their paths, which then are not opened. With it, a
                file that cannot be opened for now is listed without an iteration.
        """
        found = []
        for path, texts in self._walk(self._root, 0):
            counts = tuple(float(texts[i].replace(",", "")) for i in self._ranking)
            iteration: float | None = None
            if self._names_tell_order:
                iteration = counts[0] if self._names_iteration else 0
            elif written is None:
                iteration = _iteration_in(path)
            elif (iteration := written.get(path)) is None:
                with contextlib.suppress(OSError, MemoryError, ImportError):
                    iteration = _iteration_in(path)
            with contextlib.suppress(FileNotFoundError):
                key = counts, -1 if iteration is None else iteration, os.stat(path).st_mtime_ns
                found.append((key, path, Snapshot(path, counts, iteration)))
        return [snapshot for _, _, snapshot in sorted(found)]

    def superseded(self, written: Mapping[str, int], retained: int) -> list[str]:
        """List the files that `retained` later ones replace, counting from the last `written`.

        Files that lie ahead of that one are of another run, and neither count nor go.
        """
        files = self.files(written)
        last = next(reversed(list(written)), None)
        if (latest := next((file for file in files if file.path == last), None)) is None:
            return []
        return [file.path for file in files if file.precedes(latest)][: 1 - retained or None]
