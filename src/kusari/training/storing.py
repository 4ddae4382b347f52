"""Helpers for ``serialize`` methods that must also read snapshots with fewer entries."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from kusari.serializers import Deserializer


def is_loading(serializer: Any) -> bool:
    return isinstance(serializer, Deserializer)


def lacks(serializer: Any, key: str) -> bool:
    """Tell whether a file is being loaded that has no such entry."""
    return is_loading(serializer) and key not in serializer


def serialize_part(serializer: Any, key: str, part: Any) -> None:
    """Save or load `part` if it has state; a trigger, for one, may be a plain function."""
    if hasattr(part, "serialize"):
        part.serialize(serializer[key])


def serialize_number(serializer: Any, key: str, value: Any) -> Any:
    """Save or load a number or None. The file decides between int and float."""
    if not is_loading(serializer):
        return serializer(key, value)
    stored = serializer(key, None if key in serializer else value)
    return stored.item() if isinstance(stored, np.ndarray) and stored.size == 1 else stored


def serialize_json(serializer: Any, key: str, value: Any) -> Any:
    """Save or load plain data as one entry of text."""
    text = serializer(key, to_json(value))
    return json.loads(str(text)) if is_loading(serializer) else value


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, default=_plain)


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}; use numbers and text.")
    return value.tolist()
