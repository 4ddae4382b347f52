"""Files that appear whole or not at all, and what a failure to read one means."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from kusari.utils.notices import warn

__all__ = ["DamagedFileError", "PathLike", "replacing", "tempdir"]

PathLike: TypeAlias = str | os.PathLike[str]


class DamagedFileError(ValueError, OSError):
    """A file is cut short, altered or of another format. Readers raise either base for that."""


# How HDF5, zlib, Pillow and Rust's library word it in errors of other types.
_NO_MEMORY = re.compile(
    r"memory allocation failed|(unable to|can't) allocate|out of memory"
    r"|Error -4 while|os error 12\b"
)


def _is_no_damage(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno is not None:
        # These come of seeking to an offset that a damaged file gave.
        return error.errno not in (errno.EINVAL, errno.EOVERFLOW)
    system = FileNotFoundError | IsADirectoryError | PermissionError | TimeoutError
    return isinstance(error, system | MemoryError | ImportError | Warning)


@contextlib.contextmanager
def blaming_the_file(name: str, describe: Callable[[Exception], str]) -> Iterator[None]:
    """Turn what a parser raises on bad bytes into a `DamagedFileError`, worded by `describe`.

    A failure of the machine, such as a lack of memory, rights or file handles, says nothing about
    the file, and is raised as it is even if the parser has wrapped it.
    """
    handled_outside = sys.exception()
    try:
        yield
    except DamagedFileError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and cause is not handled_outside:
            if _is_no_damage(cause):
                cause.add_note(f"This happened while reading {name}.")
                raise cause from None
            cause = cause.__context__
        if _NO_MEMORY.search(str(error)):
            raise MemoryError(f"There is not enough memory to read {name}.") from error
        raise DamagedFileError(describe(error)) from error


# Windows neither replaces nor deletes a file that any program has open.
OPEN_FILES_ARE_LOCKED = sys.platform == "win32"
_PATIENCE = 3.0  # seconds; virus scanners and indexers open each new file for a moment


def _replace_patiently(scratch: str, target: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return os.replace(scratch, target)
        time.sleep(0.05)
    stem, extension = os.path.splitext(target)
    rescued = f"{stem}.unsaved-{os.urandom(3).hex()}{extension}"
    os.rename(scratch, rescued)
    raise PermissionError(
        f"Cannot replace {target}: a program, perhaps this one, has it open, or it is read-only. "
        f"It is unchanged, and the new contents are in {rescued}. Close it and save again."
    )


def _replace_or_overwrite(scratch: str, target: str) -> None:
    try:
        os.replace(scratch, target)
    except PermissionError:
        import shutil

        try:
            shutil.copyfile(scratch, target)  # most readers allow that
        except PermissionError:
            warn(f"{target} was not updated, because another program has locked it.")


def remove_if_possible(path: PathLike) -> bool:
    """Delete a file, and return False if it has to stay for now because it is open."""
    try:
        os.remove(path)
    except FileNotFoundError:
        pass
    except PermissionError:
        if not OPEN_FILES_ARE_LOCKED:
            raise
        return False
    return True


@contextlib.contextmanager
def replacing(path: PathLike, *, is_report: bool = False) -> Iterator[str]:
    """Yield a scratch name to write to, which replaces `path` if the block succeeds.

    The scratch file is hidden, lies in the same folder and keeps the extension. If Windows finds
    `path` open, a report (which will be written again) is overwritten in place or skipped with a
    warning. For any other file that is a `PermissionError`, which says where the contents went.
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
        if OPEN_FILES_ARE_LOCKED:
            (_replace_or_overwrite if is_report else _replace_patiently)(scratch, target)
        else:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(scratch, stat.S_IMODE(os.stat(target).st_mode))
            os.replace(scratch, target)
    finally:
        remove_if_possible(scratch)


def tempdir(*, ignore_errors: bool = False, **kwargs: Any) -> Any:
    """Return a context manager that yields a new folder and then deletes it."""
    import tempfile

    return tempfile.TemporaryDirectory(ignore_cleanup_errors=ignore_errors, **kwargs)
