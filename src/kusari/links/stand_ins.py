"""Attributes that have another value for one call in one thread, while the object stays as it is.

The stand-ins live in a context variable. Other threads and their forks do not see them, and
Python itself drops them when `isolated` returns, wherever an interrupt may have struck.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Mapping
from typing import Any

Table = Mapping[int, dict[str, Any]]  # by the id of the object, then by the attribute's name

_NONE: tuple[int, Table] = 0, {}
_owned = contextvars.ContextVar("stand_ins", default=_NONE)
_ABSENT: Any = object()


def current() -> Table:
    # Free-threaded Python gives a new thread the context of the one that starts it.
    owner, table = _owned.get()
    return table if owner and owner == threading.get_ident() else _NONE[1]


class Replaceable:
    """Set on a class, it makes an attribute of the instances yield to its stand-in."""

    def __init__(self, name: str, *default: Any) -> None:
        self._name, self._default = name, default

    def __get__(self, obj: Any, owner: type | None = None) -> Any:
        if obj is not None:
            table = current().get(id(obj))
            if table is not None and self._name in table:
                return table[self._name]
            if (value := obj.__dict__.get(self._name, _ABSENT)) is not _ABSENT:
                return value
        if self._default:
            return self._default[0]
        raise AttributeError(f"{(owner or type(obj)).__name__} has no attribute {self._name!r}.")

    def __set__(self, obj: Any, value: Any) -> None:
        table = current().get(id(obj), {})
        (table if self._name in table else obj.__dict__)[self._name] = value

    def __delete__(self, obj: Any) -> None:
        if obj.__dict__.pop(self._name, _ABSENT) is _ABSENT:
            raise AttributeError(self._name)


def make_replaceable(cls: type, name: str) -> None:
    """Give `cls` a `Replaceable`, unless it has one, or another descriptor of that name."""
    inherited = [vars(base)[name] for base in cls.__mro__ if name in vars(base)][:1]
    if not any(hasattr(value, "__get__") for value in inherited):
        setattr(cls, name, Replaceable(name, *inherited))


class StandingIn:
    """Inside the block, `Replaceable` attributes have the values in `table`."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __enter__(self) -> None:
        self._outer, outer = _owned.get(), current()
        merged = {key: outer[key] | self._table[key] for key in outer if key in self._table}
        _owned.set((threading.get_ident(), {**outer, **self._table, **merged}))

    def __exit__(self, *exception: object) -> None:
        _owned.set(self._outer)


def isolated(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function`, such that no stand-in that it sets can outlast the call."""
    return contextvars.copy_context().run(function, *args)
