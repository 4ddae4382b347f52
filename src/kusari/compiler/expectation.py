"""Checks at each call that the surroundings of a function are as they were in its trace."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from kusari.compiler.description import Unreplayable, described
from kusari.compiler.surroundings import ABSENT, Surroundings, are_equal
from kusari.kernels import native


class Expectation:
    """What the surroundings held when a trace began. It keeps no array or Variable of theirs alive.

    Args:
        loose: The positions of slots that the trace overwrote, without using what they held.

    Attributes:
        complaint: What was different at the latest check that failed.
    """

    def __init__(self, surroundings: Surroundings, contents: list[Any], loose: set[int]) -> None:
        self._surroundings, self._holders = surroundings, tuple(surroundings.holders())
        self._data: list[tuple[Any, Any]] = []
        contents = list(contents)
        for position in surroundings.data:
            item, contents[position] = contents[position], ABSENT
            wanted = type(item) if position in loose else described(item, [], [])
            self._data.append((surroundings.slots[position], wanted))
        count = len(contents) - len(surroundings.read_attributes())
        self._items, self._attributes = contents[:count], contents[count:]
        self._open = frozenset(surroundings.data)
        self._open_items = sum(position < count for position in self._open)
        self.complaint = ""

    def _holds(self, now: list[Any], before: list[Any], first: int) -> bool:
        for i in itertools.compress(itertools.count(), map(operator.is_not, now, before)):
            if first + i not in self._open:
                if not are_equal(now[i], before[i]):
                    self.complaint = f"{self._surroundings.slots[first + i].label} has changed"
                    return False
                before[i] = now[i]  # so that the quick check passes again
        return True

    def leaves(self) -> list[Any] | None:
        """Return the arrays and Variables now in the data slots; None if more has changed."""
        surroundings, leaves = self._surroundings, list[Any]()
        count = native.module.count_differences(self._holders, self._items)
        if count < 0 or surroundings.has_another_outline():
            self.complaint = "something that it can reach has grown, shrunk or changed its class"
            return None
        try:
            if count != self._open_items and not self._holds(surroundings.read(), self._items, 0):
                return None
            if not self._holds(surroundings.read_attributes(), self._attributes, len(self._items)):
                return None
            for slot, wanted in self._data:
                item = slot.get()
                if type(item) is not wanted and described(item, leaves, []) != wanted:
                    self.complaint = f"{slot.label} has changed"
                    return None
        except (ValueError, RuntimeError, LookupError, Unreplayable):
            self.complaint = "a variable that it reads is gone, or is no longer a NumPy array"
            return None
        return leaves
