"""A JSON list on disk that grows at a constant cost for each entry, and is whole at all times.

Appending in place could be cut short by a kill. So a long list has a hidden spare copy, which is
one step behind. The spare is brought up to date and renamed over the file, which in turn becomes
the spare. Windows would let a reader of either block both, so there the end is written in place,
in one call.
"""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from typing import Any

from kusari.training.extensions.output import output_file
from kusari.training.storing import to_json
from kusari.utils import files

_SHORT = 16384  # bytes, up to which writing the whole list costs about as little
_END = b"\n]"


def _encoded(entries: list[Any]) -> bytes:
    """Return the entries as they stand between the brackets."""
    return to_json(entries, indent=4).encode()[1 : -len(_END)]


def _fingerprint(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode, status.st_nlink


@dataclass
class _Contents:
    """What a file holds. Its newest entry does not count, since users often add to that."""

    count: int
    offset: int  # of the end of those entries
    last: Any
    fingerprint: tuple[int, ...]

    @classmethod
    def of(cls, path: str, entries: list[Any]) -> _Contents:
        fingerprint = _fingerprint(path)
        offset = fingerprint[1] - len(b"," + _encoded(entries[-1:]) + _END)
        return cls(len(entries) - 1, offset, entries[-2], fingerprint)

    def begins(self, entries: list[Any]) -> bool:
        return self.count < len(entries) and entries[self.count - 1] is self.last


def _extend(path: str, contents: _Contents, entries: list[Any]) -> bool:
    """Bring a file up to date by writing its end, if it still holds `contents`."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        if contents.begins(entries) and _fingerprint(path) == contents.fingerprint:
            tail = b"," + _encoded(entries[contents.count :]) + _END
            # Spaces cover a longer end, so that the file is valid before it is cut.
            padded = tail.ljust(contents.fingerprint[1] - contents.offset)
            with open(path, "rb+") as file:
                file.seek(contents.offset)
                file.write(padded)
                file.truncate(contents.offset + len(tail))
                os.fsync(file.fileno())
            return True
    return False


class JsonListFile:
    """Changes to entries before the last two may reach the file only at `close`."""

    def __init__(self) -> None:
        self._path, self._owner = "", os.getpid()
        self._contents: _Contents | None = None  # None while the list is short
        self._spare: tuple[str, _Contents] | None = None
        self._is_behind = False

    def write(self, path: str, entries: list[Any]) -> None:
        if path != self._path:
            self._drop_spare()
            self._path, self._contents = path, None
        contents, self._contents = self._contents, None
        if not files.OPEN_FILES_ARE_LOCKED:
            self._swap(contents, entries)
        elif contents is None or not _extend(path, contents, entries):
            before = os.path.exists(path) and _fingerprint(path)
            self._write_whole(entries)
            self._is_behind = _fingerprint(path) == before  # another program has locked it
        if not self._is_behind and len(entries) > 1 and os.path.getsize(path) > _SHORT:
            self._contents = _Contents.of(path, entries)

    def _swap(self, contents: _Contents | None, entries: list[Any]) -> None:
        target = os.path.realpath(self._path)
        is_ready = self._spare is not None and _extend(*self._spare, entries)
        successor = self._keep(target, contents)
        try:
            if is_ready and self._spare is not None:
                os.replace(self._spare[0], target)
            else:
                self._write_whole(entries)
        finally:
            self._drop_spare()
            self._spare = successor

    def close(self, entries: list[Any]) -> None:
        """Leave nothing but the file, with every entry as it is now."""
        self._drop_spare()
        if self._contents is not None or self._is_behind:
            self._contents, self._is_behind = None, False
            self._write_whole(entries)

    def _write_whole(self, entries: list[Any]) -> None:
        with output_file("", self._path) as scratch, open(scratch, "wb") as file:
            file.write(to_json(entries, indent=4).encode())

    def _keep(self, target: str, contents: _Contents | None) -> tuple[str, _Contents] | None:
        """Give the file a second name, under which it outlasts being replaced."""
        if contents is None:
            return None
        path = os.path.join(os.path.dirname(target), f".tmp-{os.urandom(6).hex()}")
        try:
            os.link(target, path)
        except OSError:  # it was deleted, or the file system has no hard links
            return None
        return path, contents

    def _drop_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare is not None:
            with contextlib.suppress(FileNotFoundError):
                os.remove(spare[0])

    def __del__(self) -> None:  # for a list that is written outside a Trainer's loop
        if self._spare is not None and self._owner == os.getpid():
            self._drop_spare()

    def __reduce__(self) -> tuple[Any, ...]:
        return JsonListFile, ()  # a copy has no claim on the spare
