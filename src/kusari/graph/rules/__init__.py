"""How each of Kusari's functions is written in a graph's operations."""

from kusari.graph.rules import arithmetic, arrays, layers

__all__ = ["arithmetic", "arrays", "layers"]
