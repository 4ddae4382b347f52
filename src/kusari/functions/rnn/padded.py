"""Recurrent layers over one padded array, with the length of each sequence beside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.autograd.hook_table import recorded_whole
from kusari.autograd.op import graph_form
from kusari.backend.devices import CPU
from kusari.functions.array.joining import concat, separate, stack
from kusari.functions.array.shapes import transpose
from kusari.functions.checks import check_integers, check_ndim, check_shape
from kusari.functions.noise.dropping import dropout
from kusari.functions.rnn.layer import RecurrentLayer
from kusari.utils.type_check import InvalidType


def check_batch(xs: Any, lengths: Any) -> None:
    if not hasattr(xs, "shape") or not hasattr(lengths, "shape"):
        raise InvalidType(
            "With lengths, both xs and lengths must be arrays. pad_sequence joins a list."
        )
    check_ndim("xs", xs, 3, "(batch, time, features)")
    check_integers("lengths", lengths)
    check_shape("lengths", lengths, xs.shape[:1])


@recorded_whole
def padded_layer(
    x: Operand, lengths: Operand, operands: Sequence[Operand], cell: str, reverse: bool
) -> tuple[Variable, ...]:
    """Run a `RecurrentLayer` over ``(time, batch, features)``; `operands` are its other inputs."""
    x, counts = as_variable(x), np.asarray(CPU.send(peek(lengths)), np.int64)
    xp, (steps, batch, features) = x.xp, x.shape
    if counts.shape != (batch,) or ((counts < 0) | (counts > steps)).any():
        raise ValueError(
            f"lengths must be {batch} numbers from 0 to {steps}, the padded length, not {counts}."
        )
    order, times = np.argsort(-counts, kind="stable"), np.arange(counts.max(initial=1))[:, None]
    reached = times < counts[order]
    rows = (times * batch + order)[reached]
    sources = np.full(steps * batch, len(rows))  # the row of zeros
    sources[rows] = np.arange(len(rows))
    count = 2 if cell == "lstm" else 1
    states = [as_variable(state)[xp.asarray(order)] for state in operands[:count]]
    packed = x.reshape(steps * batch, features)[xp.asarray(rows)]
    layer = RecurrentLayer(cell, tuple(reached.sum(1).tolist()), reverse)
    y, *last = layer.apply((packed, *states, *operands[count:]))
    y = concat([y, xp.zeros((1, y.shape[1]), y.dtype)], 0)[xp.asarray(sources)]
    inverse = xp.asarray(np.argsort(order))
    return y.reshape(steps, batch, y.shape[1]), *(state[inverse] for state in last)


@graph_form(padded_layer)
def _padded_layer_in_graph(g: Any, x: Any, lengths: Any, operands: Any, *how: Any) -> Any:
    values = (g.value(peek(operand)) for operand in operands)
    return g("padded_rnn", x, lengths, *values, cell=how[0], reverse=how[1])


def run_layers(
    cell: str,
    directions: int,
    dropout_ratio: float,
    states: Sequence[Operand],
    ws: Sequence[Sequence[Operand]],
    bs: Sequence[Sequence[Operand]],
    xs: Operand,
    lengths: Operand,
) -> tuple[Variable, ...]:
    """Return the last states, and then the top layer's output as ``(batch, time, units)``."""
    x, initial = transpose(xs, (1, 0, 2)), list(zip(*map(separate, states), strict=True))
    final = []
    for first in range(0, len(initial), directions):
        ys = []
        for k in range(first, first + directions):
            below = dropout(x, dropout_ratio) if first and dropout_ratio else x
            y, *last = padded_layer(below, lengths, (*initial[k], *ws[k], *bs[k]), cell, k > first)
            ys.append(y)
            final.append(last)
        x = concat(ys, 2) if directions == 2 else ys[0]
    return *map(stack, zip(*final, strict=True)), transpose(x, (1, 0, 2))
