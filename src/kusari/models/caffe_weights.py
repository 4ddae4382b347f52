"""Copies the weights of the published Caffe models into the classifiers."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from kusari.links import BatchNormalization
from kusari.links.caffe.layers import UnsupportedLayerError, read_layer
from kusari.links.caffe.reading import layers_of, read_net
from kusari.links.link import Link
from kusari.utils.files import PathLike


def fill(sources: Iterable[tuple[Link, str]], path: PathLike) -> None:
    """Give each link the weights of the named layer.

    A batch norm has two layers, whose names are its own with ``{}`` as "bn" and as "scale".
    """
    layers = {layer.name: layer for layer in layers_of(read_net(path))}

    def read(name: str) -> Any:
        try:
            return read_layer(layers[name])
        except (KeyError, UnsupportedLayerError):
            message = f"{os.fspath(path)} has no weights for {name!r}. Is it of another network?"
            raise ValueError(message) from None

    for link, name in sources:
        if isinstance(link, BatchNormalization):
            norm, scale = read(name.format("bn")), read(name.format("scale"))
            pairs = [(link.avg_mean, norm.avg_mean), (link.avg_var, norm.avg_var)]
            pairs += [(link.gamma.array, scale.W.array), (link.beta.array, scale.bias.b.array)]
        else:
            stored = dict(read(name).namedparams())
            # The deeper ResNets have no bias in their first layer.
            pairs = [(p.array, stored[key].array) for key, p in link.namedparams() if key in stored]
        for own, array in pairs:
            if own.shape != array.shape:
                raise ValueError(
                    f"The layer {name.format('bn')!r} of {os.fspath(path)} has the shape "
                    f"{array.shape}, but this network's has {own.shape}."
                )
            own[...] = array
