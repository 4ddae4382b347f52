"""The gates of an LSTM, whose products stay with cuBLAS, and the lattice of CTC."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.kernels.gpu.launch import dense, empty, fused, launch, over_elements, threads_for
from kusari.kernels.lattice import HOPELESS
from kusari.kernels.recurrent import steps_of
from kusari.utils.array import Array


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
    width, across, bias = h.shape[1], weight.T, dense(bias)
    results = tuple(empty(len(gates), width) for _ in range(3))
    for rows, n in steps_of(sizes, reverse):
        if n:
            arguments = gates, dense(h[:n].dot(across)), bias, h, c, *results, rows.start, width
            over_elements("lstm", "lstm_step", n * width, *arguments)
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
    width, g_gates = gh.shape[1], empty(*gates.shape)
    arguments = *map(dense, (gates, memo, gy)), gh, gc, g_gates
    for rows, n in steps_of(sizes, not reverse):
        if n:
            over_elements("lstm", "lstm_step_grad", n * width, *arguments, rows.start, width)
            g_gates[rows].dot(weight, out=gh[:n])
    return g_gates, g_gates


@fused
def lattice_loss(
    logits: Array, grams: Array, frames: Array, lengths: Array, blank: int, with_grad: bool
) -> Any:
    logits, grams, frames, lengths = map(dense, (logits, grams, frames, lengths))
    (time, batch, symbols), (_, length, longest) = logits.shape, grams.shape
    states, kept = (longest + 1) * (length + 1), time + 1 if with_grad else 2
    sizes, by_frame = (
        (length, longest, int(blank), symbols),
        ((time * batch,), threads_for(symbols)),
    )
    normalizers, loss = empty(time, batch, 2), empty(batch)
    history = empty(batch, kept, states, dtype=np.float64)
    scratch = empty(batch, states, 2, dtype=np.float64)
    launch("lattice", "normalize_frames", *by_frame, logits, normalizers, symbols)
    inputs = logits, normalizers, grams, frames
    launch(
        "lattice", "lattice_paths", (batch,), threads_for(states, 1), *inputs, lengths, history,
        scratch, loss, time, kept, int(with_grad), *sizes, HOPELESS,
    )  # fmt: skip
    if not with_grad:
        return loss, None
    grad = empty(*logits.shape)
    launch("lattice", "lattice_grad", *by_frame, *inputs, history, loss, grad, batch, *sizes)
    return loss, grad
