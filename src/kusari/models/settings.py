"""Reading the configuration of a published model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

USE_ONNX = "Export it to ONNX, or take its ONNX version from the hub, and use kusari.onnx.load."


def chosen(config: Mapping[str, Any], key: str, *supported: Any) -> Any:
    """Return a setting, which is the first of `supported` by default, and must be one of them."""
    value = config.get(key, supported[0])
    if value not in supported:
        raise ValueError(
            f"The model has {key}={value!r}, but Kusari builds only "
            f"{', '.join(map(repr, supported))}. {USE_ONNX}"
        )
    return value
