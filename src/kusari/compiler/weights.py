"""Notices when weights that a plan has packed or folded are no longer what they were.

A Parameter whose array nobody else holds gets a guard, which any read takes off; that costs a call
nothing. All other arrays are checksummed at each call.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Parameter, Variable, peek, seam
from kusari.autograd.retention import clock
from kusari.kernels import native

_MARKS = operator.attrgetter("_node._guard", "_node._updated_at")
_latest = [object()]


def note_a_change() -> None:
    """Have every watch look at its seals again."""
    _latest[0] = object()


class _Seal(seam.Guard):
    """Stays on a Parameter until its array is read or replaced, or a view of it is made."""

    def on_read(self, node: Any, array: Any) -> Any:
        self.on_escape(node)
        return array

    def on_escape(self, node: Any) -> None:
        node._guard = None
        note_a_change()


def _references(weight: Any) -> list[int]:
    """Count the references to the cell, the array and its bases, but for the weight's own."""
    own = (weight._node._array is weight._data[0]) + (weight.initializer is weight._data[0])
    counts = [sys.getrefcount(weight._data), sys.getrefcount(weight._data[0]) - own]
    array = weight._data[0]
    while type(array.base) is np.ndarray:
        counts.append(sys.getrefcount(array.base))
        array = array.base
    is_closed = array.base is None or type(array.base).__name__ in ("bytes", "PyCapsule")
    return counts if is_closed else []


_ALONE = _references(Parameter(np.zeros(2)[1:]))


def _is_held_alone(weight: Any) -> bool:
    counts = _references(weight) if isinstance(weight, Parameter) else []
    return bool(counts) and counts == _ALONE[: len(counts)]


def fingerprint(arrays: Sequence[Any]) -> float:
    found = native.module.fingerprint(tuple(arrays))
    if found is NotImplemented:
        found = native.module.fingerprint(tuple(np.array(x).ravel().view(np.uint8) for x in arrays))
    return float(found)


class Watch:
    """Attributes: `exposed`, the Parameters that are checksummed at each call."""

    def __init__(self, weights: list[Any]) -> None:
        self._parameters = [x for x in weights if isinstance(x, Variable)]
        self._arrays = [x for x in weights if not isinstance(x, Variable)]
        self._marks: list[Any] = [None] * len(self._parameters)
        self._prints: list[Any] = [None] * len(self._parameters)
        self._print: float | None = None
        self._seen: Any = None
        self.exposed: list[Any] = []

    def has_changed(self) -> bool:
        """Tell whether any weight differs from what it was at the last time of asking."""
        old, self._print = self._print, fingerprint(self._arrays)
        changed = old != self._print
        seen, self._seen = self._seen, (_latest[0], clock[0])
        if seen == self._seen and not self.exposed:
            return changed
        self.exposed = []
        for i, weight in enumerate(self._parameters):
            if _MARKS(weight) == self._marks[i]:
                continue
            node = weight._node
            if node._guard is None and _is_held_alone(weight):
                node._guard = _Seal()
            self._marks[i] = _MARKS(weight) if type(node._guard) is _Seal else None
            if self._marks[i] is None:
                self.exposed.append(weight)
            if type(peek(weight)) is np.ndarray:
                found = (
                    weight.shape,
                    weight.dtype,
                    peek(weight).strides,
                    fingerprint([peek(weight)]),
                )
            else:
                found = None
            changed |= found is None or found != self._prints[i]
            self._prints[i] = found
        return changed
