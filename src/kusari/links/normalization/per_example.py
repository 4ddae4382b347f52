"""Layers that normalize each example alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari import functions as F
from kusari.autograd import Operand, Parameter, Variable, peek
from kusari.configuration import get_dtype
from kusari.functions.checks import check_axis
from kusari.initializers import _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.links.link import Link
from kusari.links.normalization.batch import _WithDtype
from kusari.links.shared_docs import STANDARDIZING
from kusari.utils.docstrings import shares

__all__ = ["GroupNormalization", "RMSNormalization"]


def _parameter(initializer: Any, default: float, size: int | None, dtype: Any) -> Parameter:
    """Fix the dtype now, since the size may come under other settings."""
    own = getattr(_get_initializer(default if initializer is None else initializer), "dtype", None)
    return Parameter(_WithDtype(initializer, default, dtype if own is None else own), size)


@shares(STANDARDIZING)
class GroupNormalization(Link):
    """Standardizes each example's groups of channels, by `group_normalization`.

    It learns a scale ``gamma`` and an offset ``beta`` for each channel, and is the same in training
    and in testing.

    Args:
        groups: The number of equal runs of channels.
        size: The number of channels, or None to infer it at the first call.
    """

    def __init__(
        self,
        groups: int,
        size: int | None = None,
        eps: float = 1e-5,
        initial_gamma: InitializerSpec = None,
        initial_beta: InitializerSpec = None,
    ) -> None:
        super().__init__()
        self.groups, self.eps = groups, eps
        dtype = get_dtype(map_mixed16=np.float32)
        with self.init_scope():
            self.gamma = _parameter(initial_gamma, 1, size, dtype)
            self.beta = _parameter(initial_beta, 0, size, dtype)

    def forward(self, x: Operand) -> Variable:
        if peek(self.gamma) is None:
            check_axis(x, 1)
            self.gamma.initialize(x.shape[1])
            self.beta.initialize(x.shape[1])
        return F.group_normalization(x, self.groups, self.gamma, self.beta, self.eps)


@shares(STANDARDIZING)
class RMSNormalization(Link):
    """Divides the last axis by its root mean square and learns a scale, by `rms_normalization`.

    Args:
        size: The length of that axis, or None to infer it at the first call.
        eps: Added to the mean square.

    Call:
        ``layer(x)`` takes ``(..., size)``, and returns the same shape.

    >>> RMSNormalization()(np.ones((2, 7, 16), np.float32)).shape
    (2, 7, 16)
    """

    def __init__(
        self, size: int | None = None, eps: float = 1e-6, initial_gamma: InitializerSpec = None
    ) -> None:
        super().__init__()
        self.eps = eps
        with self.init_scope():
            self.gamma = _parameter(initial_gamma, 1, size, get_dtype())

    def forward(self, x: Operand) -> Variable:
        if peek(self.gamma) is None:
            check_axis(x, -1)
            self.gamma.initialize(x.shape[-1])
        return F.rms_normalization(x, self.gamma, self.eps)
