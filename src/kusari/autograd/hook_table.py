"""Named hooks, which may be added or removed while hooks run."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class _ThreadHooks(threading.local):
    """The hooks that ``with hook:`` has switched on in this thread."""

    def __init__(self) -> None:
        self.functions: dict[str, Any] = {}
        self.links: dict[str, Any] = {}
        self.watchers: tuple[Any, ...] = ()  # see `kusari.links.watching`
        self.recorder: Any = None  # of `kusari.graph`, which also puts a hook in `functions`
        self.tracer: Any = None  # of `kusari.compile`


thread_hooks = _ThreadHooks()


def register(table: dict[str, Any], name: str, hook: Any, owner: Any) -> None:
    """Put `hook` in `table` and tell it so. If it raises, it is taken out again."""
    if name in table:
        raise KeyError(f"There is already a hook named {name!r}. Give this one another name.")
    table[name] = hook
    try:
        hook.added(owner)
    except BaseException:
        table.pop(name, None)
        raise


def unregister(table: dict[str, Any], name: str, owner: Any) -> None:
    """Tell a hook that it is deleted, and take it out of `table` even if it raises."""
    if name not in table:
        raise KeyError(f"There is no hook named {name!r}; the names are {list(table)}.")
    try:
        table[name].deleted(owner)
    finally:
        table.pop(name, None)


def active(shared: dict[str, Any], own: dict[str, Any] | None) -> list[Any]:
    """List the thread's hooks, then an object's own, which replace any of the same name."""
    return list({**shared, **own}.values() if own else shared.values())


def recorded_whole(function: Function) -> Function:
    """Mark a function that reads ``.array``, so that graph capture uses a rule of its name."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        recorder = thread_hooks.recorder or thread_hooks.tracer
        return recorder.call(function, args, kwargs) if recorder else function(*args, **kwargs)

    return cast(Function, wrapper)


def replayed_whole(function: Function) -> Function:
    """Mark a function that looks at contents or draws noise, so that plans simply call it."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        tracer = thread_hooks.tracer
        return tracer.call(function, args, kwargs) if tracer else function(*args, **kwargs)

    return cast(Function, wrapper)
