"""Arrays inside nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from kusari.autograd import Variable
from kusari.backend import is_array


class _Leaf:
    """Marks the place of a leaf. As a class, it stays itself when it is copied or pickled."""


def is_operand(value: Any) -> bool:
    return isinstance(value, Variable) or is_array(value)


def _mapped(tree: Any, visit: Callable[[Any, str | None], Any], key: str | None = None) -> Any:
    if isinstance(tree, dict):
        return {name: _mapped(part, visit, str(name)) for name, part in tree.items()}
    if isinstance(tree, tuple | list):
        parts = [_mapped(part, visit, key and f"{key}_{i}") for i, part in enumerate(tree)]
        return type(tree)(*parts) if hasattr(tree, "_fields") else type(tree)(parts)
    return visit(tree, key)


class Tree:
    """An arrangement without its leaves. Call it with new leaves to fill it again.

    Attributes:
        keys: For each leaf, the dict key above it, or None.
        others: Whatever it holds that is neither a container nor a leaf.
    """

    def __init__(self, tree: Any, leaves: list[Any], is_leaf: Any = is_operand) -> None:
        """Take `tree` apart, and append its leaves to `leaves`."""
        self.keys: list[str | None] = []
        self.others: list[Any] = []

        def take(value: Any, key: str | None) -> Any:
            if not is_leaf(value):
                self.others.append(value)
                return value
            leaves.append(value)
            self.keys.append(key)
            return _Leaf

        self._skeleton = _mapped(tree, take)

    def __call__(self, leaves: Iterable[Any]) -> Any:
        remaining = iter(leaves)
        return _mapped(self._skeleton, lambda part, _: next(remaining) if part is _Leaf else part)
