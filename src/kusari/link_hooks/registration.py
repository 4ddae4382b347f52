"""Hooks for the whole thread that outlast any one ``with`` block."""

from __future__ import annotations

import logging
from typing import Any, TypeVar

from kusari.autograd.hook_table import register, thread_hooks, unregister
from kusari.links.link_hook import LinkHook

Hook = TypeVar("Hook", bound=LinkHook)
_logger = logging.getLogger("kusari.link_hooks")


def add_linkhook(hook: Hook, prefix: str = "", logger: Any = None) -> Hook:
    """Register `hook` for this thread as ``prefix + hook.name``, and return it.

    A hook that has that name already is deleted, with a warning on `logger`.
    """
    if not isinstance(hook, LinkHook):
        raise TypeError(f"A hook must be a LinkHook, not {type(hook).__name__}.")
    name = prefix + hook.name
    if name in thread_hooks.links:
        (logger or _logger).warning(f"Replacing the link hook that already has the name {name!r}.")
        unregister(thread_hooks.links, name, None)
    register(thread_hooks.links, name, hook, None)
    return hook


def delete_linkhook(hook: LinkHook, prefix: str = "", logger: Any = None) -> None:
    """Remove this thread's hook ``prefix + hook.name``, or warn on `logger` that there is none."""
    name = prefix + hook.name
    if name in thread_hooks.links:
        unregister(thread_hooks.links, name, None)
    else:
        (logger or _logger).warning(f"There is no link hook named {name!r} to delete.")
