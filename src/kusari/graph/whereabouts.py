"""Knows the links of a model that is being traced by their paths, and which one is running."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from kusari.autograd import peek
from kusari.backend import is_array
from kusari.links.link import Link
from kusari.links.watching import Layer
from kusari.utils.location import running_links, users_frame


class Whereabouts:
    """As a watcher, it finds the links that are called but are no part of the model.

    Attributes:
        paths: Of each link, by its id.
        listeners: Each is called with a link before it first runs.
    """

    def __init__(self) -> None:
        self.paths: dict[int, str] = {}
        self.links: list[Link] = []
        self.listeners: list[Callable[[Link], Any]] = []
        self._roots: Counter[str] = Counter()

    def __call__(self, layer: Layer, run: Callable[[], Any]) -> Any:
        if id(link := layer.link) not in self.paths:
            self.adopt(link, f"/{link.name or type(link).__name__}")
        return run()

    def adopt(self, root: Link, prefix: str) -> None:
        self._roots[prefix] += 1
        prefix += f"_{self._roots[prefix] - 1}" if self._roots[prefix] > 1 else ""
        for path, link in root.namedlinks():
            if id(link) not in self.paths:
                self.paths[id(link)] = (prefix + path).rstrip("/") or "/"
                self.links.append(link)
                for listener in self.listeners:
                    listener(link)

    def weights(self, link: Link) -> Iterator[tuple[str, str]]:
        """Yield the attribute and the path of each array that the link itself registers."""
        prefix = self.paths[id(link)].rstrip("/")
        if not getattr(link, "_path_in_weight_names", True):
            prefix = prefix.removesuffix(f"/{link.name}")
        for name in sorted(link._params) + sorted(link._persistent):
            if is_array(peek(getattr(link, name))):
                yield name, f"{prefix}/{name}"

    def here(self, outermost: CodeType) -> tuple[str, str]:
        """Return the running link's path and the user's line."""
        paths = (self.paths.get(id(link), "/") for link in running_links(outermost))
        frame, _ = users_frame(outermost)
        line = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
        return next((path for path in paths if path != "/"), "/"), line
