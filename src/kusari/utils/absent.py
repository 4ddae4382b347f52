"""Stand-ins that can be imported, subclassed and tested against, but not used."""

from __future__ import annotations

from typing import Any, NoReturn

__all__ = ["AbsentError", "absent"]


class AbsentError(RuntimeError, AttributeError):
    """Something that is not there was used. As an AttributeError it keeps `hasattr` working."""


class _Absent(type):
    _why: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(cls._why)

    def __getattr__(cls, name: str) -> NoReturn:
        raise AbsentError(cls._why)


def absent(name: str, why: str) -> Any:
    """Return a class that raises RuntimeError with `why` if it is called or looked into."""
    return _Absent(name, (), {"_why": f"{name} is not available: {why}", "__doc__": why})
