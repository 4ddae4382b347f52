"""Knows the links of a model that is being traced by their paths, and which one is running."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from kusari.autograd import peek
from kusari.backend import is_array
from kusari.links.link import Link
from kusari.links.link_hook import ForwardCall, LinkHook

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Whereabouts(LinkHook):
    """As a hook, it finds the links that are called but are no part of the model.

    Attributes:
        paths: Of each link, by its id.
        listeners: Each is called with a link before it first runs.
    """

    name = "kusari.graph"

    def __init__(self) -> None:
        self.paths: dict[int, str] = {}
        self.links: list[Link] = []
        self.listeners: list[Callable[[Link], Any]] = []
        self._roots: Counter[str] = Counter()

    def forward_preprocess(self, args: ForwardCall) -> None:
        if id(args.link) not in self.paths:
            self.adopt(args.link, f"/{args.link.name or type(args.link).__name__}")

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
        """Return the running link's path and the user's line. Hooks would miss ``__call__``."""
        frame: Any = sys._getframe(1)
        path, line = "/", ""
        while frame.f_code is not outermost and not (line and path != "/"):
            code = frame.f_code
            if not line and not code.co_filename.startswith(_PACKAGE):
                line = f"{os.path.basename(code.co_filename)}:{frame.f_lineno}"
            if path == "/" and code.co_varnames[:1] == ("self",):
                path = self.paths.get(id(frame.f_locals.get("self")), "/")
            frame = frame.f_back
        return path, line
