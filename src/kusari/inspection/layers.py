"""Finds a model's layers by path."""

from __future__ import annotations

import difflib

from kusari.links.link import Link
from kusari.links.pickable import PickableSequentialChain
from kusari.links.watching import Layer


def layers_of(model: Link) -> dict[str, Layer]:
    """Return the model and every layer in it, by path."""
    if not isinstance(model, Link):
        raise TypeError(f"The model must be a Link, not {type(model).__name__}.")
    layers = {}
    for path, link in model.namedlinks():
        layers[path] = Layer(link)
        link._admit_watchers()  # its class may have been given a __call__ since it was made
        if isinstance(link, PickableSequentialChain):
            for name in link.layer_names:
                if not isinstance(link[name], Link):
                    layers[f"{path.rstrip('/')}/{name}"] = Layer(link, name)
    return layers


def _inner(layers: dict[str, Layer], path: str) -> Layer | None:
    """Find a value that a `GraphLink` computes as part of a larger layer."""
    for end in (i for i, letter in enumerate(path) if letter == "/"):
        owner = layers.get(path[:end] or "/")
        find = getattr(type(owner and owner.link), "_inner_layer", None)
        if owner and find and (link := find(owner.link, path[end + 1 :])) is not None:
            return Layer(link)
    return None


def find_call(layers: dict[str, Layer], name: str) -> tuple[Layer, int]:
    """Return the layer at ``path`` or ``path#n``, and which of its calls is meant, from 1."""
    if not isinstance(name, str):
        raise TypeError(f"A layer is named by its path, such as 'block/conv', not by {name!r}.")
    path, _, number = name.partition("#")
    path = "/" + path.strip("/")
    if (layer := layers.get(path) or _inner(layers, path)) is None:
        endings = [known for known in layers if known.endswith(path)]
        near = list(dict.fromkeys(endings + difflib.get_close_matches(path, layers)))[:5]
        advice = f"Did you mean {near}?" if near else f"Its paths include {list(layers)[:10]}."
        raise ValueError(f"The model has no layer {name!r}. {advice}")
    if "#" in name and not (number.isdecimal() and int(number) > 0):
        raise ValueError(f"In {name!r}, the number of the call must be 1 or more.")
    return layer, int(number or 1)


def not_called(name: str, count: int) -> RuntimeError:
    """The error for a call that did not happen."""
    if count:
        return RuntimeError(f"There is no call {name!r}: the layer ran {count} time(s).")
    return RuntimeError(
        f"The model did not call {name!r}. It may be on a branch not taken, be a list of links "
        "that are called one by one, or be run through .forward(x) in place of (x)."
    )
