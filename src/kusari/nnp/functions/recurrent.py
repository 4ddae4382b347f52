"""Stacks of recurrent layers, over ``(time, batch, features)``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import kusari.functions as F
from kusari.autograd import Variable
from kusari.graph.schema import OPERATIONS
from kusari.kernels.recurrent import GATES
from kusari.nnp.functions.table import function


def _layer(cell: str, x: Variable, states: Any, W: Variable, b: Any, reverse: bool) -> Any:
    """Run one direction. W is ``(gates, units, features + units)``, and b has a row per bias."""
    features, zeros = x.shape[2], x.xp.zeros(W.shape[1], x.dtype)
    ws = [*F.separate(W[..., :features]), *F.separate(W[..., features:])]
    bs: list[Any] = [zeros] * len(ws)
    for place, bias in enumerate(() if b is None else F.separate(b)):
        bs[5 if (cell, place) == ("gru", 3) else place] = bias
    return OPERATIONS["rnn"].compute(x, *states, *ws, *bs, cell=cell, reverse=reverse)


def _stacked(
    cell: str,
    x: Variable,
    states: Sequence[Variable],
    weights: Sequence[Variable],
    *,
    num_layers: int,
    bidirectional: bool,
) -> Any:
    if x.ndim != 3 or num_layers < 1:
        raise ValueError("It needs (time, batch, features), and at least one layer.")
    ways, gates, units = 1 + bidirectional, GATES[cell], states[0].shape[-1]
    rows = () if gates == 1 else (gates,)
    wanted: list[Any] = [(num_layers, ways, x.shape[1], units)] * len(states)
    wanted.append((ways, *rows, units, x.shape[2] + units))
    wanted += [(num_layers - 1, ways, *rows, units, (ways + 1) * units)] * (num_layers > 1)
    has_bias = len(states) + len(weights) > len(wanted)
    wanted += [(num_layers, ways, *(4,) * len(rows), units)] * has_bias
    if [operand.shape for operand in (*states, *weights)] != wanted:
        raise ValueError(f"The states and weights must have the shapes {wanted}.")
    finals = []
    for layer in range(num_layers):
        ys = []
        for way in range(ways):
            W = (weights[1][layer - 1, way] if layer else weights[0][way]).reshape(gates, units, -1)
            b = weights[-1][layer, way].reshape(-1, units) if has_bias else None
            y, *last = _layer(cell, x, [state[layer, way] for state in states], W, b, bool(way))
            ys.append(y)
            finals.append(last)
        x = F.concat(ys, 2)
    return x, *(F.stack(parts).reshape(states[0].shape) for parts in zip(*finals, strict=True))


@function("LSTM", like=_stacked)
def _lstm(x: Variable, h: Variable, c: Variable, *weights: Variable, **options: Any) -> Any:
    return _stacked("lstm", x, (h, c), weights, **options)


@function("GRU", like=_stacked)
def _gru(x: Variable, h: Variable, *weights: Variable, **options: Any) -> Any:
    return _stacked("gru", x, (h,), weights, **options)


@function("RNN", like=_stacked)
def _rnn(x: Variable, h: Variable, *weights: Variable, nonlinearity: str, **options: Any) -> Any:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity is {nonlinearity!r}, not tanh or relu.")
    return _stacked(nonlinearity, x, (h,), weights, **options)
