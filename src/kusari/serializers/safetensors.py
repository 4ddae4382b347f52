"""The safetensors format, which other frameworks read too."""

from __future__ import annotations

import json
import os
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
        if kind.startswith(("BF", "F8_", "F6_", "F4")):
            raise TypeError(
                f"Entry {name!r} of {self._source} is {kind}, which NumPy lacks. "
                "Save it as float32 or float16."
            )
        dtype = "?" if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"
        return Header(tuple(tensor.get_shape()), np.dtype(dtype))

    def _read(self, name: str) -> Stored:
        if name in self.others:
            return np.asarray(self.others[name], str)
        header = self._header(name)
        with reading(f"entry {name!r} of {self._source}", "safetensors"):
            check_memory(header.nbytes if header else 0)  # the library would panic
            return np.array(self.file.get_tensor(name))


def load_safetensors(
    filename: PathLike, obj: Any, path: str = "", strict: bool = True, ignore_names: Any = None
) -> None:
    """Load a file into `obj`, or leave it as it was. See `load_npz` for the options."""
    check_serializable(obj)
    library, reader = _library(), _Reader(name_of(filename), path, strict, ignore_names)
    open(filename, "rb").close()  # the library calls any failure to open a missing file
    with reading(name_of(filename), "safetensors"):
        reader.file = library.safe_open(os.fspath(filename), "numpy")
        reader.others = dict(json.loads((reader.file.metadata() or {}).get(_OTHER_ENTRIES, "{}")))
        reader.names = {*reader.file.keys(), *reader.others}
    with reader.file:
        reader.load(obj)
