"""Examples pickled one after the other in a file. Reading one runs its code: trust its author."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO, Self

from kusari.dataset.dataset_mixin import DatasetMixin, position_of
from kusari.datasets.reading import SharedFile, damage_report
from kusari.utils.files import PathLike, replacing


class PickleDatasetWriter:
    """Appends examples to a binary file object."""

    def __init__(self, writer: BinaryIO, protocol: int = pickle.HIGHEST_PROTOCOL) -> None:
        self._writer, self._protocol = writer, protocol

    def write(self, x: Any) -> None:
        self._writer.write(pickle.dumps(x, self._protocol))

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


class _AtomicWriter(PickleDatasetWriter):
    def __init__(self, path: PathLike, protocol: int) -> None:
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(replacing(path))
            super().__init__(stack.enter_context(open(scratch, "wb")), protocol)
            self._stack = stack.pop_all()
        weakref.finalize(self, self._stack.close)  # a writer that nobody closes loses nothing

    def close(self) -> None:
        self._stack.close()

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)


def _refuse_workers() -> None:
    raise TypeError("Worker processes cannot share this file object. Use open_pickle_dataset.")


def _reopener(reader: Any) -> Callable[[], Any]:
    """Return what gives another process a reader with a position of its own."""
    if isinstance(reader, io.BytesIO):
        return functools.partial(io.BytesIO, reader.getvalue())
    is_plain = isinstance(reader, io.BufferedReader | io.BufferedRandom | io.FileIO)
    if is_plain and isinstance(reader.name, str | os.PathLike):
        return functools.partial(open, os.path.abspath(reader.name), "rb")
    return _refuse_workers


class PickleDataset(DatasetMixin):
    """Reads what a `PickleDatasetWriter` wrote, from a seekable binary file object."""

    def __init__(self, reader: BinaryIO) -> None:
        if not reader.seekable():
            raise ValueError("PickleDataset needs a file that supports seek.")
        self._name = getattr(reader, "name", "the file")
        self._starts = []
        with damage_report(self._name, "a pickle data set"):
            end = reader.seek(0, os.SEEK_END)
            reader.seek(0)
            while (start := reader.tell()) < end:
                pickle.load(reader)
                self._starts.append(start)
        self._file = SharedFile(_reopener(reader), reader)

    def __len__(self) -> int:
        return len(self._starts)

    def get_example(self, i: int) -> Any:
        start = self._starts[position_of(i, len(self))]
        with damage_report(self._name, "a pickle data set"), self._file as file:
            file.seek(start)
            return pickle.load(file)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_pickle_dataset(path: PathLike) -> PickleDataset:
    """Open a file of pickled examples."""
    with contextlib.ExitStack() as on_error:
        dataset = PickleDataset(on_error.enter_context(open(os.fspath(path), "rb")))
        on_error.pop_all()
    return dataset


def open_pickle_dataset_writer(
    path: PathLike, protocol: int = pickle.HIGHEST_PROTOCOL
) -> PickleDatasetWriter:
    """Start a file of pickled examples, which replaces `path` when the writer is closed."""
    return _AtomicWriter(path, protocol)
