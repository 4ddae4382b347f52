"""The built-in operations, each with its shape rule, its computation and perhaps its parts."""

from kusari.graph.operations import arrays, control, elementwise, layers, normalization, sequences

__all__ = ["arrays", "control", "elementwise", "layers", "normalization", "sequences"]
