"""The built-in operations, each with its shape rule, its computation and perhaps its parts."""

from kusari.graph.operations import arrays, elementwise, layers, normalization, sequences

__all__ = ["arrays", "elementwise", "layers", "normalization", "sequences"]
