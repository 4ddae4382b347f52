"""HDF5 files: a group for each level of an entry's path, and a data set for its value."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np

from kusari.serializers.base import Serializer, check_serializable
from kusari.serializers.entries import (
    Header,
    Stored,
    TableDeserializer,
    check_memory,
    is_none,
    name_of,
    on_host,
    reading,
)
from kusari.utils.extras import require
from kusari.utils.files import PathLike, replacing

_HEADER_ROOM = 60_000  # bytes of data that fit into a data set's own header
_WORKING_ROOM = 2**25  # bytes, generously, for the library's cache of chunks and its filters


def _h5py() -> Any:
    return require("h5py", "hdf5", "Reading or writing HDF5")


class HDF5Serializer(Serializer):
    """Writes into an ``h5py.Group``, with gzip at level `compression` (None for none)."""

    def __init__(self, group: Any, compression: Any = 4) -> None:
        self.group, self.compression = group, compression

    def __getitem__(self, key: str) -> HDF5Serializer:
        return type(self)(self.group.require_group(key.strip("/")), self.compression)

    def __call__(self, key: str, value: Any) -> Any:
        array, name = on_host(value), key.lstrip("/")
        if is_none(array):
            self.group.create_dataset(name, data=_h5py().Empty("f"))
            return value
        if array.dtype == object:
            raise TypeError(
                f"Entry {name!r} of {self.group.name} is a {type(value).__name__}, but HDF5 "
                "stores only numbers, strings and arrays of them. Convert it, or use save_npz."
            )
        if array.dtype.kind == "U":
            array = np.asarray(np.char.encode(array, "utf-8"))
            array = array.astype(_h5py().string_dtype("utf-8", max(array.itemsize, 1)))
        if array.ndim and array.size:
            compression = self.compression if array.size > 1 else None
            self.group.create_dataset(name, data=array, compression=compression, fletcher32=True)
        elif array.ndim or array.nbytes > _HEADER_ROOM:
            self.group.create_dataset(name, data=array)
        else:
            self.group[name] = self._scalar_in_header(array)
        return value

    def _scalar_in_header(self, array: Stored) -> Any:
        """Only there does a checksum cover it. `create_dataset` ignores a scalar's layout."""
        h5py = _h5py()
        options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options.set_layout(h5py.h5d.COMPACT)
        options.set_obj_track_times(False)
        kind, space = h5py.h5t.py_create(array.dtype, True), h5py.h5s.create(h5py.h5s.SCALAR)
        dataset = h5py.h5d.create(self.group.id, None, kind, space, options)
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, array)
        return h5py.Dataset(dataset)


def save_hdf5(filename: PathLike, obj: Any, compression: Any = 4) -> None:
    """Save an object that has ``serialize``, or a dict of arrays, whole or not at all."""
    # Built in memory: the HDF5 library does not recover from a failed write.
    image = io.BytesIO()
    # From version 1.10 on, the format has checksums for its own structure.
    with _h5py().File(image, "w", libver=("v110", "v110")) as file:
        serializer = HDF5Serializer(file, compression)
        if isinstance(obj, dict) and not hasattr(obj, "serialize"):
            for key, value in obj.items():
                serializer(key, value)
        else:
            serializer.save(obj)
    if hasattr(filename, "write"):
        filename.write(image.getbuffer())
        return
    with replacing(filename) as scratch, open(scratch, "wb") as stream:
        stream.write(image.getbuffer())


class HDF5Deserializer(TableDeserializer):
    """Reads from an ``h5py.Group``. Unless `strict`, what it lacks keeps its value."""

    def __init__(
        self, group: Any, strict: bool = True, *, path: str = "", ignore_names: Any = None
    ) -> None:
        file = group.file
        super().__init__(name_of(file.filename), path, strict, ignore_names, file.id.get_filesize())
        self.group = group

    def _keys(self) -> list[str]:
        keys: list[str] = []
        with reading(self._source, "HDF5"):
            self.group.visit(keys.append)
        return [key for key in keys if isinstance(key, str)]

    def _has(self, name: str) -> bool:
        with reading(f"entry {name!r} of {self._source}", "HDF5"):
            return name in self.group

    def _header(self, name: str) -> Header | None:
        with reading(f"entry {name!r} of {self._source}", "HDF5"):
            dataset = self.group[name]
            if dataset.shape is None:
                return None
            dtype = np.dtype(f"U{dataset.dtype.itemsize}") if _is_text(dataset) else dataset.dtype
            header = Header(dataset.shape, dtype)
            chunk_bytes = _chunk_bytes(dataset)
        if chunk_bytes > header.nbytes:  # a chunk is unpacked whole, however little of it is used
            self._admit(name, chunk_bytes)
        return header

    def _read(self, name: str) -> Stored:
        with reading(f"entry {name!r} of {self._source}", "HDF5"):
            dataset = self.group[name]
            try:
                if _is_text(dataset):
                    return np.asarray(dataset.asstr()[()], str)
                return np.asarray(dataset[()])
            except OSError:  # a filter fails in the same words for bad bytes and for lack of memory
                check_memory(4 * _chunk_bytes(dataset) + _WORKING_ROOM)
                raise


def _chunk_bytes(dataset: Any) -> int:
    return int(math.prod(dataset.chunks or [0]) * dataset.dtype.itemsize)


def _is_text(dataset: Any) -> bool:
    text = _h5py().check_string_dtype(dataset.dtype)
    return text is not None and text.encoding == "utf-8"


def load_hdf5(
    filename: PathLike, obj: Any, path: str = "", strict: bool = True, ignore_names: Any = None
) -> None:
    """Load a file into `obj`, or leave it as it was. See `load_npz` for the options."""
    check_serializable(obj)
    h5py = _h5py()
    with reading(name_of(filename), "HDF5"):
        file = h5py.File(filename, "r")
    with file:
        HDF5Deserializer(file, strict, path=path, ignore_names=ignore_names).load(obj)
