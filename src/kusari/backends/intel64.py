"""iDeep, which Kusari lacks: its own kernels are always on."""

from __future__ import annotations

from typing import Any, NoReturn

from kusari.backend import Intel64Device
from kusari.utils.absent import absent

__all__ = [
    "Intel64Device",
    "check_ideep_available",
    "inputs_all_ready",
    "is_ideep_available",
    "mdarray",
    "should_use_ideep",
]

mdarray = absent("mdarray", "Kusari has no iDeep.")


def is_ideep_available() -> bool:
    return False


def should_use_ideep(level: str) -> bool:
    return False


def inputs_all_ready(inputs: Any, supported_ndim: Any = (2, 4)) -> bool:
    return False


def check_ideep_available() -> NoReturn:
    raise RuntimeError("Kusari has no iDeep. Its own CPU kernels are always on.")
