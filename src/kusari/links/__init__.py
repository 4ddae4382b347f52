"""Layers: `Link`s that own the parameters of a function."""

from kusari.links.connection.dense import *

# The union of the modules' own lists.
__all__ = sorted(name for name, value in vars().items() if callable(value) and name[0] != "_")
