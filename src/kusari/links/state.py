"""Undoes what running a model does to it."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from kusari.autograd import Parameter, Variable, peek
from kusari.backend import is_array
from kusari.links.link import Link


def missing_arrays(link: Link) -> int:
    """Count the link's own parameters and persistent values that its first call will create."""
    attributes = vars(link)
    lazy = sum(peek(attributes[name]) is None for name in link._params)
    return lazy + sum(getattr(link, name) is None for name in link._persistent)


class Snapshots(ExitStack):
    """On leaving the block, puts back the links of `model` and those that were added.

    Attributes:
        grew: Lazy initialization made something, which was kept.
    """

    grew = False

    def __init__(self, model: Any = None) -> None:
        super().__init__()
        for link in model.links() if isinstance(model, Link) else ():
            self.add(link)

    def add(self, link: Link) -> None:
        self.callback(self._restore, Snapshot(link))

    def _restore(self, snapshot: Snapshot) -> None:
        self.grew |= snapshot.restore()


class Snapshot:
    """One link's attributes, and the contents of its arrays, lists and dicts."""

    def __init__(self, link: Link) -> None:
        self.link, self.attributes, self.missing = link, dict(vars(link)), missing_arrays(link)
        self.contents = [
            (value, value.copy())
            for name, value in self.attributes.items()
            if is_array(value)
            or (type(value) in (list, dict) and name not in ("_children", "_layers"))
        ]

    def restore(self) -> bool:
        """Put all back but what lazy initialization made, and tell whether it made anything."""
        now = vars(self.link)
        grown = missing_arrays(self.link) < self.missing
        for name, value in list(now.items()):
            old = self.attributes.get(name)
            if old is None and isinstance(value, Link | Parameter):
                grown = True
            elif old is None and grown and not isinstance(value, Variable):
                continue
            elif name in self.attributes:
                now[name] = old
            else:
                del now[name]
        for container, contents in self.contents:
            _refill(container, contents)
        return grown


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, dict):
        container.clear()
        container.update(contents)
    elif isinstance(container, list):
        container[:] = contents
    elif (container != contents).any():  # it may be read-only
        container[...] = contents
