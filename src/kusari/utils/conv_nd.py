"""The names in `conv`, which serves any number of axes."""

from kusari.utils.conv import as_tuple, get_conv_outsize

__all__ = ["as_tuple", "get_conv_outsize"]
