"""Lines of text files."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kusari.dataset.dataset_mixin import DatasetMixin, position_of
from kusari.datasets.reading import SharedFile, decode, encoding_of
from kusari.utils.files import DamagedFileError


class _TextFile:
    def __init__(self, path: Any, encoding: str | None, errors: Any, newline: Any) -> None:
        self.path = os.path.abspath(path)
        with open(path, "rb") as file:
            self.encoding = encoding_of(file.read(4), encoding)
        options = {"encoding": self.encoding, "errors": errors, "newline": newline}
        self.shared = SharedFile(functools.partial(open, self.path, **options))

    def scan(self) -> Iterator[tuple[int, str]]:
        """Yield each line, after the place where it starts."""
        with self.shared as file:
            try:
                place = file.tell()
                while line := file.readline():
                    yield place, line
                    place = file.tell()
            except UnicodeError:  # raised for a whole block, so look for the line
                advice = "Pass the file's encoding=, or errors='replace'."
                decode(Path(self.path).read_bytes(), self.encoding, self.path, advice)
                raise

    def line_at(self, place: int) -> str:
        with self.shared as file:
            file.seek(place)
            line: str = file.readline()
        if not line:
            raise DamagedFileError(f"{self.path} has become shorter since it was opened.")
        return line


class TextDataset(DatasetMixin):
    """The lines of a file, with their line ends; or tuples of the lines of parallel files.

    Only the lines' positions stay in memory. Blank lines are examples too.

    Args:
        paths: A file, or a list of files that have equally many lines.
        encoding: As for `open`. The default is UTF-8, or what a byte-order mark says.
        errors: As for `open`.
        newline: As for `open`. Each of these three may be a list, with a value for each file.
        filter_func: Gets one line of each file, and tells whether to keep them.
    """

    def __init__(
        self,
        paths: Any,
        encoding: Any = None,
        errors: Any = None,
        newline: Any = None,
        filter_func: Callable[..., Any] | None = None,
    ) -> None:
        paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not paths:
            raise ValueError("TextDataset needs at least one file.")
        options = [
            [value] * len(paths) if value is None or isinstance(value, str) else value
            for value in (encoding, errors, newline)
        ]
        if any(len(values) != len(paths) for values in options):
            raise ValueError(f"A list of options needs one value for each of {len(paths)} files.")
        self._files = [_TextFile(*arguments) for arguments in zip(paths, *options, strict=True)]
        self._places: list[tuple[int, ...]] = []
        rows = itertools.zip_longest(*[file.scan() for file in self._files])
        for number, row in enumerate(rows, 1):
            if None in row:
                self._check_only_blanks(number, row)
                continue
            places, lines = zip(*row, strict=True)
            if filter_func is None or filter_func(*lines):
                self._places.append(places)

    def _check_only_blanks(self, number: int, row: tuple[Any, ...]) -> None:
        for file, entry in zip(self._files, row, strict=True):
            if entry is not None and entry[1].strip():
                raise ValueError(
                    f"{file.path}, line {number}: {self._files[row.index(None)].path} has ended "
                    "before this line. Parallel files need equally many lines."
                )

    def __len__(self) -> int:
        return len(self._places)

    def get_example(self, i: int) -> Any:
        places = self._places[position_of(i, len(self._places))]
        lines = tuple(map(_TextFile.line_at, self._files, places))
        return lines if len(lines) > 1 else lines[0]

    def close(self) -> None:
        """Close the files."""
        for file in self._files:
            file.shared.close()
