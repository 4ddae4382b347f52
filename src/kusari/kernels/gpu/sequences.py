"""LSTM cells and layers, and the lattice of CTC."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from kusari.kernels.gpu.launch import (
    by_value,
    dense,
    empty,
    fused,
    launch,
    over_elements,
    threads_for,
)
from kusari.kernels.lattice import HOPELESS
from kusari.kernels.recurrent import steps_of
from kusari.utils.array import Array

_ROWS = 8  # as in the source
_SMALL_PRODUCT = 2**25  # multiplications in a step; a larger one is worth a launch of cuBLAS
_LONGEST_GRID = 2**16 - 1  # on the second axis
_FLOAT64 = np.dtype(np.float64)


def _is_cell(x: Array, *states: Array) -> bool:
    return x.ndim == 2 and all(state.shape == (len(x), x.shape[1] / 4) for state in states)


@fused
def lstm_cell(c_prev: Array, x: Array) -> Any:
    if not _is_cell(x, c_prev):
        return NotImplemented
    c, h = empty(*c_prev.shape), empty(*c_prev.shape)
    over_elements("lstm", "lstm_cell", c.size, dense(c_prev), dense(x), c, h)
    return c, h


@fused
def lstm_cell_grad(c_prev: Array, x: Array, gc: Array, gh: Array) -> Any:
    if not _is_cell(x, c_prev, gc, gh):
        return NotImplemented
    grads = empty(*c_prev.shape), empty(*x.shape)
    over_elements("lstm", "lstm_cell_grad", gc.size, *map(dense, (c_prev, x, gc, gh)), *grads)
    return grads


def _is_small(sizes: tuple[int, ...], weight: Array) -> bool:
    return max(sizes) * weight.size <= _SMALL_PRODUCT and max(sizes) <= _ROWS * _LONGEST_GRID


@functools.lru_cache(maxsize=64)
def _steps(sizes: tuple[int, ...], reverse: bool, width: int) -> list[tuple[slice, int, int, Any]]:
    """List each step's rows and count, the count before it and its struct. The last is empty."""
    steps, last = [], (0, 0)
    for rows, n in [*(step for step in steps_of(sizes, reverse) if step[1]), (slice(0, 0), 0)]:
        steps.append((rows, n, last[1], by_value(rows.start, n, *last, width)))
        last = rows.start, n
    return steps


@fused
def recur(
    gates: Array,
    weight: Array,
    bias: Array,
    h: Array,
    c: Array | None,
    sizes: tuple[int, ...],
    kind: int,
    reverse: bool,
) -> Any:
    if c is None or not all(x.flags.c_contiguous for x in (gates, h, c)):
        return NotImplemented
    width, weight, bias = h.shape[1], dense(weight), dense(bias)
    results = tuple(empty(len(gates), width) for _ in range(3))
    layer, steps = by_value(gates, bias, h, c, *results), _steps(sizes, reverse, width)[:-1]
    if not _is_small(sizes, weight):
        for _, n, _, step in steps:
            product = dense(h[:n].dot(weight.T))
            over_elements("lstm", "lstm_step_after", n * width, layer, product, step)
        return results
    first_h, threads = h.copy(), threads_for(width, 4)
    for _, n, _, step in steps:
        launch("lstm", "lstm_step", (width, -(-n // _ROWS)), threads, layer, weight, first_h, step)
    return results


@fused
def recur_grad(
    gates: Array,
    weight: Array,
    h_prev: Array,
    memo: Array,
    gy: Array,
    gh: Array,
    gc: Array | None,
    sizes: tuple[int, ...],
    kind: int,
    reverse: bool,
) -> Any:
    if gc is None or not (gh.flags.c_contiguous and gc.flags.c_contiguous):
        return NotImplemented
    width, g_gates, saved = gh.shape[1], empty(*gates.shape), [*map(dense, (gates, memo, gy))]
    layer, steps = by_value(*saved, gh, gc, g_gates), _steps(sizes, not reverse, width)
    if not _is_small(sizes, weight):
        for rows, n, _, step in steps[:-1]:
            over_elements("lstm", "lstm_step_grad_after", n * width, layer, step)
            g_gates[rows].dot(weight, out=gh[:n])
        return g_gates, g_gates
    transposed, threads = weight.T.copy(), threads_for(4 * width, 4)
    for _, n, last_n, step in steps:
        grid = -(-width // 4), -(-max(n, last_n) // _ROWS)
        launch("lstm", "lstm_step_grad", grid, threads, layer, transposed, step)
    return g_gates, g_gates


@fused
def lattice_loss(
    logits: Array, grams: Array, frames: Array, lengths: Array, blank: int, with_grad: bool
) -> Any:
    logits, grams, frames, lengths = map(dense, (logits, grams, frames, lengths))
    (time, batch, symbols), (_, length, longest) = logits.shape, grams.shape
    states, sizes = (
        (longest + 1) * (length + 1),
        (time, batch, symbols, length, longest, int(blank)),
    )
    directions, kept = (2, time) if with_grad else (1, 2)
    normalizers, loss, n = empty(time, batch, 2), empty(batch), by_value(*sizes)
    table = empty(batch, 3, states, dtype=np.int32)
    masses = empty(directions, batch, kept, states, dtype=_FLOAT64)
    by_frame, by_state = ((time * batch,), threads_for(symbols)), threads_for(states, 1, 512)
    launch("lattice", "normalize_frames", *by_frame, logits, normalizers, symbols)
    launch("lattice", "lattice_states", (batch,), by_state, grams, table, n)
    inputs = logits, normalizers, table, frames
    paths = *inputs, lengths, masses, loss, kept, HOPELESS, n
    launch("lattice", "lattice_paths", (batch, directions), by_state, *paths)
    if not with_grad:
        return loss, None
    grad, threads = empty(*logits.shape), threads_for(max(symbols, states))
    launch("lattice", "lattice_grad", (time * batch,), threads, *inputs, masses, loss, grad, n)
    return loss, grad
