"""Warnings about models that run without an error but do not train as their author meant."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kusari.autograd import Parameter
from kusari.links.link import Link
from kusari.utils.notices import warn


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def warn_never_cleared(name: str) -> None:
    warn(
        f"The gradient of {name} was never cleared, so it is NaN, and this update makes the "
        "weights NaN. Call model.cleargrads() before each backward()."
    )


def warn_of_tied_parameters(model: Link) -> None:
    first_paths: dict[int, str] = {}
    tied = [
        f"{path} is {first}"
        for path, param in model.namedparams()
        if (first := first_paths.setdefault(id(param), path)) != path
        and getattr(param.update_rule, "enabled", False)
    ]
    if tied:
        warn(
            f"A tied parameter is updated twice in each step, once for each name: {_listed(tied)}. "
            "To update it once, register it once, and assign the other name outside init_scope."
        )


def warn_of_ended_freeze(model: Link) -> None:
    thawed = [
        path
        for path, param in model.namedparams()
        if getattr(param.update_rule, "_ends_a_freeze", False) and param.update_rule.enabled
    ]
    if thawed:
        warn(
            f"{_listed(thawed)} did not train before this optimizer's setup, and now will. To keep "
            "them frozen, call disable_update() again; to confirm, call enable_update()."
        )


def _unregistered(link: Link) -> Iterator[tuple[str, Link | Parameter]]:
    """Yield the links and parameters that `link` holds, directly or in a list or dict."""
    registered = link._params | {name for name, _ in link._named_children()} | {"_children"}
    for name, value in vars(link).items():
        if name in registered:
            continue
        members: Any = value.values() if isinstance(value, dict) else value
        for member in members if isinstance(value, list | tuple | dict) else (value,):
            if isinstance(member, Link | Parameter):
                yield name, member


def warn_of_unregistered_links(model: Link) -> None:
    # Copies made with mode "share" have the same _data, and so follow the trained original.
    trained = {id(param._data) for param in model.params()}

    def never_trains(part: Link | Parameter) -> bool:
        if isinstance(part, Parameter):
            return part.update_rule is None and id(part._data) not in trained
        is_owner = any(link is model for link in part.links())
        return not is_owner and any(never_trains(param) for param in part.params())

    strays = {
        f"{path.rstrip('/')}/{name}": None
        for path, link in model.namedlinks()
        for name, part in _unregistered(link)
        if never_trains(part)
    }
    if strays:
        warn(
            f"{_listed(list(strays))} of {type(model).__name__} will never be trained or saved. "
            "Assign each Link or Parameter inside `with self.init_scope():`, and keep several "
            "links in a ChainList, not in a list or dict."
        )
