"""Recurrent cells, and their runs over packed sequences.

A packed array holds the rows of step 0, then those of step 1, and so on. `sizes` counts each
step's rows and never rises, so sequence `b` is row `b` of every step that has one.

A row of gates is a block of features for each gate: input, forget, candidate and output for
"lstm"; reset, update and candidate for "gru"; a single block for "tanh" and "relu".
"""

from __future__ import annotations

from itertools import accumulate, pairwise

from kusari.backend import get_array_module
from kusari.kernels import activation, products
from kusari.kernels.dispatch import accelerated, accelerated_as_is
from kusari.utils.array import Array

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
CELLS = tuple(GATES)
"""The kernels take a kind of cell as its position here."""


def _lstm_slopes(
    i: Array, f: Array, a: Array, o: Array, c_prev: Array, gc: Array, gh: Array
) -> tuple[Array, ...]:
    """From the activated gates, return the gradients of the four raw gates and of `c_prev`."""
    squashed = activation.tanh(a * i + f * c_prev)
    gc = gc + gh * o * (1 - squashed * squashed)
    return (
        gc * a * i * (1 - i),
        gc * c_prev * f * (1 - f),
        gc * i * (1 - a * a),
        gh * squashed * o * (1 - o),
        gc * f,
    )


def _interleaved_gates(x: Array) -> tuple[Array, ...]:
    i, f, o = (activation.sigmoid(x[:, k::4]) for k in (1, 2, 3))
    return i, f, activation.tanh(x[:, 0::4]), o


@accelerated
def lstm_cell(c_prev: Array, x: Array) -> tuple[Array, Array]:
    """Return c and h. Each unit has four neighbouring columns: candidate, input, forget, output."""
    i, f, a, o = _interleaved_gates(x)
    c = a * i + f * c_prev
    return c, o * activation.tanh(c)


@accelerated
def lstm_cell_grad(c_prev: Array, x: Array, gc: Array, gh: Array) -> tuple[Array, Array]:
    i, f, a, o = _interleaved_gates(x)
    gi, gf, ga, go, gc_prev = _lstm_slopes(i, f, a, o, c_prev, gc, gh)
    return gc_prev, get_array_module(x).stack((ga, gi, gf, go), 2).reshape(x.shape)


def steps_of(sizes: tuple[int, ...], reverse: bool) -> list[tuple[slice, int]]:
    bounds = pairwise(accumulate(sizes, initial=0))
    steps = [(slice(start, stop), stop - start) for start, stop in bounds]
    return steps[::-1] if reverse else steps


def _blocks(gates: Array, cell: str) -> list[Array]:
    return list(get_array_module(gates).split(gates, GATES[cell], 1))


@accelerated_as_is
def recur(
    gates: Array,
    weight: Array,
    bias: Array,
    h: Array,
    c: Array | None,
    sizes: tuple[int, ...],
    kind: int,
    reverse: bool,
) -> tuple[Array, Array, Array]:
    """Run a layer through all steps, advancing the states `h` and `c` in place.

    Args:
        gates: The input's share of every step's gates. It is overwritten with the activated gates.
        weight: ``(gates * width, width)``; with `bias`, it gives the state's share.

    Returns:
        For each row the new h, the previous h, and a memo for `recur_grad`: the previous c of an
        LSTM, the state's share of a GRU's candidate, or else the previous h again.
    """
    xp, cell = get_array_module(gates), CELLS[kind]
    y, h_prev = (xp.empty((len(gates), h.shape[1]), h.dtype) for _ in range(2))
    memo = xp.empty_like(y) if GATES[cell] > 1 else h_prev
    for rows, n in steps_of(sizes, reverse):
        h_prev[rows] = h[:n]
        now, lateral = gates[rows], products.linear(h[:n], weight, bias)
        if c is not None:
            now += lateral
            i, f, a, o = _blocks(now, cell)
            i[...], f[...], o[...] = map(activation.sigmoid, (i, f, o))
            a[...] = activation.tanh(a)
            memo[rows] = c[:n]
            c[:n] = a * i + f * c[:n]
            h[:n] = o * activation.tanh(c[:n])
        elif cell == "gru":
            r, z, a = _blocks(now, cell)
            lateral_r, lateral_z, memo[rows] = _blocks(lateral, cell)
            r[...], z[...] = activation.sigmoid(r + lateral_r), activation.sigmoid(z + lateral_z)
            a[...] = activation.tanh(a + r * memo[rows])
            h[:n] = (1 - z) * a + z * h[:n]
        else:
            h[:n] = now[...] = getattr(activation, cell)(now + lateral)
        y[rows] = h[:n]
    return y, h_prev, memo


@accelerated_as_is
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
) -> tuple[Array, Array]:
    """Carry `gh` and `gc` from the last states to the first, in place.

    Returns:
        The gradients of the input's and the state's shares of the gates, which differ in a GRU.
    """
    xp, cell = get_array_module(gates), CELLS[kind]
    g_input = xp.empty_like(gates)
    g_state = xp.empty_like(gates) if cell == "gru" else g_input
    for rows, n in steps_of(sizes, not reverse):
        g, direct = gh[:n] + gy[rows], 0
        if gc is not None:
            i, f, a, o = _blocks(gates[rows], cell)
            *slopes, gc[:n] = _lstm_slopes(i, f, a, o, memo[rows], gc[:n], g)
            g_input[rows] = xp.concatenate(slopes, 1)
        elif cell == "gru":
            r, z, a = _blocks(gates[rows], cell)
            ga = g * (1 - z) * (1 - a * a)
            gr, gz = ga * memo[rows] * r * (1 - r), g * (h_prev[rows] - a) * z * (1 - z)
            g_input[rows] = xp.concatenate((gr, gz, ga), 1)
            g_state[rows] = xp.concatenate((gr, gz, ga * r), 1)
            direct = g * z
        else:
            g_input[rows] = getattr(activation, f"{cell}_grad")(gates[rows], g)
        gh[:n] = products.matmul(g_state[rows], weight) + direct
    return g_input, g_state
