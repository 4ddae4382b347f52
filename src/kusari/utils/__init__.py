"""Small helpers that know nothing of Variables or Links."""

import importlib
from typing import Any

from kusari.utils import argument, conv, conv_nd, type_check
from kusari.utils.array import force_array, size_of_shape
from kusari.utils.conv import get_conv_outsize, get_deconv_outsize
from kusari.utils.files import tempdir
from kusari.utils.notices import experimental

__all__ = [
    "WalkerAlias",
    "argument",
    "conv",
    "conv_nd",
    "experimental",
    "force_array",
    "get_conv_outsize",
    "get_deconv_outsize",
    "size_of_shape",
    "tempdir",
    "type_check",
]
__all__ += ["CooMatrix", "to_coo"]


def __getattr__(name: str) -> Any:
    if name in ("CooMatrix", "to_coo"):  # documented here, but they hold Variables
        return getattr(importlib.import_module("kusari.functions.math.sparse"), name)
    if name == "WalkerAlias":  # it moves between devices, which this layer knows nothing of
        return importlib.import_module("kusari.links.loss.walker_alias").WalkerAlias
    raise AttributeError(f"module 'kusari.utils' has no attribute {name!r}")
