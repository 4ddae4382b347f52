"""Differentiable operations. Each takes Variables or arrays, and returns Variables."""

import sys as _sys

from kusari.functions import operators as operators
from kusari.functions.activation.gated import *
from kusari.functions.activation.probabilities import *
from kusari.functions.activation.rectifiers import *
from kusari.functions.activation.squashing import *
from kusari.functions.activation.variants import *
from kusari.functions.array.axes import *
from kusari.functions.array.broadcasting import *
from kusari.functions.array.comparison import *
from kusari.functions.array.indexing import *
from kusari.functions.array.joining import *
from kusari.functions.array.padding import *
from kusari.functions.array.rearranging import *
from kusari.functions.array.repeating import *
from kusari.functions.array.selection import *
from kusari.functions.array.sequences import *
from kusari.functions.array.shapes import *
from kusari.functions.connection.attention import *
from kusari.functions.connection.bilinear import *
from kusari.functions.connection.convolution import *
from kusari.functions.connection.dense import *
from kusari.functions.connection.embedding import *
from kusari.functions.evaluation.scores import *
from kusari.functions.forgetting import *
from kusari.functions.image.patches import *
from kusari.functions.image.regions import *
from kusari.functions.image.resizing import *
from kusari.functions.image.warping import *
from kusari.functions.loss.binary import *
from kusari.functions.loss.covariance import *
from kusari.functions.loss.crf import *
from kusari.functions.loss.cross_entropy import *
from kusari.functions.loss.ctc import *
from kusari.functions.loss.likelihoods import *
from kusari.functions.loss.margins import *
from kusari.functions.loss.regression import *
from kusari.functions.loss.sampling import *
from kusari.functions.math.affine import *
from kusari.functions.math.arithmetic import *
from kusari.functions.math.contraction import *
from kusari.functions.math.cumulative import *
from kusari.functions.math.exponential import *
from kusari.functions.math.extrema import *
from kusari.functions.math.fourier import *
from kusari.functions.math.linalg import *
from kusari.functions.math.norms import *
from kusari.functions.math.products import *
from kusari.functions.math.rounding import *
from kusari.functions.math.sparse import *
from kusari.functions.math.special import *
from kusari.functions.math.sums import *
from kusari.functions.math.trigonometric import *
from kusari.functions.noise.dropping import *
from kusari.functions.noise.sampling import *
from kusari.functions.normalization.batch import *
from kusari.functions.normalization.layer import *
from kusari.functions.normalization.per_example import *
from kusari.functions.normalization.renormalization import *
from kusari.functions.normalization.whitening import *
from kusari.functions.pooling.pyramid import *
from kusari.functions.pooling.unpooling import *
from kusari.functions.pooling.windowed import *
from kusari.functions.rnn.cells import *
from kusari.functions.rnn.n_step import *
from kusari.utils.spellings import hinting as _hinting

# The union of the modules' own lists.
__all__ = sorted(name for name, value in vars().items() if callable(value) and name[0] != "_")

for _name in __all__:  # in its own module too, where a pickle looks it up
    _function = vars()[_name]
    _home = _sys.modules[_function.__module__]
    if getattr(_home, _function.__name__) is _function:
        setattr(_home, _function.__name__, _hinting(_function))
    vars()[_name] = getattr(_home, _function.__name__)
