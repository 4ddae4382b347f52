"""What the readers of data files share: encodings, error messages, and handles for workers."""

from __future__ import annotations

import codecs
import os
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from kusari.utils.files import PathLike, blaming_the_file

# UTF-32 comes first, because its mark starts with UTF-16's.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}
LINE_END = re.compile(r"\r\n|\r|\n")


def encoding_of(start: bytes, stated: str | None = None) -> str:
    """Return the encoding of a text that begins with `start`, such that it drops its mark."""
    if stated is not None:
        return "utf-8-sig" if codecs.lookup(stated).name == "utf-8" else stated
    return next((name for name, marks in _MARKS.items() if start.startswith(marks)), "utf-8")


def decode(data: bytes, encoding: str, path: PathLike, advice: str) -> str:
    """Return `data` as text. A UnicodeDecodeError gives the file and the line."""
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(LINE_END.findall(error.object[: error.start].decode(encoding, "replace"))) + 1
        error.reason += f" ({os.fspath(path)}, line {line}). {advice}"
        raise


def damage_report(path: Any, kind: str, advice: str = "") -> AbstractContextManager[None]:
    """Turn the many errors that parsers raise on a damaged file into one that names it."""

    def describe(error: Exception) -> str:
        cause = str(error).rstrip(".") or type(error).__name__
        return f"Cannot read {path} as {kind}: {cause}. {advice}".rstrip()

    return blaming_the_file(str(path), describe)


class SharedFile:
    """A context manager that lends an open file to one thread at a time.

    Each process opens its own, since a forked one would share the position with its parent.
    """

    def __init__(self, opener: Callable[[], Any], opened: Any = None) -> None:
        self._opener, self._is_borrowed = opener, opened is not None
        self._files: dict[int, Any] = {} if opened is None else {os.getpid(): opened}
        self._locks: dict[int, Any] = {}

    def __enter__(self) -> Any:
        process = os.getpid()
        self._locks.setdefault(process, threading.Lock()).acquire()
        try:
            if process not in self._files:
                self._files[process] = self._opener()
            return self._files[process]
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        self._locks[os.getpid()].release()

    def close(self) -> None:
        if file := self._files.get(os.getpid()):
            file.close()

    def __del__(self) -> None:
        if not self._is_borrowed:
            self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFile, (self._opener,)
