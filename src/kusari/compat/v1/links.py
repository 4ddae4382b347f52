"""What every link had in Chainer 1, and the names under which its layers stood."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from kusari import initializers
from kusari import links as L
from kusari.autograd import Parameter, Variable, peek
from kusari.compat import overlay
from kusari.compat.function_set import FunctionSet
from kusari.compat.paths import LINKS_UNDER_FUNCTIONS
from kusari.compat.v1 import layers
from kusari.links.chain import Chain
from kusari.links.link import Link
from kusari.models.resnet import BuildingBlock

_plain_init, _plain_add_param = Link.__init__, Link.add_param
_PARTS = L.BatchNormalization, L.Convolution2D, L.Deconvolution2D, L.Linear, BuildingBlock


class _Names(list[str]):
    """A list to programs, and a set to Kusari."""

    def add(self, name: str) -> None:
        if name not in self:
            self.append(name)

    def discard(self, name: str) -> None:
        if name in self:
            self.remove(name)

    def __or__(self, other: set[str]) -> set[str]:
        return {*self, *other}

    __ror__ = __or__


def _in_order(table: str) -> property:
    """Keep a link's table of names in the order in which they were added."""

    def read(link: Link) -> _Names:
        own = vars(link)
        if table not in own:
            raise AttributeError(f"{type(link).__name__} has not called super().__init__().")
        if isinstance(names := own[table], set):
            own[table] = _Names(name for name in own if name in names)
        elif not isinstance(names, _Names):
            own[table] = _Names(names)
        return cast(_Names, own[table])

    return property(read, lambda link, names: vars(link).update({table: names}))


class _Link:
    _params = _in_order("_params")

    def __init__(self: Any, **params: Any) -> None:
        # The layers that Kusari builds inside others take Chainer 1's calls too.
        if type(self) in _PARTS:
            self.__class__ = layers.TWINS[type(self)]
        _plain_init(self, **params)

    def _own_params(self: Any) -> list[tuple[str, Parameter]]:
        params = [(name, vars(self)[name]) for name in self._params]
        for _, param in params:
            if type(param) is Variable:  # programs assign plain ones
                param.__class__ = Parameter
        return params

    def add_uninitialized_param(self: Any, name: str) -> None:
        _plain_add_param(self, name)

    @property
    def has_uninitialized_params(self: Any) -> bool:
        return any(peek(param) is None for _, param in self._own_params())

    def add_param(
        self: Any, name: str, shape: Any = None, dtype: Any = np.float32, initializer: Any = None
    ) -> None:
        if name not in self._params or peek(param := getattr(self, name)) is not None:
            return _plain_add_param(self, name, shape, dtype, initializer)
        param.initializer = initializers.NaN(dtype) if initializer is None else initializer
        param.initialize(shape)


class _Chain:
    _children = _in_order("_children")

    def _named_children(self: Any) -> list[tuple[str, Link]]:
        children = ((name, vars(self)[name]) for name in self._children)
        return [(name, child) for name, child in children if isinstance(child, Link)]


def install() -> None:
    overlay.extend(Link, _Link)
    overlay.extend(Chain, _Chain)
    for cls, twin in layers.TWINS.items():
        overlay.replace(cls, twin)
    found = {name: getattr(L, name) for name in LINKS_UNDER_FUNCTIONS}
    overlay.add("chainer.functions", **{k: layers.TWINS.get(v, v) for k, v in found.items()})
    overlay.add("chainer", FunctionSet=FunctionSet, init_weight=layers.init_weight)
    overlay.add("chainer.initializers", init_weight=layers.init_weight)
    overlay.replace(initializers._get_initializer, layers.scaled_initializer)
