"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import Any, TypeAlias

__all__ = ["DamagedFileError", "PathLike", "replacing", "tempdir"]

PathLike: TypeAlias = str | os.PathLike[str]


class DamagedFileError(ValueError, OSError):
    """A file is cut short, altered or of another format. Readers raise either base for that."""


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[str]:
    """Yield a scratch name to write to, which replaces `path` if the block succeeds.

    The scratch file is hidden, lies in the same folder and keeps the extension.
    """
    target = os.path.realpath(path)  # write through a symbolic link, as `open` would
    if os.path.exists(path) and not os.path.isfile(path):
        yield os.fspath(path)  # a device or a pipe cannot be replaced
        return
    folder, name = os.path.split(target)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"Cannot write {os.fspath(path)}: there is no folder {folder}.")
    scratch = os.path.join(folder, f".tmp-{os.urandom(6).hex()}{os.path.splitext(name)[1][:16]}")
    try:
        yield scratch
        with open(scratch, "rb+") as written:
            os.fsync(written.fileno())
        with contextlib.suppress(FileNotFoundError):
            os.chmod(scratch, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(scratch, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(scratch)


def tempdir(*, ignore_errors: bool = False, **kwargs: Any) -> Any:
    """Return a context manager that yields a new folder and then deletes it."""
    import tempfile

    return tempfile.TemporaryDirectory(ignore_cleanup_errors=ignore_errors, **kwargs)
