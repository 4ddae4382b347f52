"""Helpers for functions that take their options through ``**kwargs``."""

from __future__ import annotations

from typing import Any

__all__ = ["assert_kwargs_empty", "check_unexpected_kwargs", "parse_kwargs"]


def check_unexpected_kwargs(kwargs: dict[str, Any], **unexpected: str) -> None:
    """Raise ValueError, with the message given for it, if a retired keyword is in `kwargs`."""
    for name in unexpected.keys() & kwargs.keys():
        raise ValueError(unexpected[name])


def assert_kwargs_empty(kwargs: dict[str, Any]) -> None:
    """Raise TypeError if any keyword is left."""
    if kwargs:
        raise TypeError(f"got unexpected keyword argument(s) {', '.join(map(repr, kwargs))}")


def parse_kwargs(
    kwargs: dict[str, Any], *name_and_values: tuple[str, Any], **unexpected: str
) -> tuple[Any, ...]:
    """Pop each ``(name, default)`` from `kwargs`, and refuse whatever remains."""
    values = tuple(kwargs.pop(name, default) for name, default in name_and_values)
    check_unexpected_kwargs(kwargs, **unexpected)
    assert_kwargs_empty(kwargs)
    return values
