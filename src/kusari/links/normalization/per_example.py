"""Layers that normalize each example alone."""

from __future__ import annotations

from typing import Any

from kusari import functions as F
from kusari.autograd import Operand, Parameter, Variable, peek
from kusari.functions.checks import check_axis
from kusari.initializers import _get_initializer
from kusari.links.link import Link

__all__ = ["GroupNormalization", "RMSNormalization"]


def _parameter(initializer: Any, default: float, size: int | None) -> Parameter:
    return Parameter(_get_initializer(default if initializer is None else initializer), size)


class GroupNormalization(Link):
    """`functions.group_normalization`. `size`, the number of channels, is inferred if None."""

    def __init__(
        self,
        groups: int,
        size: int | None = None,
        eps: float = 1e-5,
        initial_gamma: Any = None,
        initial_beta: Any = None,
    ) -> None:
        super().__init__()
        self.groups, self.eps = groups, eps
        with self.init_scope():
            self.gamma = _parameter(initial_gamma, 1, size)
            self.beta = _parameter(initial_beta, 0, size)

    def forward(self, x: Operand) -> Variable:
        if peek(self.gamma) is None:
            check_axis(x, 1)
            self.gamma.initialize(x.shape[1])
            self.beta.initialize(x.shape[1])
        return F.group_normalization(x, self.groups, self.gamma, self.beta, self.eps)


class RMSNormalization(Link):
    """`functions.rms_normalization`. `size`, the length of the last axis, is inferred if None.

    >>> RMSNormalization()(np.ones((2, 7, 16), np.float32)).shape
    (2, 7, 16)
    """

    def __init__(
        self, size: int | None = None, eps: float = 1e-6, initial_gamma: Any = None
    ) -> None:
        super().__init__()
        self.eps = eps
        with self.init_scope():
            self.gamma = _parameter(initial_gamma, 1, size)

    def forward(self, x: Operand) -> Variable:
        if peek(self.gamma) is None:
            check_axis(x, -1)
            self.gamma.initialize(x.shape[-1])
        return F.rms_normalization(x, self.gamma, self.eps)
