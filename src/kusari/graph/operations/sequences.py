"""Recurrence and attention."""

from __future__ import annotations

import math
from typing import Any

import kusari.functions as F
from kusari.autograd import Variable
from kusari.autograd.op import graph_form
from kusari.configuration import using_config
from kusari.functions.rnn.layer import RecurrentLayer
from kusari.functions.rnn.padded import padded_layer
from kusari.graph.builder import Builder
from kusari.graph.lengths import Lengths, joint
from kusari.graph.schema import define
from kusari.graph.structure import Value
from kusari.links.connection.attention import _both


def _rnn_shapes(x: Value, h: Value, *operands: Value, cell: str, reverse: bool) -> list[Lengths]:
    return [(*x.shape[:2], h.shape[1]), *[h.shape] * (1 + (cell == "lstm"))]


def _rnn(x: Variable, *operands: Variable, cell: str, reverse: bool) -> tuple[Variable, ...]:
    steps, batch, features = x.shape
    layer = RecurrentLayer(cell, (batch,) * steps, reverse)
    y, *states = layer.apply((x.reshape(steps * batch, features), *operands))
    return y.reshape(steps, batch, y.shape[1]), *states


def _lstm_cell(g: Builder, c_prev: Value, gates: Value) -> list[Value]:
    a, i, forget, o = (g.cut(gates, 1, k, None, 4) for k in range(4))
    c = g("add", g("mul", g("tanh", a), g("sigmoid", i)), g("mul", g("sigmoid", forget), c_prev))
    return [c, g("mul", g("sigmoid", o), g("tanh", c))]


def _attended(q: Value, k: Value, v: Value, *mask: Value, **attrs: Any) -> Lengths:
    return *joint(q.shape[:-2], k.shape[:-2], v.shape[:-2]), q.shape[-2], v.shape[-1]


def _attention(*operands: Variable, ratio: float = 0.0, **attrs: Any) -> Variable:
    with using_config("train", True):
        return F.scaled_dot_product_attention(*operands, dropout_ratio=ratio, **attrs)


def _attention_parts(
    g: Builder, *operands: Value, causal: bool, scale: float | None, ratio: float = 0.0
) -> Value:
    q, k, v = map(g.widened, operands[:3])
    mask, n_queries, n_keys = (*operands, None)[3], q.shape[-2], k.shape[-2]
    visible = None  # 1 or 0 for each query and key
    if causal and n_keys:  # counted from the end, where the last query is level with the last key
        queries, keys = (g("sub", g.arange(n), g.size(n, "int64")) for n in (n_queries, n_keys))
        later = g("less", g.reshape(queries, (n_queries, 1)), keys)
        visible = g("sub", 1, g.cast(later, q.dtype))
    if mask is not None and n_keys:
        mask = mask if mask.ndim > 1 else g.reshape(mask, (1, 1, *mask.shape)[-2:])
        allowed = g.cast(mask if mask.dtype == bool else g("less", -math.inf, mask), q.dtype)
        visible = allowed if visible is None else g("mul", visible, allowed)
        # What no query sees may hold anything, NaN included.
        seen = g.moveaxis(g.reduce("max", visible, (-2,)), -1, -2)
        v = g("where", g("less", 0, seen), v, 0)
    factor = g("rsqrt", g.size(q.shape[-1] or 1, q.dtype)) if scale is None else scale
    scores = g("matmul", g("mul", q, factor), g.moveaxis(k, -1, -2))
    if mask is not None and mask.dtype != bool:
        scores = g("add", scores, g.cast(mask, q.dtype))
    if visible is not None:
        # Only -inf is below any additive mask. A row of nothing else would give NaN.
        sees = g("less", 0, g.reduce("max", visible, (-1,)))
        hidden = g("where", sees, g.constant(-math.inf, q.dtype), 0)
        scores = g("where", g("less", 0, visible), scores, hidden)
    weights = g("softmax", scores, axis=-1)
    y = g("matmul", g("dropout", weights, ratio=ratio) if ratio else weights, v)
    return y if visible is None else g("where", sees, y, 0)


@graph_form(_both)
def _both_in_graph(g: Builder, a: Value, b: Value) -> Value:
    return g("less", 0, g("mul", g.cast(a, "float32"), g.cast(b, "float32")))


# One direction of one layer over x of (time, batch, features), which gives y, h and for an LSTM c.
# The rest is that c, and weights as in `n_step_lstm`. The cells are lstm, gru, tanh and relu.
define("rnn", "x h rest*", "cell reverse", _rnn_shapes, _rnn)
# The same for sequences that end at `lengths`. After its end, a sequence's y is 0.
define(
    "padded_rnn",
    "x lengths h rest*",
    "cell reverse",
    shape=lambda x, lengths, *operands, **attrs: _rnn_shapes(x, *operands, **attrs),
    compute=lambda x, lengths, *operands, **attrs: padded_layer(x, lengths, operands, **attrs),
)
define("lstm_cell", "c gates", "", lambda c, gates: [c.shape] * 2, F.lstm, _lstm_cell)

_ATTENTION = _attended, _attention, _attention_parts
define("attention", "query key value mask?", "causal scale", *_ATTENTION, operands="mixed")
define(
    "attention_with_dropout",
    "query key value mask?",
    "causal scale ratio",
    *_ATTENTION,
    operands="mixed",
    effect="noise",
    pure="attention",
)
