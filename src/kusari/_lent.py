"""Gives low packages the names that Chainer has there, but that Kusari defines in higher ones."""

from importlib import import_module

from kusari import links, utils
from kusari.functions.math.sparse import CooMatrix, to_coo
from kusari.kernels import im2col
from kusari.links.loss.walker_alias import WalkerAlias


def _late(name: str) -> object:
    if name == "caffe":
        return import_module("kusari.links.caffe")
    if not name.startswith(("GoogLeNet", "ResNet", "VGG")):
        raise AttributeError(f"module 'kusari.links' has no attribute {name!r}")
    from kusari import models  # late, which keeps `import kusari` quick

    return getattr(models, name)


vars(links).update(__getattr__=_late)
vars(utils).update(CooMatrix=CooMatrix, to_coo=to_coo, WalkerAlias=WalkerAlias)
utils.__all__ += ["CooMatrix", "WalkerAlias", "to_coo"]
for _module in utils.conv, utils.conv_nd:
    vars(_module).update((name, getattr(im2col, name)) for name in im2col.__all__)
