"""Links that hold other links, by name or in a list."""

from __future__ import annotations

from collections.abc import Iterator, MutableSequence
from typing import Any

from kusari.links.link import Link


def _check_link(value: Any) -> None:
    if not isinstance(value, Link):
        raise TypeError(f"Only a Link can be a child, not {type(value).__name__}.")


class Chain(Link):
    """A link whose children are the Links assigned to it inside `init_scope`.

    >>> model = Chain()
    >>> with model.init_scope():
    ...     model.fc = L.Linear(3, 2)
    >>> [path for path, _ in model.namedparams()]
    ['/fc/W', '/fc/b']
    """

    _children: set[str]

    def __init__(self, **links: Link) -> None:
        super().__init__()
        self._children = set()
        for name, link in links.items():
            self.add_link(name, link)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._within_init_scope and isinstance(value, Link):
            if hasattr(self, name) and name not in self._children:
                raise AttributeError(
                    f"Cannot register a link as {name!r}: {type(self).__name__} already has an "
                    "attribute of that name. Choose another."
                )
            value.name = name
            self._children.add(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._children.discard(name)

    def add_link(self, name: str, link: Link) -> None:
        """Register a child, as an assignment inside `init_scope` does."""
        self._check_free(name)
        _check_link(link)
        with self.init_scope():
            setattr(self, name, link)

    def _named_children(self) -> list[tuple[str, Link]]:
        attributes = vars(self)
        # A child that was later replaced by a function or by None holds nothing.
        return [
            (name, attributes[name])
            for name in sorted(self._children)
            if isinstance(attributes[name], Link)
        ]

    def _detach_from_original(self) -> None:
        super()._detach_from_original()
        self._children = set(self._children)
        for name, child in self._named_children():
            vars(self)[name] = twin = child.copy()
            twin.name = name


class ChainList(Link, MutableSequence[Any]):
    """A link that is a list of links. Their names are their positions."""

    _children: list[Link]

    def __init__(self, *links: Link) -> None:
        super().__init__()
        self._children = []
        for link in links:
            self.add_link(link)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._within_init_scope and isinstance(value, Link):
            raise TypeError(
                f"Cannot register {name!r}: a ChainList's children have no names. "
                "Use append, or derive from Chain."
            )
        super().__setattr__(name, value)

    def _renumber(self, start: int = 0) -> None:
        for position in range(start, len(self._children)):
            self._children[position].name = str(position)

    def __getitem__(self, index: Any) -> Any:
        return self._children[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        links = list(value) if isinstance(index, slice) else [value]
        for link in links:
            _check_link(link)
        self._children[index] = links if isinstance(index, slice) else value
        self._renumber()

    def __delitem__(self, index: Any) -> None:
        del self._children[index]
        self._renumber()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._children)

    def __len__(self) -> int:
        return len(self._children)

    def insert(self, index: int, link: Any) -> None:
        _check_link(link)
        self._children.insert(index, link)
        self._renumber(max(0, min(index, len(self._children) - 1)))

    def add_link(self, link: Link) -> None:
        """Append a child."""
        self.append(link)

    def _named_children(self) -> list[tuple[str, Link]]:
        return [(str(position), child) for position, child in enumerate(self._children)]

    def _detach_from_original(self) -> None:
        super()._detach_from_original()
        self._children = [child.copy() for child in self._children]
        self._renumber()
