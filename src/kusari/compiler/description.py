"""Turns arguments into keys: all that a trace may have depended on, but for arrays' contents."""

from __future__ import annotations

import enum
import types
from typing import Any

import numpy as np

from kusari.autograd import Variable

PLAIN = frozenset({int, bool, str, bytes, type(None), type(...), range})
_NUMBERS = (float, complex, np.generic)
_VALUES: Any = (*PLAIN, *_NUMBERS, np.dtype, enum.Enum, slice, frozenset)


class Unreplayable(Exception):
    """Says why a call must run eagerly, in words that go on from "because"."""


def is_value(item: Any) -> bool:
    """Tell whether `item` cannot change, and is as good as any other that is described alike."""
    return all(map(is_value, item)) if isinstance(item, tuple) else isinstance(item, _VALUES)


def is_operand(item: Any) -> bool:
    return type(item) is np.ndarray or isinstance(item, Variable)


def parts_of(item: Any) -> Any:
    """Return the items of a tuple or list, or the values of a dict; None for anything else."""
    if isinstance(item, tuple | list):
        return item
    return item.values() if isinstance(item, dict) else None


def described(item: Any, leaves: list[Any], others: list[Any]) -> Any:
    """Describe a tree. Its arrays and Variables join `leaves`, and its other objects `others`."""
    kind = type(item)
    if kind is np.ndarray:
        leaves.append(item)
        return item.shape, item.dtype
    if kind in PLAIN:
        return kind, item
    if isinstance(item, Variable):
        array = item._data[0]
        if type(array) is not np.ndarray:
            raise Unreplayable("it is given a Variable that holds no NumPy array")
        leaves.append(item)
        return array.shape, array.dtype, item._node.requires_grad
    if isinstance(item, tuple | list):
        return kind, *[described(part, leaves, others) for part in item]
    if isinstance(item, dict):
        return kind, *[(key, described(part, leaves, others)) for key, part in item.items()]
    if isinstance(item, (*_NUMBERS, slice)):
        return kind, repr(item)  # which tells -0.0 from 0.0, and finds NaN equal to itself
    if isinstance(item, _VALUES):
        return kind, item
    if hasattr(kind, "__array_ufunc__") and hasattr(item, "shape"):
        raise Unreplayable(f"it is given a {kind.__module__}.{kind.__name__}, not a NumPy array")
    others.append(item)
    return (id(item.__self__), id(item.__func__)) if kind is types.MethodType else id(item)
