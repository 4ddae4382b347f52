"""Stacks of recurrent layers over whole sequences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kusari.autograd import Operand, Variable
from kusari.functions.array.joining import concat, separate, stack
from kusari.functions.checks import check_choice
from kusari.functions.noise.dropping import dropout
from kusari.functions.rnn.layer import RecurrentLayer, split_rows
from kusari.functions.rnn.packing import step_sizes
from kusari.kernels.recurrent import GATES
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType

__all__ = [
    "n_step_bigru",
    "n_step_bilstm",
    "n_step_birnn",
    "n_step_gru",
    "n_step_lstm",
    "n_step_rnn",
]

Operands = Sequence[Operand]
Weights = Sequence[Operands]


def check_states(states: Operands, count: int, batch: int) -> None:
    for name, state in zip(("hx", "cx"), states, strict=False):
        shape = getattr(state, "shape", None)
        if shape is None or shape[:-1] != (count, batch) or shape != states[0].shape:
            raise InvalidType(
                f"{name} must have shape (layers * directions, batch, units), here "
                f"({count}, {batch}, units), but {'is None' if shape is None else f'has {shape}'}."
            )


def run_layers(
    cell: str,
    directions: int,
    dropout_ratio: float,
    states: Operands,
    ws: Weights,
    bs: Weights,
    x: Variable,
    sizes: tuple[int, ...],
) -> tuple[Variable, ...]:
    """Return the last states, and then the top layer's output, packed like `x`."""
    if x.ndim != 2:
        if x.ndim < 2:
            raise InvalidType(
                "Each array of xs needs an axis of features. For one sequence, pass [x]."
            )
        x = x.reshape(len(x), math.prod(x.shape[1:]))
    initial = list(zip(*map(separate, states), strict=True))
    final = []
    for first in range(0, len(initial), directions):
        ys = []
        for k in range(first, first + directions):
            below = dropout(x, dropout_ratio) if first and dropout_ratio else x
            layer = RecurrentLayer(cell, sizes, reverse=k > first)
            y, *last = layer.apply((below, *initial[k], *ws[k], *bs[k]))
            ys.append(y)
            final.append(last)
        x = concat(ys, 1) if directions == 2 else ys[0]
    return *map(stack, zip(*final, strict=True)), x


def _n_step(
    cell: str,
    directions: int,
    n_layers: int,
    dropout_ratio: float,
    states: Operands,
    ws: Weights,
    bs: Weights,
    xs: Operands,
) -> tuple[Any, ...]:
    count, each, sizes = n_layers * directions, 2 * GATES[cell], step_sizes("xs", xs)
    for name, lists in (("ws", ws), ("bs", bs)):
        if (found := [len(part) for part in lists]) != [each] * count or not count:
            raise InvalidType(
                f"{name} must be {count} lists (layers * directions) of {each} arrays, but its "
                f"lists have lengths {found}."
            )
    # The states may have rows for sequences without any step, which pass through.
    batch = getattr(states[0], "shape", ())[1:2]
    check_states(states, count, max((sizes[0], *batch)))
    *last, y = run_layers(cell, directions, dropout_ratio, states, ws, bs, concat(xs, 0), sizes)
    return *last, split_rows(y, sizes)


def n_step_lstm(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    cx: Operand,
    ws: Weights,
    bs: Weights,
    xs: Operands,
) -> tuple[Any, ...]:
    """Run a stack of LSTM layers, and return the last h, the last c and the output of each step.

    Args:
        n_layers: The height of the stack.
        dropout_ratio: Applies to the input of every layer but the first, during training.
        hx: The first h, ``(n_layers, batch, units)``.
        cx: The first c, likewise.
        ws: For each layer eight matrices ``(units, features)``: the input gate, forget gate,
            candidate and output gate from the layer's input, then the same four from h.
        bs: For each layer the eight biases ``(units,)`` of those matrices.
        xs: For each step an array ``(batch, features)``. The batch may shrink as sequences end, so
            the longest comes first; `transpose_sequence` makes such a list.

    Returns:
        h and c in the shape of `hx`, and a tuple with the top layer's ``(batch, units)`` for each
        step.
    """
    return _n_step("lstm", 1, n_layers, dropout_ratio, (hx, cx), ws, bs, xs)


@shares(n_step_lstm)
def n_step_bilstm(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    cx: Operand,
    ws: Weights,
    bs: Weights,
    xs: Operands,
) -> tuple[Any, ...]:
    """Like `n_step_lstm`, but each layer runs in both directions and joins their outputs.

    The states, `ws` and `bs` have ``2 * n_layers`` entries: forwards, then backwards, by layer.

    Args:
        hx: The first h, ``(2 * n_layers, batch, units)``.

    Returns:
        h and c in the shape of `hx`, and a tuple with the top layer's ``(batch, 2 * units)`` for
        each step.
    """
    return _n_step("lstm", 2, n_layers, dropout_ratio, (hx, cx), ws, bs, xs)


@shares(n_step_lstm)
def n_step_gru(
    n_layers: int, dropout_ratio: float, hx: Operand, ws: Weights, bs: Weights, xs: Operands
) -> tuple[Any, ...]:
    """Run a stack of GRU layers, and return the last h and the output of each step.

    A step is ``h' = (1 - z) tanh(W2 x + b2 + r (W5 h + b5)) + z h``.

    Args:
        ws: For each layer six matrices ``(units, features)``: the reset gate r, the update gate z
            and the candidate from the layer's input, then the same three from h.
        bs: For each layer the six biases ``(units,)`` of those matrices.

    Returns:
        h in the shape of `hx`, and a tuple with the top layer's ``(batch, units)`` for each step.
    """
    return _n_step("gru", 1, n_layers, dropout_ratio, (hx,), ws, bs, xs)


@shares(n_step_gru)
def n_step_bigru(
    n_layers: int, dropout_ratio: float, hx: Operand, ws: Weights, bs: Weights, xs: Operands
) -> tuple[Any, ...]:
    """Like `n_step_gru`, in both directions as in `n_step_bilstm`.

    Args:
        hx: The first h, ``(2 * n_layers, batch, units)``.

    Returns:
        h in the shape of `hx`, and a tuple with the top layer's ``(batch, 2 * units)`` for each
        step.
    """
    return _n_step("gru", 2, n_layers, dropout_ratio, (hx,), ws, bs, xs)


@shares(n_step_gru)
def n_step_rnn(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    ws: Weights,
    bs: Weights,
    xs: Operands,
    activation: str = "tanh",
) -> tuple[Any, ...]:
    """Run a stack of layers that compute ``h' = activation(W0 x + b0 + W1 h + b1)``.

    Args:
        ws: For each layer two matrices ``(units, features)``: from the layer's input, and from h.
        bs: For each layer the two biases ``(units,)``.
        activation: "tanh" or "relu".
    """
    check_choice("activation", activation, "tanh", "relu")
    return _n_step(activation, 1, n_layers, dropout_ratio, (hx,), ws, bs, xs)


@shares(n_step_rnn)
def n_step_birnn(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    ws: Weights,
    bs: Weights,
    xs: Operands,
    activation: str = "tanh",
) -> tuple[Any, ...]:
    """Like `n_step_rnn`, in both directions as in `n_step_bilstm`.

    Args:
        hx: The first h, ``(2 * n_layers, batch, units)``.

    Returns:
        h in the shape of `hx`, and a tuple with the top layer's ``(batch, 2 * units)`` for each
        step.
    """
    check_choice("activation", activation, "tanh", "relu")
    return _n_step(activation, 2, n_layers, dropout_ratio, (hx,), ws, bs, xs)
