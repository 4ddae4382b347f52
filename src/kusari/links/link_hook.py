"""Callbacks around the calls of links."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from kusari.autograd.hook_table import register, thread_hooks, unregister

if TYPE_CHECKING:
    from kusari.links.link import Link


@dataclass
class ForwardCall:
    """What `LinkHook.forward_preprocess` is shown."""

    link: Link
    forward_name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass
class ForwardResult(ForwardCall):
    """What `LinkHook.forward_postprocess` is shown."""

    out: Any


class LinkHook:
    """Override any of the callbacks, and use it in a ``with`` block or through `Link.add_hook`."""

    name = "LinkHook"

    def __enter__(self) -> Self:
        register(thread_hooks.links, self.name, self, None)
        return self

    def __exit__(self, *exception: object) -> None:
        unregister(thread_hooks.links, self.name, None)

    def added(self, link: Link | None) -> None:
        """Called on registration; `link` is None for a ``with`` block."""

    def deleted(self, link: Link | None) -> None:
        """Called on removal; `link` is None for a ``with`` block."""

    def forward_preprocess(self, args: ForwardCall) -> None:
        """Called before the link's `forward`."""

    def forward_postprocess(self, args: ForwardResult) -> None:
        """Called after the link's `forward`."""


def call_with_hooks(
    hooks: list[LinkHook], link: Link, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    call = ForwardCall(link, "forward", args, kwargs)
    for hook in hooks:
        hook.forward_preprocess(call)
    result = ForwardResult(link, "forward", args, kwargs, forward(*args, **kwargs))
    for hook in hooks:
        hook.forward_postprocess(result)
    return result.out
