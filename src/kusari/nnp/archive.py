"""The container: a ZIP of graphs and weights, read and written in memory."""

from __future__ import annotations

import codecs
import contextlib
import io
import math
import os
import re
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kusari.nnp import schema
from kusari.nnp.limits import Limits, NnpError
from kusari.serializers.entries import name_of, reading
from kusari.utils.extras import require

_TEXT = (".nntxt", ".prototxt")
_MEMBERS = (*_TEXT, ".protobuf", ".h5")
_STRINGS_AND_COMMENTS = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|#.*""")


class Weight(NamedTuple):
    array: np.ndarray[Any, Any]
    need_grad: bool


def _extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _h5py() -> Any:
    return require("h5py", "nnp", "Reading or writing NNP")


def _depth(text: str) -> int:
    codes = np.frombuffer(_STRINGS_AND_COMMENTS.sub("", text).encode(), np.uint8)
    brackets = codes[np.isin(codes, tuple(b"{<}>"))]
    return int(np.where(np.isin(brackets, tuple(b"{<")), 1, -1).cumsum().max(initial=0))


class Archive:
    """What some files hold together. A later weight replaces an earlier one of its name.

    Attributes:
        proto: The merged `NNablaProtoBuf`, without its weights.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.proto = schema.message("NNablaProtoBuf")
        self.weights: dict[str, Weight] = {}
        self._weight_bytes = 0

    def read(self, file: Any, extension: str | None = None) -> None:
        """Add a path or a binary file object: an archive, or one member by itself."""
        name = name_of(file)
        with contextlib.nullcontext(file) if hasattr(file, "read") else open(file, "rb") as stream:
            if not stream.seekable():
                stream = io.BytesIO(stream.read(self.limits.max_bytes + 1))
            start, head = stream.tell(), stream.read(4)
            if isinstance(head, str):
                raise TypeError(f"Open {name} in binary mode, 'rb'.")
            size = stream.seek(0, os.SEEK_END) - start
            stream.seek(start)
            extension = extension or _extension(name)
            if head.startswith(b"PK") or extension == ".nnp":
                return self._read_zip(stream, name)
            if extension not in _MEMBERS:
                extension = ".h5" if head == b"\x89HDF" else ".nntxt"
            self._check_sizes(name, [(extension, size)])
            self._read_member(stream.read(), extension, name)

    def _check_sizes(self, name: str, members: list[tuple[str, int]]) -> None:
        text = sum(size for extension, size in members if extension in _TEXT)
        total = sum(size for _, size in members)
        self.limits.check("max_bytes", total, f"The unpacked size of {name}")
        self.limits.check("max_text_bytes", text, f"The size of the text in {name}")

    def _read_zip(self, stream: Any, name: str) -> None:
        with reading(name, "NNP"):
            archive = zipfile.ZipFile(stream)
        # macOS adds a ._ file of metadata for each member.
        members = [
            member
            for member in archive.infolist()
            if _extension(member.filename) in _MEMBERS
            and not re.search(r"(^|/)\._", member.filename)
        ]
        self._check_sizes(name, [(_extension(m.filename), m.file_size) for m in members])
        for member in members:
            where = f"{member.filename} in {name}"
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                # Python cannot bound what the other methods unpack to.
                raise NnpError(f"{where} is neither stored nor deflated. Zip it again plainly.")
            with reading(where, "NNP"), archive.open(member) as packed:
                data = packed.read(member.file_size + 1)
            self._read_member(data, _extension(member.filename), where)

    def _read_member(self, data: bytes, extension: str, where: str) -> None:
        if extension == ".h5":
            return self._read_hdf5(data, where)
        part = self._parsed_text(data, where) if extension in _TEXT else self._parsed(data, where)
        for entry in part.parameter:
            name, shape = entry.variable_name, tuple(entry.shape.dim)
            if min(shape, default=0) < 0 or math.prod(shape) != len(entry.data):
                raise NnpError(
                    f"The weight {name!r} of {where} has {len(entry.data)} values for the shape "
                    f"{shape}."
                )
            array = np.array(entry.data, np.float32).reshape(shape)
            self.weights[name] = Weight(array, entry.need_grad)
        part.ClearField("parameter")
        self.proto.MergeFrom(part)

    def _parsed_text(self, data: bytes, where: str) -> Any:
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # Data set paths, which are skipped, may be in their author's code page.
        text = io.TextIOWrapper(
            io.BytesIO(data), "utf-16" if wide else "utf-8-sig", "replace"
        ).read()
        self.limits.check("max_nesting", _depth(text), f"The nesting of {where}")
        part, parser = schema.message("NNablaProtoBuf"), schema.protobuf("text_format")
        try:
            parser.Merge(text, part, allow_unknown_field=True)
        except (parser.ParseError, ValueError, RecursionError) as error:
            with reading(where, "protobuf text"):
                raise ValueError(str(error)[:300]) from None
        for network in part.network:
            for named in network, *network.variable:
                if "\ufffd" in named.name:
                    raise NnpError(f"The name {named.name!r} in {where} is not UTF-8. Save it so.")
        return part

    def _parsed(self, data: bytes, where: str) -> Any:
        part = schema.message("NNablaProtoBuf")
        with reading(where, "protobuf"):
            part.ParseFromString(data)
        unread = schema.protobuf("unknown_fields").UnknownFieldSet
        for function in (function for network in part.network for function in network.function):
            own = schema.ARGUMENT_FIELDS.get(function.type)
            numbers = [field.number for field, _ in function.ListFields()]
            numbers += [field.field_number for field in unread(function)]
            if own and not function.HasField(own) and max(numbers) > 1000:
                raise NnpError(
                    f"{where} holds a binary graph from a release of NNabla that numbers the "
                    f"arguments of {function.name!r} otherwise than 1.39. Have that release save "
                    "the graph as text."
                )
        return part

    def _read_hdf5(self, data: bytes, where: str) -> None:
        h5py = _h5py()
        with reading(where, "HDF5"):
            file = h5py.File(io.BytesIO(data), "r")
        with file:
            names: list[str] = []
            with reading(where, "HDF5"):
                file.visit(names.append)
            for name in names:
                with reading(f"{name!r} of {where}", "HDF5"):
                    depth, entry = name.count("/"), file[name]
                    size = 4 * entry.size if isinstance(entry, h5py.Dataset) else None
                self.limits.check("max_nesting", depth, f"The nesting of {where}")
                if size is None:
                    continue
                self._weight_bytes += size
                self.limits.check("max_bytes", self._weight_bytes, f"The weights' size in {where}")
                with reading(f"{name!r} of {where}", "HDF5"):
                    if entry.external or entry.is_virtual or entry.dtype.kind not in "fiub":
                        raise ValueError("a weight must be numbers that the file itself holds")
                    need_grad = bool(entry.attrs.get("need_grad", True))
                    self.weights[name] = Weight(np.asarray(entry[()], np.float32), need_grad)


def packed(proto: Any, weights: Mapping[str, Weight]) -> bytes:
    """Return an archive. Its graph is text, since the binary form changes between releases."""
    parameters, result = io.BytesIO(), io.BytesIO()
    with _h5py().File(parameters, "w") as file:
        for index, (name, (array, need_grad)) in enumerate(weights.items()):
            entry = file.create_dataset(name, data=np.asarray(array, np.float32))
            entry.attrs.update(need_grad=need_grad, index=index)
    members = {
        "nnp_version.txt": "0.1\n",
        "network.nntxt": schema.protobuf("text_format").MessageToString(proto, as_utf8=False),
        "parameter.h5": parameters.getbuffer(),
    }
    with zipfile.ZipFile(result, "w") as archive:
        for name, contents in members.items():
            member = zipfile.ZipInfo(name)  # undated, so equal models give equal files
            member.external_attr = 0o644 << 16
            archive.writestr(member, contents)
    return result.getvalue()
