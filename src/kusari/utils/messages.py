"""Protobuf classes from a table of fields, so that no generated code is needed."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

_FIELD = re.compile(r"(\w+):?(\*?)(\w*)=?(\d*)/?(\S*)")


def message_classes(
    protobuf: Callable[[str], Any],
    syntax: str,
    messages: Mapping[str, str],
    enums: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Return a class for each of `messages`, whose fields read ``name:type=number/default``.

    The type is int64 unless given, and ``*`` before it repeats the field. The number is one more
    than the previous field's unless given. `protobuf` imports a module of that library.

    Args:
        enums: For each ``Message.Enum``, the names of its values from 0 on. Other messages may use
            it too.
    """
    descriptors = protobuf("descriptor_pb2")
    known = descriptors.FieldDescriptorProto
    file = descriptors.FileDescriptorProto(name="kusari.proto", syntax=syntax)
    described = {name: file.message_type.add(name=name) for name in messages}
    named_types = {name: (known.TYPE_MESSAGE, f".{name}") for name in messages}
    for path, values in (enums or {}).items():
        owner, name = path.split(".")
        numbered = [{"name": value, "number": i} for i, value in enumerate(values.split())]
        described[owner].enum_type.add(name=name, value=numbered)
        named_types[name] = known.TYPE_ENUM, f".{path}"
    for name, fields in messages.items():
        number = 0
        for field, many, kind, given, default in _FIELD.findall(fields):
            number = int(given or number + 1)
            label = known.LABEL_REPEATED if many else known.LABEL_OPTIONAL
            added = described[name].field.add(name=field, number=number, label=label)
            if kind in named_types:
                added.type, added.type_name = named_types[kind]
            else:
                added.type = getattr(known, f"TYPE_{(kind or 'int64').upper()}")
            if default:
                added.default_value = default
            if many and kind in ("float", "double"):
                added.options.packed = True
    pool = protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    make = protobuf("message_factory").GetMessageClass
    return {name: make(pool.FindMessageTypeByName(name)) for name in messages}
