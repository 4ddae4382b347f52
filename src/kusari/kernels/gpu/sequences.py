"""LSTM cells and layers, and the lattice of CTC."""

from __future__ import annotations

import functools
from itertools import pairwise
from typing import Any

import numpy as np

from kusari.backend.arrays import as_table
from kusari.kernels.gpu.launch import (
    BLOCK,
    by_value,
    cupy,
    dense,
    empty,
    fused,
    launch,
    launch_resident,
    over_elements,
    threads_for,
)
from kusari.kernels.gpu.products import matmul
from kusari.kernels.lattice import HOPELESS
from kusari.kernels.recurrent import steps_of
from kusari.utils.array import Array

_ROWS = 8  # as in the source
_SMALL_PRODUCT = 2**25  # multiplications in a step; a larger one is worth a launch of cuBLAS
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
    return max(sizes) * weight.size <= _SMALL_PRODUCT


@functools.lru_cache(maxsize=64)
def _steps(sizes: tuple[int, ...], reverse: bool, width: int) -> np.ndarray:
    """Return a row of the source's ``Step`` for each step that has rows, and then an empty one."""
    steps = [(0, 0), *((rows.start, n) for rows, n in steps_of(sizes, reverse) if n), (0, 0)]
    return np.array([(*now, *last, width) for last, now in pairwise(steps)], np.int64)


def _all_steps(name: str, steps: np.ndarray, columns: int, length: int, *args: Any) -> None:
    """Launch a small layer, whose product has `columns` tiles across, each of `length` terms."""
    if len(steps):
        team = min(BLOCK, max(32, 1 << (length // 8).bit_length() >> 1))
        blocks = -(-columns * -(-int(steps[:, 1].max()) // _ROWS) * team // BLOCK)
        plan = as_table(cupy(), steps.ravel()), len(steps), cupy().zeros(1, np.int64)
        launch_resident("lstm", name, max(blocks, 1), *args, *plan, team)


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
        for step in steps.tolist():
            product = matmul(h[: step[1]], weight.T)
            over_elements(
                "lstm", "lstm_step_after", step[1] * width, layer, product, by_value(*step)
            )
    else:
        _all_steps("lstm_steps", steps, width, width, layer, weight, h.copy())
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
        for step in steps[:-1].tolist():
            start, n = step[:2]
            over_elements("lstm", "lstm_step_grad_after", n * width, layer, by_value(*step))
            g_gates[start : start + n].dot(weight, out=gh[:n])
    else:
        _all_steps("lstm_steps_grad", steps, -(-width // 4), 4 * width, layer, weight.T.copy())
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
