"""Softmax, cross-entropy and layer norm, over the rows of a matrix."""

from __future__ import annotations

from typing import Any

from kusari.kernels.gpu.columns import fit, sums_with
from kusari.kernels.gpu.launch import FLOAT32, dense, empty, fused, launch, threads_for
from kusari.utils.array import GpuArray as Array

_FEW_ROWS = 2**16  # which one block sums as quickly as many could

_FEW_ROWS = 2**16  # which one block sums as quickly as many could


def _by_rows(name: str, inputs: tuple[Array, ...], *rest: Any) -> Any:
    """Launch a block for each row of the first input, and return the first of `rest`."""
    rows, width = inputs[0].shape
    launch("rows", name, (rows,), threads_for(width), *map(dense, inputs), *rest, width)
    return rest[0]


@fused
def softmax(x: Array) -> Any:
    return _by_rows("softmax", (x,), empty(*x.shape))


@fused
def softmax_grad(y: Array, gy: Array) -> Any:
    return _by_rows("softmax_grad", (y, gy), empty(*y.shape))


@fused
def log_softmax(x: Array) -> Any:
    return _by_rows("log_softmax", (x,), empty(*x.shape))


@fused
def log_softmax_grad(y: Array, gy: Array) -> Any:
    return _by_rows("log_softmax_grad", (y, gy), empty(*y.shape))


@fused
def cross_entropy(x: Array, labels: Array) -> Any:
    return _by_rows("cross_entropy", (x, labels), empty(len(x)))


@fused
def cross_entropy_grad(x: Array, labels: Array, gy: Array) -> Any:
    return _by_rows("cross_entropy_grad", (x, labels, gy), empty(*x.shape))


@fused
def weighted_total(losses: Array, labels: Array, factors: Array | None, divisor: int | None) -> Any:
    if len(losses) > _FEW_ROWS or not (factors is None or factors.dtype == FLOAT32):
        return NotImplemented
    inputs = dense(losses), dense(labels), None if factors is None else dense(factors)
    results, rows = (empty(), empty(len(losses))), len(losses)
    numbers = -1 if divisor is None else divisor, rows
    launch("rows", "weighted_total", (1,), threads_for(rows, 4, 1024), *inputs, *results, *numbers)
    return results


@fused
def layer_norm(x: Array, gamma: Array, beta: Array, eps: float) -> Any:
    if not fit(x, gamma, beta):
        return NotImplemented
    return _by_rows("layer_norm", (x, gamma, beta), empty(*x.shape), float(eps))


@fused
def layer_norm_grad(x: Array, gy: Array, gamma: Array, eps: float) -> Any:
    if not fit(x, gamma):
        return NotImplemented
    gy, units = dense(gy), empty(*x.shape)
    gx = _by_rows("layer_norm_grad", (x, gy, gamma), empty(*x.shape), units, float(eps))
    gbeta, ggamma = sums_with(gy, units, None)
    return gx, ggamma, gbeta
