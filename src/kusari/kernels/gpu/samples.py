"""Arguments on which the GPU versions are compared with the plain kernels.

Each function yields ``(kernel's name, arguments)``, with float64 arrays that float16 holds exactly.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kusari.kernels import attention
from kusari.kernels.windows import windows_over
from kusari.utils.array import Shape

Samples = Iterator[tuple[str, tuple[Any, ...]]]
Random = np.random.RandomState

_UNARY = "relu", "sigmoid", "tanh", "silu", "softmax", "log_softmax", "column_moments"
_BINARY = (
    "add", "add_into", "subtract", "multiply", "relu_grad", "sigmoid_grad", "tanh_grad",
    "silu_grad", "softmax_grad", "log_softmax_grad",
)  # fmt: skip


def _exact(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float16).astype(np.float64)


def normal(rng: Random, *shape: int) -> np.ndarray:
    return _exact(rng.randn(*shape))


def matrices(rng: Random, rows: int, width: int) -> Samples:
    (x, g, m), (gamma, beta, *vectors) = normal(rng, 3, rows, width), normal(rng, 4, width)
    labels = rng.randint(-1, width, rows).astype(np.int32)
    yield from ((name, (8 * x,)) for name in _UNARY)
    yield from ((name, (x, g)) for name in _BINARY)
    yield from ((name, (x, 0.3)) for name in ("scale", "shift", "elu"))
    for name in "leaky_relu_grad", "elu_grad", "add_scaled", "sgd_update":
        yield name, (x, g, 0.3)
    yield "divide", (x, _exact(1 + g * g))
    yield "clip", (x, -0.5, 1.0)
    yield "clip_grad", (x, g, -0.5, 1.0)
    yield "cross_entropy", (32 * x, labels)
    yield "cross_entropy_grad", (x, labels, normal(rng, rows))
    for factors, divisor in (None, None), (gamma, 3):
        yield "weighted_total", (x[:, 0], labels, factors, divisor)
    yield "take_rows", (x.T, labels)
    yield "layer_norm", (x, gamma, beta, 1e-5)
    yield "layer_norm_grad", (x, g, gamma, 1e-5)
    yield "column_affine", (x, gamma, *vectors)
    yield "column_grad_sums", (x, g, beta)
    yield "column_affine_grad", (x, g, gamma, beta, *vectors)
    yield "batch_norm", (x, gamma, beta, tuple(vectors), 1e-3, 0.9)
    yield "batch_norm_grad", (x, g, gamma, *vectors, True)
    yield from (("scaled_sum", (x, axes, 0.5)) for axes in [(0,), (0, 1)])
    yield "momentum_update", (x, g, m, 0.1, 0.9)
    yield "adam_update", (x, g, m, _exact(x * x), 0.9, 0.999, 1e-8, 0.1, 0.99)
    yield "lstm_cell", (x, 4 * normal(rng, rows, 4 * width))
    yield "lstm_cell_grad", (x, normal(rng, rows, 4 * width), g, m)


def labels(rng: Random, rows: int, width: int) -> Samples:
    ids = rng.randint(-12, 12, (rows, width)).astype(np.int32)
    yield from (("rows_of", (ids, low, 9, ignored)) for low, ignored in [(-9, None), (-3, 10)])
    yield "spelled", (ids, rng.randint(width + 1, size=rows).astype(np.int32), -1, 9, 2)


def stacks(rng: Random, count: int, *shape: int) -> Samples:
    pieces = tuple(normal(rng, count, *shape))
    yield from (("stack", (pieces[0], pieces, axis)) for axis in range(len(shape) + 1))


def products(rng: Random, stack: Shape, rows: int, inner: int, columns: int) -> Samples:
    a, b = normal(rng, *stack, rows, inner) / 4, normal(rng, *stack, inner, columns) / 4
    yield "matmul", (a, b)
    if not stack:
        yield from (("linear", (a, b.T, bias)) for bias in (None, normal(rng, columns)))


def images(
    rng: Random, size: Shape, ksize: Shape, stride: Shape, pad: Shape, *cover: bool
) -> Samples:
    windows = windows_over(size, ksize, stride, pad, (1,) * len(size), *cover)
    x, gy, bias = normal(rng, 2, 6, *size), normal(rng, 2, 6, *windows.out_size), normal(rng, 6)
    yield "max_pool", (x.round(), windows)
    yield "add_to_taps", (gy, rng.randint(windows.taps, size=gy.shape).astype(np.int32), windows)
    yield "sum_pool", (x, windows, 0.25)
    yield "sum_pool_transposed", (gy, windows, 0.25)
    for groups in 1, 3:
        weight = normal(rng, 6, 6 // groups, *ksize)
        yield "convolve", (x, weight, bias, windows, groups, False)
        yield "convolve_transposed", (gy, weight, bias, windows, groups, False)
        yield "convolve_weight_grad", (x, gy, windows, groups, False)


def layers(rng: Random, sizes: tuple[int, ...], width: int) -> Samples:
    rows = sum(sizes)
    for reverse in False, True:
        gates, weight = normal(rng, rows, 4 * width), normal(rng, 4 * width, width) / 8
        states, layer = normal(rng, 2, sizes[0], width), (sizes, 0, reverse)
        yield "recur", (gates, weight, normal(rng, 4 * width), *states, *layer)
        saved = _exact(np.tanh(gates)), weight, *normal(rng, 3, rows, width)
        yield "recur_grad", (*saved, *states, *layer)


def lattices(rng: Random, time: int, length: int, longest: int) -> Samples:
    lengths = np.array([length, min(length, 4), 0, 2], np.int32)
    frames = np.array([time, time, 2, time - 1], np.int32)
    grams = rng.randint(1, 7, (4, length, longest)).astype(np.int32)
    grams[np.arange(length) >= lengths[:, None]] = -1
    for with_grad in False, True:
        yield "lattice_loss", (2 * normal(rng, time, 4, 7), grams, frames, lengths, 0, with_grad)


def heads(rng: Random, queries: int, keys: int, size: int) -> Samples:
    (q, gy), (k, v) = normal(rng, 2, 2, 3, queries, size), normal(rng, 2, 2, 3, keys, size)
    padding = np.zeros((2, 1, 1, keys))
    padding[0, ..., :-3] = padding[1, ..., 5:] = -np.inf
    for offsets, causal in (None, False), (None, True), (padding, False):
        inputs, options = (q, k, v, offsets), (causal, size**-0.5)
        yield "attention", (*inputs, *options)
        y, log_totals = attention.attention(*inputs, *options)
        yield "attention_grad", (*inputs, _exact(y), log_totals.astype(np.float32), gy, *options)


def for_first_use() -> Samples:
    """Yield a few samples for each kernel, at sizes that span blocks and leave tails."""
    rng = np.random.RandomState(0)
    yield from matrices(rng, 70, 33)
    yield from matrices(rng, 40, 132)
    yield from labels(rng, 9, 33)
    yield from stacks(rng, 3, 5, 300)
    yield from products(rng, (), 70, 33, 20)
    yield from products(rng, (2, 3), 9, 33, 20)
    yield from images(rng, (8, 7), (3, 2), (2, 3), (1, 0), True)
    yield from layers(rng, (9, 9, 4, 1), 33)
    yield from lattices(rng, 9, 5, 2)
    yield from heads(rng, 24, 136, 16)
