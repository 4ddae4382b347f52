"""Differentiable operations. Each takes Variables or arrays, and returns Variables."""

from kusari.functions import operators as operators
from kusari.functions.activation.rectifiers import *
from kusari.functions.activation.squashing import *
from kusari.functions.array.broadcasting import *
from kusari.functions.array.indexing import *
from kusari.functions.array.shapes import *
from kusari.functions.connection.dense import *
from kusari.functions.evaluation.scores import *
from kusari.functions.loss.binary import *
from kusari.functions.loss.regression import *
from kusari.functions.math.arithmetic import *
from kusari.functions.math.products import *
from kusari.functions.math.sums import *

# The union of the modules' own lists.
__all__ = sorted(name for name, value in vars().items() if callable(value) and name[0] != "_")
