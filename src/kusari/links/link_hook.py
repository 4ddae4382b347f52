"""Callbacks around the calls of links."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from kusari.autograd.hook_table import register, thread_hooks, unregister

if TYPE_CHECKING:
    from kusari.links.link import Link


@dataclass(eq=False)
class _Call:
    link: Link
    forward_name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class ForwardCall(_Call):
    """What `LinkHook.forward_preprocess` is shown. Assign `args` or `kwargs` to change the call."""

    _contexts: ExitStack = field(default_factory=ExitStack, init=False, repr=False)

    def enter(self, context: AbstractContextManager[Any]) -> Any:
        """Enter `context` now, and leave it when `forward` has returned or anything has raised."""
        return self._contexts.enter_context(context)


@dataclass(eq=False)
class ForwardResult(_Call):
    """What `LinkHook.forward_postprocess` is shown. Assign `out` to change the result."""

    out: Any


class LinkHook:
    """Override any of the callbacks, and use it in a ``with`` block or through `Link.add_hook`."""

    name = "LinkHook"

    def __enter__(self) -> Self:
        register(thread_hooks.links, self.name, self, None)
        return self

    def __exit__(self, *exception: object) -> None:
        if thread_hooks.links.get(self.name) is self:  # it may have been removed or replaced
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
    """Run `forward` between the hooks. Changes to the tables count from the next call."""
    call = ForwardCall(link, "forward", args, kwargs)
    with call._contexts:
        for hook in hooks:
            hook.forward_preprocess(call)
        out = forward(*call.args, **call.kwargs)
    result = ForwardResult(link, "forward", call.args, call.kwargs, out)
    for hook in hooks:
        hook.forward_postprocess(result)
    return result.out
