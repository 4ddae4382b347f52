"""Lets a tool stand between links and their callers, also those that define ``__call__``.

Picking, summaries, saliency and tracing all come this way. Link hooks do not: as in Chainer, they
surround `forward` alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from kusari.autograd.hook_table import thread_hooks


class Layer(NamedTuple):
    """A link; or, with `function`, the layer of that name in a `PickableSequentialChain`."""

    link: Any
    function: str | None = None

    @property
    def key(self) -> tuple[int, str | None]:
        return id(self.link), self.function


Watcher = Callable[[Layer, Callable[[], Any]], Any]


def watch(watcher: Watcher, model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `model`, with ``watcher(layer, run_it)`` in place of each layer's call in the thread."""
    outer = thread_hooks.watchers
    try:
        thread_hooks.watchers = (*outer, watcher)
        return model(*args, **kwargs)
    finally:
        thread_hooks.watchers = outer


def seeking(watcher: Watcher, layers: Iterable[Layer]) -> Watcher:
    """Mark the layers that `watcher` waits for, so that a model does not fuse them away."""
    watcher.sought = {layer.key for layer in layers}  # type: ignore[attr-defined]
    return watcher


def is_sought(link: Any) -> bool:
    return any(Layer(link).key in getattr(each, "sought", ()) for each in thread_hooks.watchers)


def watched(layer: Layer, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function`, which runs `layer`, through this thread's watchers."""
    run = functools.partial(function, *args, **kwargs)
    for watcher in thread_hooks.watchers:
        run = functools.partial(watcher, layer, run)
    return run()


class OwnCall:
    """Holds a class's own ``__call__``, or the place of a mixin's, and hands that out as it is.

    Only while something watches does it add a step, so signatures and tracebacks stay the same.
    """

    def __init__(self, cls: Any) -> None:
        self.cls, self.method = cls, vars(cls).get("__call__")
        self.__isabstractmethod__ = getattr(self.method, "__isabstractmethod__", False)

    def __get__(self, link: Any, owner: Any = None) -> Any:
        if (method := self.method) is None:
            method = super(self.cls, owner if link is None else link).__call__  # type: ignore[misc]
        elif hasattr(method, "__get__"):
            method = method.__get__(link, owner)
        if thread_hooks.watchers and link is not None and first_call(type(link)) is self:
            return functools.partial(watched, Layer(link), method)
        return method


def first_call(cls: type) -> Any:
    """Return the ``__call__`` that Python finds for an instance, as its class holds it."""
    return next(vars(base)["__call__"] for base in cls.__mro__ if "__call__" in vars(base))
