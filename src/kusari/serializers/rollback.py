"""Undoes a load that fails halfway.

A ``serialize`` method may do anything with what it reads, so a file cannot be checked ahead of
the load, and a second call cannot undo the first. Instead, the attributes of the objects in reach
are noted beforehand, and each array is copied just before it is overwritten.
"""

from __future__ import annotations

import contextlib
import functools
import random
import sys
import threading
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from kusari.autograd import Variable
from kusari.backend import copyto, is_array
from kusari.utils.array import Array

# How far from an object with `serialize` its state is looked for, as in self.table[name].count.
_REACH = 3
# Longer containers are taken for data sets: they are put back, but their members are not searched.
_MANY = 256
_LEAVES = (type(None), str, bytes, int, float, np.generic, np.ndarray, type, types.ModuleType)


class _Journal(threading.local):
    steps: list[Callable[[], Any]] | None = None


_journal = _Journal()


def overwrite(array: Array, values: Array) -> None:
    """Copy `values` into `array`, such that a failure of the load in progress undoes it."""
    if _journal.steps is not None:
        old = array.copy() if isinstance(array, np.ndarray) else array.get()
        _journal.steps.append(functools.partial(copyto, array, old))
    copyto(array, values)


@contextlib.contextmanager
def all_or_nothing(obj: Any) -> Iterator[None]:
    """If the block raises, put `obj`, what it holds and NumPy's random state back."""
    outer = _journal.steps
    steps = _journal.steps = _restorers(obj)
    steps.append(functools.partial(np.random.set_state, np.random.get_state(False)))
    try:
        yield
    except BaseException:
        for step in reversed(steps):
            step()
        raise
    else:
        if outer is not None:  # a serialize method that loads a file of its own
            outer += steps
    finally:
        _journal.steps = outer


def _has_state(obj: Any) -> bool:
    return hasattr(type(obj), "serialize") or isinstance(obj, Variable)


def _restorers(root: Any) -> list[Callable[[], Any]]:
    steps: list[Callable[[], Any]] = []
    reached: dict[int, int] = {}
    pending = [(root, _REACH)]
    while pending:
        obj, reach = pending.pop()
        if isinstance(obj, _LEAVES) or is_array(obj):
            continue
        reach = _REACH if _has_state(obj) else reach
        if reach > reached.get(id(obj), -1):
            reached[id(obj)] = reach
            pending += [(part, reach - 1) for part in _note(obj, steps)]
    return steps


def _note(obj: Any, steps: list[Callable[[], Any]]) -> list[Any]:
    """Add the steps that put `obj` itself back, and return its parts."""
    if isinstance(obj, np.random.RandomState):
        steps.append(functools.partial(obj.set_state, obj.get_state(False)))
    elif isinstance(obj, np.random.Generator):
        bits = obj.bit_generator
        steps.append(functools.partial(setattr, bits, "state", bits.state))
    elif type(obj) is random.Random:
        steps.append(functools.partial(obj.setstate, obj.getstate()))
    elif isinstance(obj, Variable):  # without the graph behind it
        steps.append(lambda: obj.node.describe(obj.array))
        _note_attributes(obj, steps)
        _note(obj._data, steps)
        return [getattr(obj, "update_rule", None)]
    elif isinstance(obj, dict | list | set | deque):
        content = dict(obj) if isinstance(obj, dict) else list(obj)
        steps.append(functools.partial(_refill, obj, content))
        members = _searched(obj.values() if isinstance(obj, dict) else obj, len(obj))
        return members + (_note_attributes(obj, steps) if _has_state(obj) else [])
    elif _has_state(obj) or isinstance(obj, types.SimpleNamespace):
        return _note_attributes(obj, steps)
    elif isinstance(obj, tuple):
        return _searched(obj, len(obj))
    elif type(obj).__module__.partition(".")[0] not in sys.stdlib_module_names:
        return _note_attributes(obj, steps)  # but threads, queues and files are not ours to rewind
    return []


def _searched(members: Iterable[Any], count: int) -> list[Any]:
    return list(members) if count <= _MANY or _has_state(next(iter(members))) else []


def _note_attributes(obj: Any, steps: list[Callable[[], Any]]) -> list[Any]:
    parts = []
    if isinstance(attributes := getattr(obj, "__dict__", None), dict):
        steps.append(functools.partial(_refill, attributes, dict(attributes)))
        # A class lists in _transient what its threads or processes are working on.
        skipped = ("dataset", *getattr(type(obj), "_transient", ()))
        parts += [value for name, value in attributes.items() if name not in skipped]
    for cls in type(obj).__mro__:
        for slot in vars(cls).values() if "__slots__" in vars(cls) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # an empty slot
                    parts.append(slot.__get__(obj))
                    steps.append(functools.partial(slot.__set__, obj, parts[-1]))
    return parts


def _refill(container: Any, content: Any) -> None:
    def identities(x: Any) -> list[Any]:
        return [(k, id(v)) for k, v in x.items()] if isinstance(x, dict) else list(map(id, x))

    if identities(container) != identities(content):
        container.clear()
        if isinstance(container, dict | set):
            container.update(content)
        else:
            container.extend(content)
