"""NNabla's functions, computed by Kusari's."""

from kusari.nnp.functions import (  # noqa: F401
    arrays,
    augmentation,
    elementwise,
    layers,
    losses,
    normalization,
    recurrent,
    reductions,
)
from kusari.nnp.functions.table import (
    FUNCTIONS,
    Context,
    apply,
    check_supported,
    index_inputs,
    never_trained,
)

__all__ = ["FUNCTIONS", "Context", "apply", "check_supported", "index_inputs", "never_trained"]
