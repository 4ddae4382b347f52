"""Undoes what running a model does to it."""

from __future__ import annotations

import gc
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from kusari.autograd import Parameter, Variable, peek
from kusari.backend import is_array
from kusari.links.link import Link
from kusari.reporter import get_current_reporter


def unreported() -> AbstractContextManager[None]:
    """Keep what a model reports out of the current observation."""
    try:
        return get_current_reporter().scope({})
    except IndexError:
        return nullcontext()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs hold many objects and no cycles, and the search for some takes half the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Give the block random streams of its own."""
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def missing_arrays(link: Link) -> int:
    """Count the link's own parameters and persistent values that its first call will create."""
    attributes = vars(link)
    lazy = sum(peek(attributes[name]) is None for name in link._params)
    return lazy + sum(getattr(link, name) is None for name in link._persistent)


class Snapshots(ExitStack):
    """On leaving the block, puts back the links that were added to it.

    Attributes:
        grew: Lazy initialization made something, which was kept.
    """

    grew = False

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
