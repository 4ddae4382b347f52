"""The safetensors format, which other frameworks read too."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from kusari.serializers.base import check_serializable
from kusari.serializers.entries import (
    Header,
    Stored,
    TableDeserializer,
    check_memory,
    entries_of,
    is_none,
    name_of,
    reading,
)
from kusari.serializers.torch_files import refuse_torch_file
from kusari.utils.extras import require
from kusari.utils.files import PathLike, replacing

# The format holds only numbers, so None and text go into its metadata, as JSON under this key.
_OTHER_ENTRIES = "kusari.entries"


def _library(module: str = "safetensors") -> Any:
    return require(module, "safetensors", "Reading or writing safetensors")


def save_safetensors(filename: PathLike, obj: Any) -> None:
    """Save an object that has ``serialize``, or a dict of arrays, whole or not at all."""
    tensors, others = {}, {}
    for name, array in entries_of(obj).items():
        if is_none(array) or array.dtype.kind == "U":
            others[name] = array.tolist()
        elif array.dtype.kind in "biufc":
            tensors[name] = np.asarray(array, order="C")  # the library ignores strides
        else:
            raise TypeError(
                f"Entry {name!r} is {array.dtype}, but safetensors stores only numbers and text. "
                "Convert it, or use save_npz."
            )
    metadata = {_OTHER_ENTRIES: json.dumps(others)} if others else None
    data = _library("safetensors.numpy").save(tensors, metadata)
    with replacing(filename) as scratch, open(scratch, "wb") as stream:
        stream.write(data)


class _Reader(TableDeserializer):
    file: Any
    stream: Any
    _layout: tuple[int, dict[str, Any]]  # where the data starts, and the header
    names: set[str]
    others: dict[str, Any]

    def _keys(self) -> list[str]:
        return sorted(self.names)

    def _has(self, name: str) -> bool:
        return name in self.names

    def _header(self, name: str) -> Header | None:
        if name in self.others:
            if self.others[name] is None:
                return None
            text = self._read(name)
            return Header(text.shape, text.dtype)
        tensor = self.file.get_slice(name)
        kind = tensor.get_dtype()
        if kind.startswith(("F8_", "F6_", "F4")):
            raise TypeError(
                f"Entry {name!r} of {self._source} is {kind}, which NumPy lacks. "
                "Save it as float32 or float16."
            )
        dtype = {"BOOL": "?", "BF16": "<f4"}.get(kind) or f"<{kind[0].lower()}{int(kind[1:]) // 8}"
        return Header(tuple(tensor.get_shape()), np.dtype(dtype))

    def _read(self, name: str) -> Stored:
        if name in self.others:
            return np.asarray(self.others[name], str)
        header = self._header(name)
        with reading(f"entry {name!r} of {self._source}", "safetensors"):
            check_memory(header.nbytes if header else 0)  # the library would panic
            if self.file.get_slice(name).get_dtype() == "BF16":
                return self._widened(name)
            return np.array(self.file.get_tensor(name))

    def _widened(self, name: str) -> Stored:
        """Read BF16, which is the upper half of float32. The library has checked the offsets."""
        start, table = self._layout
        first, last = table[name]["data_offsets"]
        self.stream.seek(start + first)
        halves = np.frombuffer(self.stream.read(last - first), "<u2")
        return np.left_shift(halves, 16, dtype=np.uint32).view("f4").reshape(table[name]["shape"])


@contextlib.contextmanager
def opened(
    filename: PathLike, path: str = "", strict: bool = True, ignore_names: Any = None
) -> Iterator[_Reader]:
    library, reader = _library(), _Reader(name_of(filename), path, strict, ignore_names)
    refuse_torch_file(filename)
    # The library calls any failure a missing file. Windows locks a file until it is unmapped.
    with open(filename, "rb") as reader.stream, contextlib.ExitStack() as mapped:
        with reading(name_of(filename), "safetensors"):
            reader.file = mapped.enter_context(library.safe_open(os.fspath(filename), "numpy"))
            size = int.from_bytes(reader.stream.read(8), "little")
            reader._layout = 8 + size, json.loads(reader.stream.read(size))
            metadata = reader.file.metadata() or {}
            reader.others = dict(json.loads(metadata.get(_OTHER_ENTRIES, "{}")))
            reader.names = {*reader.file.keys(), *reader.others}
        yield reader


def load_safetensors(
    filename: PathLike, obj: Any, path: str = "", strict: bool = True, ignore_names: Any = None
) -> None:
    """Load a file into `obj`, or leave it as it was. See `load_npz` for the options."""
    check_serializable(obj)
    with opened(filename, path, strict, ignore_names) as reader:
        reader.load(obj)
