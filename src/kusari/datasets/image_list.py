"""Text files that list images, as people save them."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

from kusari.datasets.reading import LINE_END, decode, encoding_of
from kusari.utils.files import PathLike


def _unquote(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def _label(text: str) -> int | None:
    """Return a whole number, also one that was saved as a float: 3.0 or 3e+00."""
    if not re.fullmatch(r"[-+]?\d{1,18}(\.\d*)?([eE][-+]?\d\d?)?", text := _unquote(text)):
        return None
    number = Fraction(text)
    return int(number) if number.denominator == 1 else None


def read_list(path: PathLike, labelled: bool) -> tuple[list[Any], list[int]]:
    """Return a file's paths, or its pairs of path and label; and the line of each."""
    data = Path(path).read_bytes()
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        # Windows' default. A wrong guess is never silent: the image is then not found.
        encoding = "cp1252" if encoding == "utf-8" else encoding
        text = decode(data, encoding, path, "Save the list as UTF-8.")
    entries: list[Any] = []
    numbers = []
    for number, line in enumerate(LINE_END.split(text), 1):
        # Joined files have marks in the middle, and DOS ended files with Ctrl-Z.
        if not (line := line.strip("\ufeff\x1a").strip()):
            continue
        where = f"{os.fspath(path)}, line {number}"
        if "\0" in line:
            raise ValueError(f"{where}: this is not text. Save the list as UTF-8.")
        if not labelled:
            entries.append(_unquote(line))
        elif len(pair := line.rsplit(None, 1)) == 2 and (label := _label(pair[1])) is not None:
            entries.append((_unquote(pair[0]), label))
        else:
            raise ValueError(
                f"{where}: expected a path, then a space or a tab, then an integer label, "
                f"but found {line[:200]!r}."
            )
        numbers.append(number)
    return entries, numbers


def spelling_of(name: str, exists: Callable[[str], bool]) -> str | None:
    """Return `name` as it is stored: systems differ in their slashes and in how accents compose."""
    for path in (name, name.replace("\\", "/")):
        for spelling in (path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))):
            if exists(spelling):
                return spelling
            # Under an ASCII locale, Python knows a UTF-8 file name only by its escaped bytes.
            if exists(escaped := os.fsdecode(spelling.encode("utf-8", "surrogateescape"))):
                return escaped
    return None
