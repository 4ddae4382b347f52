"""The layer normalization layer."""

from __future__ import annotations

from kusari import functions as F
from kusari.autograd import Operand, Parameter, Variable, peek
from kusari.initializers import _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.links.link import Link
from kusari.links.shared_docs import STANDARDIZING
from kusari.utils.docstrings import shares

__all__ = ["LayerNormalization"]


@shares(STANDARDIZING)
class LayerNormalization(Link):
    """Standardizes the last axis, with a learnt scale `gamma` and offset `beta`.

    Args:
        size: The length of that axis; None to infer it at the first call.
        eps: Added to the variance.

    Call:
        ``layer(x)`` takes ``(..., size)``, and returns the same shape.

    >>> LayerNormalization()(np.ones((2, 7, 16), np.float32)).shape
    (2, 7, 16)
    """

    def __init__(
        self,
        size: int | None = None,
        eps: float = 1e-6,
        initial_gamma: InitializerSpec = None,
        initial_beta: InitializerSpec = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        with self.init_scope():
            self.gamma = Parameter(_get_initializer(1 if initial_gamma is None else initial_gamma))
            self.beta = Parameter(_get_initializer(0 if initial_beta is None else initial_beta))
        if size is not None:
            self._initialize_params(size)

    def _initialize_params(self, size: int) -> None:
        self.gamma.initialize(size)
        self.beta.initialize(size)

    def forward(self, x: Operand) -> Variable:
        if peek(self.gamma) is None:
            self._initialize_params(x.shape[-1])
        return F.layer_normalization(x, self.gamma, self.beta, self.eps)
