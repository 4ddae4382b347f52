"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import kusari.functions as F
from kusari.autograd import Variable, as_variable, peek
from kusari.graph import Value
from kusari.onnx.layers import CELLS
from kusari.onnx.reading.operators.elementwise import filled
from kusari.onnx.reading.operators.shapes import concat, unsqueeze
from kusari.onnx.reading.registry import (
    choice,
    reads,
    runs,
)
from kusari.onnx.reading.translation import Translator

_USUAL = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}
_REVERSES = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# Each function, and the defaults of its alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (F.relu, ()),
    "tanh": (F.tanh, ()),
    "sigmoid": (F.sigmoid, ()),
    "softplus": (F.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "elu": (F.elu, (1.0,)),
    "leakyrelu": (F.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, a: F.where(F.compare(x, ">", a), x, 0), (1.0,)),
    "affine": (lambda x, a, b: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda x, a, b: a * F.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: F.clip(a * x + b, 0.0, 1.0), (0.2, 0.5)),
}


def _activation_names(kind: str, attrs: dict[str, Any]) -> list[str]:
    choice("direction", attrs["direction"], *_REVERSES)
    usual = _USUAL[kind] * len(_REVERSES[attrs["direction"]])
    names = [name.lower() for name in attrs.get("activations", usual)][: len(usual)]
    for name in names:
        choice("activations", name, *_ACTIVATIONS)
    return names


def _fused_cell(kind: str, attrs: dict[str, Any]) -> str | None:
    """Return the cell of Kusari's that computes the same."""
    names = _activation_names(kind, attrs)
    if "clip" in attrs or attrs.get("input_forget") or attrs.get("linear_before_reset") == 0:
        return None
    if kind == "RNN":
        return names[0] if set(names) in ({"tanh"}, {"relu"}) else None
    return (
        kind.lower() if tuple(names) == _USUAL[kind] * len(_REVERSES[attrs["direction"]]) else None
    )


def fused(kind: str, g: Translator, x: Value, W: Value, R: Value, *more: Any, **attrs: Any) -> Any:
    B, lengths, h, c, peepholes = (*more, *[None] * 5)[:5]
    if peepholes or (cell := _fused_cell(kind, attrs)) is None:
        return NotImplemented
    order, reverses, is_batch_first = (
        CELLS[cell][1],
        _REVERSES[attrs["direction"]],
        attrs.get("layout"),
    )
    count, (units,) = len(order), g.fixed(R.shape[2])
    x = g.moveaxis(x, 0, 1) if is_batch_first else x
    B = B or filled(g, (len(reverses), 2 * count * units), 0, x.dtype)
    W, R, B = (g.reshape(each, (-1, *each.shape[2:])) for each in (W, R, B))

    def gates(rows: Value, block: int) -> list[Value]:
        starts = ((block * count + order.index(gate)) * units for gate in range(count))
        return [g.cut(rows, 0, start, start + units) for start in starts]

    def initial(state: Value | None, i: int) -> Any:
        if state is None:
            return filled(g, (x.shape[1], units), 0, x.dtype)
        return g.reshape(g.cut(state, 1 if is_batch_first else 0, i, i + 1), (x.shape[1], units))

    results = []
    for i, reverse in enumerate(reverses):
        states = [initial(state, i) for state in (h, c)[: 1 + (cell == "lstm")]]
        weights = *gates(W, i), *gates(R, i), *gates(B, 2 * i), *gates(B, 2 * i + 1)
        op, *given = ("padded_rnn", x, lengths) if lengths else ("rnn", x)
        results.append(g(op, *given, *states, *weights, cell=cell, reverse=reverse))
    ys, *lasts = zip(*results, strict=True)

    def stacked(parts: Sequence[Value], axis: int) -> Any:
        return concat(g, *(unsqueeze(g, part, [axis]) for part in parts), axis=axis)

    y = g.transpose(stacked(ys, 1), (2, 0, 1, 3) if is_batch_first else range(4))
    return y, *(stacked(last, 1 if is_batch_first else 0) for last in lasts)


def _activations(kind: str, attrs: dict[str, Any]) -> Iterator[Callable[[Any], Any]]:
    """Yield each function. Those that have an alpha or a beta take the given ones in turn."""
    given = [iter(attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta")]

    def apply(function: Any, numbers: list[float], bound: float | None, x: Variable) -> Any:
        return function(x if bound is None else F.clip(x, -bound, bound), *numbers)

    for i, name in enumerate(_activation_names(kind, attrs)):
        function, defaults = _ACTIVATIONS[name]
        is_of_cell = kind == "LSTM" and i % 3 == 2  # runtimes clip the gates alone
        numbers = list(map(next, given, defaults))
        yield functools.partial(apply, function, numbers, None if is_of_cell else attrs.get("clip"))


def _rnn_step(x: Any, states: Any, R: Any, b: Any, functions: Any, *_: Any) -> list[Variable]:
    return [functions[0](x + F.linear(states[0], R, b))]


def _gru_step(x: Any, states: Any, R: Any, b: Any, functions: Any, attrs: Any, _: Any) -> Any:
    (h,), (f, g), n = states, functions, 2 * states[0].shape[1]
    z, r = F.split_axis(f(x[:, :n] + F.linear(h, R[:n], b[:n])), 2, 1)
    if attrs["linear_before_reset"]:
        lateral = r * F.linear(h, R[n:], b[n:])
    else:
        lateral = F.linear(r * h, R[n:], b[n:])
    return [(1 - z) * g(x[:, n:] + lateral) + z * h]


def _lstm_step(x: Any, states: Any, R: Any, b: Any, functions: Any, attrs: Any, P: Any) -> Any:
    (h, c), (f, g, squash) = states, functions
    i, o, forget, a = F.split_axis(x + F.linear(h, R, b), 4, 1)
    p_i, p_o, p_forget = (0, 0, 0) if P is None else F.split_axis(P, 3, 0)
    i = f(i + c * p_i)
    c = (1 - i if attrs["input_forget"] else f(forget + c * p_forget)) * c + i * g(a)
    return [f(o + c * p_o) * squash(c), c]


_STEPS: dict[str, Callable[..., Any]] = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}


def _stepwise(kind: str, x: Any, W: Variable, R: Variable, *more: Any, **attrs: Any) -> Any:
    B, lengths, h, c, P = (*more, *[None] * 5)[:5]
    if is_batch_first := attrs.get("layout"):
        x, h, c = (None if each is None else F.swapaxes(each, 0, 1) for each in (x, h, c))
    xp, functions, (_, width, units) = x.xp, _activations(kind, attrs), R.shape
    zeros = as_variable(xp.zeros((x.shape[1], units), x.dtype))
    B = as_variable(xp.zeros((len(R), 2 * width), x.dtype)) if B is None else B
    results = []
    for i, reverse in enumerate(_REVERSES[attrs["direction"]]):
        states = [zeros if each is None else each[i] for each in (h, c)[: 1 + (kind == "LSTM")]]
        own = list(itertools.islice(functions, len(_USUAL[kind])))
        cell = R[i], B[i, width:], own, attrs, None if P is None else P[i]
        rows = list(F.separate(F.linear(x, W[i], B[i, :width], n_batch_axes=2)))
        for t in range(len(rows))[:: -1 if reverse else 1]:
            new = _STEPS[kind](rows[t], states, *cell)
            rows[t] = new[0]
            if lengths is not None:
                goes_on = (peek(lengths) > t)[:, None]
                rows[t] = F.where(goes_on, new[0], zeros)
                new = [F.where(goes_on, *pair) for pair in zip(new, states, strict=True)]
            states = new
        results.append((F.stack(rows), *states))
    ys, *lasts = zip(*results, strict=True)
    y = F.transpose(F.stack(ys, 1), (2, 0, 1, 3) if is_batch_first else (0, 1, 2, 3))
    return y, *(F.stack(last, 1 if is_batch_first else 0) for last in lasts)


for _kind in _STEPS:
    reads(_kind)(functools.partial(fused, _kind))
    runs(_kind)(functools.partial(_stepwise, _kind))
