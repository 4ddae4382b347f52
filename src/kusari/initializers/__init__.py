"""Ways to fill a new parameter. Random ones draw from NumPy's global stream unless given `rng`."""

from kusari.initializers.base import Initializer, get_fans
from kusari.initializers.constant import Constant, Identity, NaN, One, Zero
from kusari.initializers.generate import _get_initializer as _get_initializer
from kusari.initializers.generate import generate_array
from kusari.initializers.random import (
    GlorotNormal,
    GlorotUniform,
    HeNormal,
    HeUniform,
    LeCunNormal,
    LeCunUniform,
    Normal,
    Uniform,
)
from kusari.initializers.structured import (
    DownsamplingConvFilter,
    Orthogonal,
    UpsamplingDeconvFilter,
)

__all__ = [
    "Constant",
    "DownsamplingConvFilter",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "Initializer",
    "LeCunNormal",
    "LeCunUniform",
    "NaN",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "UpsamplingDeconvFilter",
    "Zero",
    "generate_array",
    "get_fans",
]
