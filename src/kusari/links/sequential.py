"""A list of layers that run one after another."""

from __future__ import annotations

import functools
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

    A tuple result is unpacked into the next layer's arguments. Indexes count all layers,
    while the paths of parameters count the Links only.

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

    def _layers_changed(self) -> None:
        self._children = [layer for layer in self._layers if isinstance(layer, Link)]
        self._renumber()

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __getitem__(self, index: Any) -> Any:
        return self._layers[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        many = isinstance(index, slice)
        self._layers[index] = list(map(_checked, value)) if many else _checked(value)
        self._layers_changed()

    def __delitem__(self, index: Any) -> None:
        del self._layers[index]
        self._layers_changed()

    def insert(self, i: int, layer: Any) -> None:
        self._layers.insert(i, _checked(layer))
        self._layers_changed()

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
        self[:] = [layer for layer in self._layers if _type_name(layer) != type_name]

    def flatten(self) -> Sequential:
        """Return a Sequential of the same layers, with nested Sequentials spliced in."""
        parts = (layer.flatten() if isinstance(layer, Sequential) else [layer] for layer in self)
        return Sequential(*(layer for part in parts for layer in part))

    def _detach_from_original(self) -> None:
        super()._detach_from_original()
        twins = iter(self._children)
        self._layers = [next(twins) if isinstance(layer, Link) else layer for layer in self._layers]

    def _printed_parts(self) -> list[tuple[str, Any]]:
        return [
            (str(position), layer if isinstance(layer, Link) else _type_name(layer))
            for position, layer in enumerate(self._layers)
        ]
