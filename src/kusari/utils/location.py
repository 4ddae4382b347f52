"""The one reader of the call stack: which links are running, and where the user's code is."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

__all__ = ["running_layer"]


def is_ours(module: str) -> bool:
    return module.startswith("kusari.")


def _frames(outermost: CodeType | None = None) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code is not outermost:
        yield frame
        frame = frame.f_back


def users_frame(outermost: CodeType | None = None) -> tuple[FrameType | None, int]:
    """Return the nearest frame outside Kusari, and the caller's ``stacklevel`` for it."""
    for level, frame in enumerate(_frames(outermost), 1):
        if not is_ours(frame.f_globals.get("__name__", "")):
            return frame, level
    return None, 1


def running_links(outermost: CodeType | None = None) -> Iterator[Any]:
    """Yield the links whose methods are running, from the innermost to the code `outermost`.

    Python's own stack costs a call nothing, cannot be left wrong by an interrupt, and also holds
    the links that run ``__call__`` or another method in place of `forward`.
    """
    for frame in _frames(outermost):
        code = frame.f_code
        if code.co_argcount and code.co_name != "__init__":
            owner = frame.f_locals.get(code.co_varnames[0])
            if hasattr(type(owner), "namedlinks") and "_params" in vars(owner):
                yield owner


def running_layer() -> str | None:
    """Describe the innermost running link by its path, as in ``/block/fc (Linear) of Net``."""
    links = list(running_links())
    for model in reversed(links):
        for path, link in model.namedlinks(skipself=True):
            if link is links[0]:
                return f"{path} ({type(link).__name__}) of {type(model).__name__}"
    return type(links[0]).__name__ if links else None
