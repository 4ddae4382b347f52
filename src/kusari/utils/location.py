"""Finds which layer of a model is running, for error messages."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

__all__ = ["running_layer"]


def _running_links() -> list[Any]:
    """Return the links whose methods are on the call stack, innermost first.

    Reading the stack costs nothing until an error occurs, and also finds
    the links that define ``__call__`` and so bypass `Link`'s own.
    """
    links = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code.co_argcount and code.co_name != "__init__":
            owner = frame.f_locals.get(code.co_varnames[0])
            if hasattr(type(owner), "namedlinks") and "_params" in vars(owner):
                links.append(owner)
        frame = frame.f_back
    return links


def running_layer() -> str | None:
    """Describe the innermost running link by its path, as in ``/block/fc (Linear) of Net``."""
    links = _running_links()
    for model in reversed(links):
        for path, link in model.namedlinks(skipself=True):
            if link is links[0]:
                return f"{path} ({type(link).__name__}) of {type(model).__name__}"
    return type(links[0]).__name__ if links else None
