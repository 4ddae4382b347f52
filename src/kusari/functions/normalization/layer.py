"""Layer normalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.functions.array.broadcasting import SumTo
from kusari.functions.array.shapes import Cast
from kusari.functions.checks import check_axis, check_floats, check_shape
from kusari.functions.normalization.batch import standardized_vjp
from kusari.functions.normalization.lone_values import warn_of_lone_values
from kusari.functions.shared_docs import NORMALIZING
from kusari.kernels import normalization as kernels
from kusari.kernels.layout import as_matrix
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import cast_like, working_dtype

__all__ = ["layer_normalization"]


class LayerNormalization(Op):
    """Inputs: x, gamma, beta."""

    graph_op = "layer_norm"
    fresh_grads = True

    def __init__(self, eps: float = 1e-5) -> None:
        self.eps = float(eps)

    def check(self, x: Array, gamma: Array, beta: Array) -> None:
        check_floats(x, gamma, beta)
        check_axis(x, -1)
        check_shape("gamma", gamma, x.shape[-1:])
        check_shape("beta", beta, x.shape[-1:])

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        x, gamma, beta = inputs
        if x.shape[-1] == 1:
            warn_of_lone_values("Layer normalization", "row", "Put the features on the last axis.")
        rows = as_matrix(x.shape, (x.ndim - 1,))
        return (rows.restore(kernels.layer_norm(rows(x), gamma, beta, self.eps)),)

    def vjp(self, needs: Sequence[int], gy: Any, x: Any, gamma: Any) -> Sequence[Any]:
        if isinstance(gy, Variable):
            wide = (Cast(working_dtype(x.dtype)).on(v) for v in (x, gy, gamma))
            wide_x, wide_gy, wide_gamma = wide
            gx, unsummed = standardized_vjp(wide_x, wide_gy, wide_gamma, (-1,), self.eps)
            return [cast_like(g, x) for g in (gx, *(SumTo(gamma.shape).on(g) for g in unsummed))]
        rows = as_matrix(x.shape, (x.ndim - 1,))
        g_rows, ggamma, gbeta = kernels.layer_norm_grad(rows(x), rows(gy), gamma, self.eps)
        return rows.restore(g_rows), ggamma, gbeta


@shares(NORMALIZING)
def layer_normalization(x: Operand, gamma: Operand, beta: Operand, eps: float = 1e-5) -> Variable:
    """Standardize `x` over its last axis, then multiply by `gamma` and add `beta`.

    Args:
        x: ``(..., size)``.
        gamma: The scales, ``(size,)``.

    >>> layer_normalization(np.array([[1.0, 3.0]]), np.ones(2), np.zeros(2), eps=0)
    variable([[-1.,  1.]])
    """
    return LayerNormalization(eps).apply((x, gamma, beta))[0]
