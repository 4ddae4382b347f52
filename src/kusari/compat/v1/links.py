"""What every link had in Chainer 1, and the names under which its layers stood."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari import initializers
from kusari import links as L
from kusari.autograd import Parameter, peek
from kusari.compat import overlay
from kusari.compat.function_set import FunctionSet
from kusari.compat.paths import LINKS_UNDER_FUNCTIONS
from kusari.compat.v1 import layers
from kusari.links.chain import Chain
from kusari.links.link import Link
from kusari.models.resnet import BuildingBlock

_plain_init, _plain_add_param = Link.__init__, Link.add_param
_PARTS = L.BatchNormalization, L.Convolution2D, L.Deconvolution2D, L.Linear, BuildingBlock


class _Link:
    def __init__(self: Any, **params: Any) -> None:
        # The layers that Kusari builds inside others take Chainer 1's calls too.
        if type(self) in _PARTS:
            self.__class__ = layers.TWINS[type(self)]
        _plain_init(self, **params)

    def _own_params(self: Any) -> list[tuple[str, Parameter]]:
        """Parameters and children come in the order in which they were added."""
        return [item for item in vars(self).items() if item[0] in self._params]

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
    def _named_children(self: Any) -> list[tuple[str, Link]]:
        return [
            (name, child)
            for name, child in vars(self).items()
            if name in self._children and isinstance(child, Link)
        ]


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
