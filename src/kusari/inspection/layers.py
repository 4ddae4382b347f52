"""Finds a model's layers by path, and stands between them and their callers.

Link hooks miss the links that define ``__call__``, and Python looks that method up on the class.
So the classes concerned carry a wrapper for as long as any thread is watching them.
"""

from __future__ import annotations

import difflib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from kusari.autograd import Parameter, Variable
from kusari.links.link import Link
from kusari.links.pickable import PickableSequentialChain

Around = Callable[[Hashable, Callable[[], Any]], Any]


class Layer(NamedTuple):
    """A link; or, with `function`, the layer of that name in a `PickableSequentialChain`."""

    link: Link
    function: str | None = None

    @property
    def key(self) -> Hashable:
        return id(self.link), self.function


def layers_of(model: Link) -> dict[str, Layer]:
    """Return the model and every layer in it, by path."""
    if not isinstance(model, Link):
        raise TypeError(f"The model must be a Link, not {type(model).__name__}.")
    layers = {}
    for path, link in model.namedlinks():
        layers[path] = Layer(link)
        if isinstance(link, PickableSequentialChain):
            for name in link.layer_names:
                if not isinstance(link[name], Link):
                    layers[f"{path.rstrip('/')}/{name}"] = Layer(link, name)
    return layers


def find_call(layers: dict[str, Layer], name: str) -> tuple[Layer, int]:
    """Return the layer at ``path`` or ``path#n``, and which of its calls is meant, from 1."""
    if not isinstance(name, str):
        raise TypeError(f"A layer is named by its path, such as 'block/conv', not by {name!r}.")
    path, _, number = name.partition("#")
    path = "/" + path.strip("/")
    if path not in layers:
        endings = [known for known in layers if known.endswith(path)]
        near = list(dict.fromkeys(endings + difflib.get_close_matches(path, layers)))[:5]
        advice = f"Did you mean {near}?" if near else f"Its paths include {list(layers)[:10]}."
        raise ValueError(f"The model has no layer {name!r}. {advice}")
    if "#" in name and not (number.isdecimal() and int(number) > 0):
        raise ValueError(f"In {name!r}, the number of the call must be 1 or more.")
    return layers[path], int(number or 1)


def not_called(name: str, count: int) -> RuntimeError:
    """The error for a call that did not happen."""
    if count:
        return RuntimeError(f"There is no call {name!r}: the layer ran {count} time(s).")
    return RuntimeError(
        f"The model did not call {name!r}. It may be on a branch not taken, be a list of links "
        "that are called one by one, or be run through .forward(x) in place of (x)."
    )


class _Watchers(threading.local):
    def __init__(self) -> None:
        self.stack: list[tuple[set[Hashable], Around]] = []


_watchers = _Watchers()
_lock = threading.Lock()
_users: Counter[tuple[type, str]] = Counter()
_originals: dict[tuple[type, str], Any] = {}


def _wrapper(cls: Any, method: str, original: Any) -> Callable[..., Any]:
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        bound = original.__get__(self, cls) if original else getattr(super(cls, self), method)
        run = functools.partial(bound, *args, **kwargs)
        if type(self) is cls:  # otherwise this is a subclass's call of super()
            key = id(self), None if method == "__call__" else args[0]
            for keys, around in _watchers.stack:
                if key in keys:
                    run = functools.partial(around, key, run)
        return run()

    return wrapper


@contextmanager
def _wrapped(cls: type, method: str) -> Iterator[None]:
    place = cls, method
    with _lock:
        if not _users[place]:
            _originals[place] = vars(cls).get(method)
            setattr(cls, method, _wrapper(cls, method, _originals[place]))
        _users[place] += 1
    try:
        yield
    finally:
        with _lock:
            _users[place] -= 1
            if not _users[place]:
                del _users[place]
                if (original := _originals.pop(place)) is None:
                    delattr(cls, method)
                else:
                    setattr(cls, method, original)


@contextmanager
def intercepting(layers: Iterable[Layer], around: Around) -> Iterator[None]:
    """In this thread, replace each call of a layer by ``around(layer.key, run_the_layer)``."""
    layers = list(layers)
    places = {(type(link), "_run_layer" if name else "__call__") for link, name in layers}
    with ExitStack() as stack:
        for place in places:
            stack.enter_context(_wrapped(*place))
        _watchers.stack.append(({layer.key for layer in layers}, around))
        stack.callback(_watchers.stack.pop)
        yield


@contextmanager
def keeping_state(model: Any) -> Iterator[None]:
    """Afterwards, put back the Variables that links keep between calls, such as an LSTM's."""
    links = list(model.links()) if isinstance(model, Link) else []
    before = [dict(vars(link)) for link in links]
    try:
        yield
    finally:
        for link, old in zip(links, before, strict=True):
            for name, value in list(vars(link).items()):
                if name in old and (_is_state(value) or _is_state(old[name])):
                    vars(link)[name] = old[name]
                elif _is_state(value) and hasattr(type(link), name):  # it hides a default
                    del vars(link)[name]


def _is_state(value: Any) -> bool:
    if isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, Variable) and not isinstance(value, Parameter)
