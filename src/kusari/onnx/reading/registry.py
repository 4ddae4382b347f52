"""The two ways in which an ONNX operator is implemented.

Both take a node's inputs by position, with None for a gap, and its attributes by keyword, with the
standard's defaults. An attribute that later became an input is one parameter for both.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Refused(ValueError):
    """A model is damaged, too large, or uses something that is not implemented."""


class Unknown(Exception):
    """A converter needs a number that only a run can tell."""


class Runner(NamedTuple):
    """Computes an operator from Variables.

    Attributes:
        shaped_by: The inputs whose contents decide the results' shapes.
    """

    function: Function
    shaped_by: tuple[int, ...]


CONVERTERS: dict[str, Function] = {}
"""They take a `Translator` and Values, and add nodes. One that returns NotImplemented leaves the
node to its runner, or else to the standard's function body."""
RUNNERS: dict[str, Runner] = {}
"""For what the graph has no operation for. The node stays as it is, as a ``custom`` node."""


def reads(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, function))
        return function

    return register


def runs(*names: str, shaped_by: tuple[int, ...] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RUNNERS.update(dict.fromkeys(names, Runner(function, shaped_by)))
        return function

    return register


@functools.cache
def _keywords(function: Function) -> frozenset[str] | None:
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return None if takes_any else frozenset(parameters)


def accepted(function: Function, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Any:
    """Return the attributes for `function`. One that it does not take must have its default."""
    names, attrs = _keywords(function), {**defaults, **given}
    if names is None:
        return attrs
    for name in given.keys() - names:
        if name not in defaults or given[name] != defaults[name]:
            raise Refused(f"the attribute {name}={given[name]!r} is not implemented")
    return {name: value for name, value in attrs.items() if name in names}


def choice(what: str, value: Any, *implemented: Any) -> None:
    if value not in implemented:
        raise Refused(f"{what}={value!r} is not implemented, only {list(implemented)}")
