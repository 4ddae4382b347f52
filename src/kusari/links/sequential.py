"""A list of layers that run one after another."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Self

from kusari.links.chain import ChainList
from kusari.links.link import Link


def _checked(layer: Any) -> Any:
    if not callable(layer):
        raise ValueError(f"A layer must be a Link or another callable, not {layer!r}.")
    return layer


def _type_name(layer: Any) -> str:
    while isinstance(layer, functools.partial):
        layer = layer.func
    return getattr(layer, "__name__", type(layer).__name__)


class Sequential(ChainList):
    """Links and functions, each called on the result of the one before.

    A tuple result is unpacked into the next layer's arguments. Indexes count all layers in
    the order in which they run. The paths of parameters count the Links only, in the order that
    Chainer's files have: four Links in a row are ``/0``, ``/3``, ``/2`` and ``/1``.

    Args:
        *layers: The links and functions, in order.

    Call:
        ``model(*inputs)`` takes what the first layer takes, and returns what the last returns.

    >>> model = Sequential(L.Linear(8), F.relu, L.Linear(2))
    >>> model(np.ones((4, 3), np.float32)).shape
    (4, 2)
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        self._layers: list[Any] = []
        self.extend(layers)

    def forward(self, *x: Any) -> Any:
        if not self._layers:
            raise RuntimeError("This Sequential has no layer to run.")
        result: Any = x
        for layer in self._layers:
            result = layer(*result) if isinstance(result, tuple) else layer(result)
        return result

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __getitem__(self, index: Any) -> Any:
        return self._layers[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        many = isinstance(index, slice)
        layers = list(map(_checked, value if many else [value]))
        if many and index.step not in (None, 1):
            everything = list(self._layers)
            everything[index] = layers
            index, layers = slice(None), everything
        start = index.indices(len(self))[0] if many else range(len(self))[index]
        del self[index]
        for position, layer in enumerate(layers, start):
            self.insert(position, layer)

    def __delitem__(self, index: Any) -> None:
        for layer in self._layers[index] if isinstance(index, slice) else [self._layers[index]]:
            if isinstance(layer, Link):
                self._children.remove(layer)
        del self._layers[index]
        self._renumber()

    def insert(self, i: int, layer: Any) -> None:
        earlier = self._layers[:i]
        self._layers.insert(i, _checked(layer))
        if isinstance(layer, Link):
            # Chainer's place for it, on which the paths in its users' files depend: behind the
            # index of the first Link, not of the last.
            first = next((j for j, each in enumerate(earlier) if isinstance(each, Link)), 0)
            self._children.insert(first + 1 if earlier else 0, layer)
            self._renumber()

    def extend(self, sequential: Iterable[Any]) -> None:
        self[len(self) :] = sequential

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"Only a Sequential can be added, not {type(other).__name__}.")
        return Sequential(*self, *other)

    def __iadd__(self, other: Iterable[Any]) -> Self:
        self.extend(other)
        return self

    def count_by_layer_type(self, type_name: str) -> int:
        """Count the layers whose class or function has this name."""
        return sum(_type_name(layer) == type_name for layer in self._layers)

    def remove_by_layer_type(self, type_name: str) -> None:
        """Delete the layers whose class or function has this name."""
        for index in reversed(range(len(self))):
            if _type_name(self._layers[index]) == type_name:
                del self[index]

    def flatten(self) -> Sequential:
        """Return a Sequential of the same layers, with nested Sequentials spliced in."""
        parts = (layer.flatten() if isinstance(layer, Sequential) else [layer] for layer in self)
        return Sequential(*(layer for part in parts for layer in part))

    def _detach_from_original(self) -> None:
        originals = self._children
        super()._detach_from_original()
        twins = defaultdict(list)  # a Link may be used more than once
        for original, twin in zip(originals, self._children, strict=True):
            twins[id(original)].append(twin)
        self._layers = [(twins[id(layer)] or [layer]).pop() for layer in self._layers]

    def _printed_parts(self) -> list[tuple[str, Any]]:
        return [
            (str(position), layer if isinstance(layer, Link) else _type_name(layer))
            for position, layer in enumerate(self._layers)
        ]
