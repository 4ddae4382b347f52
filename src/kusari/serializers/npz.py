"""NumPy's npz format: a zip archive with one ``.npy`` member for each entry."""

from __future__ import annotations

import contextlib
import io
import math
import pickletools
import zipfile
import zlib
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from kusari.backend import is_array
from kusari.serializers.base import check_serializable
from kusari.serializers.entries import (
    Header,
    Stored,
    TableDeserializer,
    entries_of,
    is_none,
    name_of,
    on_host,
    reading,
)
from kusari.utils.files import PathLike, replacing

# The pickle of `numpy.asarray(None)`. NumPy 2's own names a module that NumPy 1 lacks.
_PICKLED_NONE = (
    b"\x80\x03cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85C\x01b\x87R"
    b"(K\x01)cnumpy\ndtype\nX\x02\x00\x00\x00O8\x89\x88\x87R"
    b"(K\x03X\x01\x00\x00\x00|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK?tb\x89]Natb."
)
_NONE_ENDING = ["EMPTY_LIST", "NONE", "APPEND", "TUPLE", "BUILD", "STOP"]
_LONGEST_HEADER = 2**14  # bytes; NumPy refuses more than 10,000
_PIECE, _FEWEST_PIECES = 1024, 16  # bytes in each piece of a sample, and their number
_WORTHWHILE = 0.85  # of its size; deflate takes trained float weights to about 0.92


def _is_pickled_none(data: bytes) -> bool:
    """Recognise a pickled array that holds only None by its opcodes, without running them."""
    names = [op.name for op, _, _ in pickletools.genops(data)]
    return [name for name in names if name not in ("BINPUT", "MEMOIZE")][-6:] == _NONE_ENDING


def _is_worth_deflating(array: Stored) -> bool:
    """Judge by a sample, since deflating takes some 30 times as long as writing."""
    if array.dtype.kind not in "biufc" or array.nbytes <= _FEWEST_PIECES * _PIECE:
        return True
    count, length = max(_FEWEST_PIECES, array.nbytes >> 19), _PIECE // array.itemsize
    # A piece in each equal part, at offsets that cannot fall in step with the rows.
    part, numbers = array.size // count, np.arange(count)
    starts = numbers * part + (numbers * (math.sqrt(5) - 1) / 2 % 1 * (part - length)).astype(int)
    flat = (array.T if array.flags.f_contiguous else array).flat
    sample = b"".join(flat[start : start + length].tobytes() for start in starts)
    return len(zlib.compress(sample, 1)) < _WORTHWHILE * len(sample)


def _write(stream: Any, entries: dict[str, Stored], compression: bool) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in entries.items():
            record = zipfile.ZipInfo(f"{name}.npy")
            if compression and _is_worth_deflating(array):
                record.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(record, "w", force_zip64=True) as member:
                if is_none(array):
                    npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                    member.write(_PICKLED_NONE)
                else:
                    npy.write_array(member, array)


def _check_directory(archive: Any) -> None:
    """Zip has no checksum on its list of members, where damage could hide an optional entry."""
    for member in archive.infolist():
        if b"PK\x01\x02" in member.comment + member.extra:
            raise zipfile.BadZipFile(f"the record of {member.filename} runs into the next")
        archive.open(member).close()  # compares the name with the member's own


def save_npz(file: PathLike | IO[bytes], obj: Any, compression: bool = True) -> None:
    """Save a model's weights, or any other state.

    Args:
        file: An open binary file, or a name. That gets no extension added, and is replaced whole or
            not at all.
        obj: A link, an optimizer, a Trainer, anything else with ``serialize``, or a dict of arrays.
        compression: Deflate each entry, unless a sample shows that this would save under 15%, as
            for dense float weights.
    """
    entries = entries_of(obj)
    if hasattr(file, "write"):
        _write(file, entries, compression)
    else:
        with replacing(file) as scratch, open(scratch, "wb") as stream:
            _write(stream, entries, compression)


class NpzDeserializer(TableDeserializer):
    """Reads from what ``numpy.load`` returns, or from a dict. See `load_npz` for the options."""

    def __init__(
        self, npz: Any, path: str = "", strict: bool = True, ignore_names: Any = None
    ) -> None:
        self._archive = npz.zip if isinstance(npz, np.lib.npyio.NpzFile) else None
        source = "the dict" if self._archive is None else name_of(self._archive.filename)
        size = math.inf if self._archive is None else self._archive.start_dir
        super().__init__(source, path, strict, ignore_names, size)
        self.npz = npz
        self._members = set(self._archive.namelist()) if self._archive else set()

    def _keys(self) -> list[str]:
        return list(self.npz)

    def _has(self, name: str) -> bool:
        return f"{name}.npy" in self._members if self._archive else name in self.npz

    def _header(self, name: str) -> Header | None:
        if self._archive is None:
            stored = self.npz[name]
            stored = stored if is_array(stored) else on_host(stored)
            return None if is_none(stored) else Header(stored.shape, stored.dtype)
        entry, record = f"entry {name!r} of {self._source}", self._archive.getinfo(f"{name}.npy")
        if record.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            self._admit(name, record.file_size)  # Python cannot unpack just the start of these
        with reading(entry, "npz"):
            with self._archive.open(record) as member:
                start = io.BytesIO(member.read(_LONGEST_HEADER))
            is_short = npy.read_magic(start) == (1, 0)
            parse = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            shape, _, dtype = parse(start)
            header, rest = Header(shape, dtype), record.file_size - start.tell()
            if not dtype.hasobject:
                if header.nbytes != rest:  # so the values end where the checksum is compared
                    raise ValueError(f"{rest} bytes follow a header of {dtype} {shape}")
                return header
            is_whole = record.file_size <= _LONGEST_HEADER
            if shape == () and is_whole and _is_pickled_none(start.read()):
                return None
        if not self.npz.allow_pickle:
            raise ValueError(
                f"The {entry} is a pickled Python object, and loading it could run any code. "
                "If you trust the file, pass allow_pickle=True."
            )
        return header

    def _read(self, name: str) -> Stored:
        if self._archive is None:
            return on_host(self.npz[name]).copy()
        with (
            reading(f"entry {name!r} of {self._source}", "npz"),
            self._archive.open(f"{name}.npy") as member,
        ):
            # A pickle's checksum is compared before it runs.
            stream = io.BytesIO(member.read()) if self.npz.allow_pickle else member
            return npy.read_array(stream, allow_pickle=self.npz.allow_pickle)


def load_npz(
    file: PathLike | IO[bytes],
    obj: Any,
    path: str = "",
    strict: bool = True,
    ignore_names: Any = None,
    *,
    allow_pickle: bool = False,
) -> None:
    """Load a file into `obj`. If that fails, `obj` is left as it was.

    Args:
        file: A name or an open binary file.
        obj: A Link, an optimizer, a Trainer or anything else with ``serialize``.
        path: Read the entries below this prefix, such as ``"updater/model:main/"``.
        strict: If false, what the file lacks keeps its value. If it lacks everything, that warns.
        ignore_names: Entries to skip: a full name, a function of the name, or a list of those.
        allow_pickle: Also load entries that are Python objects, which can run any code.

    >>> import io
    >>> file, lazy = io.BytesIO(), L.Linear(None, 2)
    >>> save_npz(file, L.Linear(3, 2))
    >>> load_npz(file, lazy)
    >>> lazy.W.shape
    (2, 3)
    """
    check_serializable(obj)
    with contextlib.ExitStack() as stack:
        stream: Any = file if hasattr(file, "read") else stack.enter_context(open(file, "rb"))
        with reading(name_of(file), "npz"):
            npz = stack.enter_context(np.lib.npyio.NpzFile(stream, allow_pickle=allow_pickle))
            _check_directory(npz.zip)
        deserializer = NpzDeserializer(npz, path, strict, ignore_names)
        deserializer._source = name_of(file)
        deserializer.load(obj)
