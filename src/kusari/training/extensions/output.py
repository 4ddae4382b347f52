"""The files that extensions write."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager

from kusari.utils.files import PathLike, replacing


def output_file(
    folder: PathLike, filename: PathLike, *, is_report: bool = True
) -> AbstractContextManager[str]:
    """Like `replacing`, for a name that may have folders of its own, which are made."""
    path = os.path.join(folder, filename)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return replacing(path, is_report=is_report)


def write_text(folder: PathLike, filename: PathLike, text: str) -> None:
    with output_file(folder, filename) as scratch, open(scratch, "w", encoding="utf-8") as file:
        file.write(text)
