"""Matrix products."""

from __future__ import annotations

from kusari.kernels.dispatch import accelerated
from kusari.utils.array import Array


@accelerated
def matmul(a: Array, b: Array) -> Array:
    """Multiply stacks of matrices; the leading axes broadcast."""
    return a @ b


@accelerated
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    """Return ``x @ weight.T + bias`` for matrices `x` and `weight`."""
    y = x @ weight.T
    return y if bias is None else y + bias
