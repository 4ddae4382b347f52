"""A chain of named layers that can return any of their outputs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from kusari.links.chain import Chain
from kusari.links.link import Link
from kusari.links.watching import Layer, watched

__all__ = ["PickableSequentialChain"]


class PickableSequentialChain(Chain):
    """Runs the callables assigned in `init_scope` in that order, up to the last one picked.

    Call:
        ``model(x)`` gives x to the first layer, and returns what `pick` names.

    Attributes:
        layer_names: The names of the layers, in order.

    >>> model = PickableSequentialChain()
    >>> with model.init_scope():
    ...     model.fc1 = L.Linear(3, 4)
    ...     model.relu = F.relu
    ...     model.fc2 = L.Linear(4, 2)
    >>> model.pick = ["fc2", "relu"]
    >>> [y.shape for y in model(np.ones((1, 3), np.float32))]
    [(1, 2), (1, 4)]
    """

    layer_names: list[str]
    _pick: str | tuple[str, ...] | None = None

    def __init__(self) -> None:
        super().__init__()
        self.layer_names = []

    @property
    def pick(self) -> Any:
        """None for the last layer's output, a name for that layer's, or names for a tuple."""
        return self._pick

    @pick.setter
    def pick(self, pick: str | Iterable[str] | None) -> None:
        chosen = pick if pick is None or isinstance(pick, str) else tuple(pick)
        if unknown := [name for name in _as_names(chosen) if name not in self.layer_names]:
            raise ValueError(f"Cannot pick {unknown}: the layers are {self.layer_names}.")
        self._pick = chosen

    def __setattr__(self, name: str, value: Any) -> None:
        is_layer = name in vars(self).get("layer_names", ())
        if is_layer and not callable(value):
            delattr(self, name)
        if not (callable(value) and (is_layer or self._within_init_scope)):
            super().__setattr__(name, value)
            return
        if not is_layer and hasattr(type(self), name):
            raise AttributeError(
                f"Cannot name a layer {name!r}: {type(self).__name__} has such an attribute."
            )
        vars(self).pop(name, None)
        self._children.discard(name)
        with self.init_scope():
            super().__setattr__(name, value)
        if not is_layer:
            self.layer_names.append(name)

    def __delattr__(self, name: str) -> None:
        if name in _as_names(self._pick):
            raise AttributeError(f"Cannot delete {name!r} while it is picked. Change pick first.")
        super().__delattr__(name)
        if name in self.layer_names:
            self.layer_names.remove(name)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        for table in ("layer_names", "_children", "_params", "_persistent"):
            vars(twin)[table] = vars(self)[table].copy()
        return twin

    def _n_layers_needed(self) -> int:
        if self._pick is None:
            return len(self.layer_names)
        return max((self.layer_names.index(name) + 1 for name in _as_names(self._pick)), default=0)

    def remove_unused(self) -> None:
        """Delete the layers after the last one picked."""
        for name in self.layer_names[self._n_layers_needed() :]:
            delattr(self, name)

    def forward(self, x: Any) -> Any:
        if not self.layer_names:
            raise RuntimeError("This chain has no layer to run. Assign some in init_scope.")
        pick, kept = self._pick, {}
        wanted = _as_names(pick)
        for name in self.layer_names[: self._n_layers_needed()]:
            layer = getattr(self, name)
            x = layer(x) if isinstance(layer, Link) else watched(Layer(self, name), layer, x)
            if name in wanted:
                kept[name] = x
        return tuple(kept[name] for name in pick) if isinstance(pick, tuple) else x

    def _printed_parts(self) -> list[tuple[str, Any]]:
        layers = [(name, self[name]) for name in self.layer_names]
        return [
            (name, layer if isinstance(layer, Link) else getattr(layer, "__name__", layer))
            for name, layer in layers
        ]


def _as_names(pick: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (pick,) if isinstance(pick, str) else pick or ()
