"""Pickles of Chainer 1.0 to 1.4, whose layers were functions that held bare arrays."""

from __future__ import annotations

from typing import Any

from kusari import links as L
from kusari.autograd import Parameter
from kusari.compat import overlay
from kusari.compat.function_set import FunctionSet
from kusari.compat.pickles import upgrade_link, upgrading
from kusari.functions.normalization.batch import BatchNormalization
from kusari.links.link import Link

_HOMES = {
    "activation.prelu": L.PReLU,
    "connection.convolution_2d": L.Convolution2D,
    "connection.embed_id": L.EmbedID,
    "connection.linear": L.Linear,
}


def _upgrade(link: Any) -> None:
    own = vars(link)
    own.update(_params=[], _persistent=[])
    if isinstance(link, FunctionSet):
        own["_children"] = [name for name, child in own.items() if isinstance(child, Link)]
    if "ggamma" in own:
        for name in "gamma", "beta", "avg_mean", "avg_var":
            own[name] = own[name].reshape(own["size"])
        own["avg_var"] = own["avg_var"] - own["eps"]  # it was used as it stood
        own.update(N=int(own["N"][0]), _persistent=["avg_mean", "avg_var", "N"])
    if "sy" in own:
        own.update(stride=(own["sy"], own["sx"]), pad=(own["ph"], own["pw"]))
    for name in "W", "b", "gamma", "beta":
        if own.pop(f"g{name}", None) is not None:
            own[name] = Parameter(own[name], name=name)
            own["_params"].append(name)
    upgrade_link(link)


def _upgrade_node(node: Any) -> None:
    """This layer's name has since gone to the node of batch normalization."""
    node.__class__ = overlay.adjusted("chainer.links", "BatchNormalization", L.BatchNormalization)
    _upgrade(node)


def _is_first(link: Any) -> bool:
    own = vars(link)
    return "_params" not in own and (
        isinstance(link, FunctionSet) or "gW" in own or "ggamma" in own
    )


def install() -> None:
    for module, cls in _HOMES.items():
        overlay.add_if_missing(f"chainer.functions.{module}", {cls.__name__: cls})
    upgrading(Link, _is_first, _upgrade)
    upgrading(BatchNormalization, _is_first, _upgrade_node)
