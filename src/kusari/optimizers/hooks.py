"""The table in which an optimizer or an update rule keeps its hooks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


class HookTable(dict[str, tuple[Any, str]]):
    """Each hook with its timing, by name, in the order of addition."""

    def add(self, hook: Any, name: str | None, timing: str) -> None:
        if not callable(hook):
            raise TypeError(f"A hook must be callable, but this is a {type(hook).__name__}.")
        if timing == "auto":
            timing = getattr(hook, "timing", "pre")
        if timing not in ("pre", "post"):
            raise ValueError(f"timing is {timing!r}; use 'pre', 'post' or 'auto'.")
        name = name or getattr(hook, "name", None) or getattr(hook, "__name__", None)
        if name is None:
            raise ValueError(f"This {type(hook).__name__} has no name. Pass name= to add_hook.")
        if name in self:
            raise KeyError(f"There is already a hook {name!r}. Pass another name= to add_hook.")
        self[name] = hook, timing

    def remove(self, name: str) -> None:
        if name not in self:
            raise KeyError(f"There is no hook {name!r}, only {list(self)}.")
        del self[name]

    def due(self, timing: str) -> Iterator[Any]:
        """Yield the hooks to run. One removed meanwhile is skipped; one added waits a turn."""
        for name, entry in list(self.items()):
            if entry[1] == timing and self.get(name) is entry:
                yield entry[0]
