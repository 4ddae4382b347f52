"""What the facades hand out in place of Kusari's own objects, or beside them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

MISSING: Any = object()
FLAG_ADVICE = "That is Chainer 1's API: start the program with `kusari run --chainer 1`."

version = "7.8.1"
_replacements: dict[int, Any] = {}
_additions: dict[str, dict[str, Any]] = {}
_fallbacks: dict[str, dict[str, Any]] = {}


def replace(original: Any, replacement: Any) -> None:
    """Hand out `replacement` wherever one of Chainer's paths leads to `original`."""
    _replacements[id(original)] = replacement


def add(path: str, **names: Any) -> None:
    """Give these names to the module `path` alone."""
    _additions.setdefault(path, {}).update(names)


def add_if_missing(path: str, names: dict[str, Any]) -> None:
    _fallbacks.setdefault(path, {}).update(names)


def added(path: str) -> dict[str, Any]:
    return _additions.get(path, {})


def adjusted(path: str, name: str, found: Any) -> Any:
    """Return what ``path.name`` means, given what Kusari has there, which may be `MISSING`."""
    if found is MISSING:
        found = _fallbacks.get(path, {}).get(name, MISSING)
    return added(path).get(name, _replacements.get(id(found), found))


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorate ``wrapper(original, *arguments)``, which takes the place of ``owner.name``."""

    def install(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *a, **k: wrapper(original, *a, **k)))

    return install


def extend(owner: type, members: type) -> None:
    """Set on `owner` the functions, properties and values that the class `members` defines."""
    for name, member in vars(members).items():
        if not name.startswith("__") or (callable(member) and not name.startswith("__annotate")):
            setattr(owner, name, member)


def called_by_kusari() -> bool:
    """Tell whether the caller's caller is Kusari, which counts on Chainer 7's behaviour."""
    module: str = sys._getframe(2).f_globals.get("__name__", "")
    return module.startswith("kusari.")
