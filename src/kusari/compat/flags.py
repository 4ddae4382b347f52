"""Chainer 1's three-way ``volatile`` flag, which its pickles hold too."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any

__all__ = ["AUTO", "OFF", "ON", "Flag", "aggregate_flags"]


class Flag(enum.Enum):
    """Made from, and equal to, True, False and None, or "on", "off" and "auto"."""

    ON = True
    OFF = False
    AUTO = None

    @classmethod
    def _missing_(cls, value: object) -> Any:
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None

    def __bool__(self) -> bool:
        if self.value is None:
            raise ValueError("The flag AUTO is neither true nor false. Compare it with 'on'.")
        return bool(self.value)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return self.name == other.upper()
        return self is other or self.value == other

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


ON, OFF, AUTO = Flag.ON, Flag.OFF, Flag.AUTO


def aggregate_flags(flags: Iterable[Flag]) -> Flag:
    """Return the flag of a result: that of its inputs, among which AUTO goes with either."""
    result = AUTO
    for flag in flags:
        if flag is not AUTO and flag is not result:
            if result is not AUTO:
                raise ValueError(
                    "Volatile and non-volatile Variables cannot be mixed: the flags are ON and "
                    "OFF. Give them one flag, or give one of them volatile='auto'."
                )
            result = flag
    return result
