"""Small helpers that know nothing of Variables or Links."""

from kusari.utils import argument, conv, conv_nd, type_check
from kusari.utils.array import force_array, size_of_shape
from kusari.utils.conv import get_conv_outsize, get_deconv_outsize
from kusari.utils.files import tempdir
from kusari.utils.notices import experimental

__all__ = [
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
