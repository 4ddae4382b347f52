"""The fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.functions.array.broadcasting import SumTo
from kusari.functions.array.shapes import reshape
from kusari.functions.checks import check_ndim, check_shape, check_weight_dtypes
from kusari.functions.math.products import MatMul
from kusari.kernels import products
from kusari.kernels.reduction import scaled_sum
from kusari.utils.array import Array, Shape
from kusari.utils.dtypes import cast_like
from kusari.utils.type_check import InvalidType

__all__ = ["linear"]


class LinearFunction(Op):
    """Inputs: x, W and optionally b."""

    graph_op = "linear"
    fresh_grads = True
    _given_shape: Shape = ()  # of x, before `linear` flattened it

    def _sequence_hint(self, W: Array) -> str:
        shape = self._given_shape
        if shape[-1:] != W.shape[1:]:
            return ""
        return (
            f"The input {shape} was flattened. To apply the layer to its last axis, at each step "
            f"of a sequence, call it with n_batch_axes={len(shape) - 1}. As it is, "
        )

    def check(self, x: Array, W: Array, b: Array | None = None) -> None:
        if x.dtype != W.dtype or x.dtype.kind != "f" or (b is not None and b.dtype != x.dtype):
            check_weight_dtypes(x, W, b)
        if x.ndim != 2 or W.ndim != 2:
            check_ndim("x", x, 2, "(batch, features)")
            check_ndim("W", W, 2, "(outputs, features)")
        if x.shape[1] != W.shape[1]:
            raise InvalidType(
                f"{self._sequence_hint(W)}x {x.shape} has {x.shape[1]} features per example, "
                f"but W {W.shape} takes {W.shape[1]}. Make the layer with in_size={x.shape[1]}, "
                "or None to infer it."
            )
        if b is not None and b.shape != W.shape[:1]:
            check_shape("b", b, W.shape[:1])

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        x, W = inputs[0], inputs[1]
        if W.dtype != x.dtype:
            W = cast_like(W, x)
        return (products.linear(x, W, inputs[2] if len(inputs) == 3 else None),)

    def multiply_adds(self, inputs: Arrays, y: Array) -> int:
        return y.size * inputs[1].shape[1]

    def vjp(self, needs: Sequence[int], gy: Any, x: Any, W: Any) -> Sequence[Any]:
        if isinstance(gy, Variable) or W.dtype != x.dtype:
            return (
                MatMul().on(gy, cast_like(W, x)) if 0 in needs else None,
                cast_like(MatMul(True).on(gy, x), W) if 1 in needs else None,
                SumTo(W.shape[:1]).on(gy) if 2 in needs else None,
            )
        return (  # the same without the nodes, whose cost shows in small recurrent models
            products.matmul(gy, W) if 0 in needs else None,
            products.matmul(gy.T, x) if 1 in needs else None,
            scaled_sum(gy, (0,), 1.0)[0] if 2 in needs else None,
        )


def linear(x: Operand, W: Operand, b: Operand | None = None, n_batch_axes: int = 1) -> Variable:
    """Return ``x @ W.T + b``.

    Args:
        x: ``(batch, ...)``. The axes after the batch axes are flattened into the features.
        W: ``(outputs, features)``.
        b: ``(outputs,)``.
        n_batch_axes: How many leading axes are kept. Give 2 for ``(batch, steps, features)``.

    Returns:
        ``(*x.shape[:n_batch_axes], outputs)``.

    >>> linear(np.ones((4, 2, 3)), np.ones((5, 6))).shape
    (4, 5)
    """
    if n_batch_axes < 1:
        raise ValueError(f"n_batch_axes must be at least 1, but is {n_batch_axes}.")
    shape, node = getattr(x, "shape", ()), LinearFunction()
    if len(shape) > 2 or n_batch_axes > 1:
        node._given_shape = shape
        x = reshape(x, (math.prod(shape[:n_batch_axes]), math.prod(shape[n_batch_axes:])))
    y = node.apply((x, W) if b is None else (x, W, b))[0]
    return y if n_batch_axes == 1 else reshape(y, shape[:n_batch_axes] + y.shape[1:])
