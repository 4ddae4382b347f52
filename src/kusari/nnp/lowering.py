"""Each operation of a `Graph` in NNabla's functions, where all values are float32.

A rule takes the `Writer`, the node's first output, its inputs and its attributes. It returns the
names of the results.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kusari.graph import Dim, Node, Value
from kusari.graph.replay import to_host
from kusari.nnp.structure import OPEN_END
from kusari.nnp.writer import BATCH, DependsOnBatch, Writer

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
_EXACT = 2**24  # float32 holds every integer up to this


class NotInNnp(Exception):
    """NNabla has no function for this, at any batch size."""


def has_function(node: Node) -> bool:
    """Tell whether a node is written whole. NNabla's GELU is the approximate one."""
    return node.op in RULES and node.attrs.get("approximate") != "none"


def rule(name: str) -> Callable[[Rule], Rule]:
    return lambda function: RULES.setdefault(name, function)


def _direct(kind: str, **fixed: Any) -> Rule:
    return lambda w, y, *xs, **attrs: w(kind, *xs, **attrs, **fixed)


def _number(x: Value) -> float | None:
    return float(to_host(x.array)) if x.kind == "constant" and not x.ndim else None


def _binary(kind: str, number_right: str = "", number_left: str = "", **fixed: Any) -> Rule:
    def write(w: Writer, y: Value, a: Value, b: Value) -> str:
        for with_number, x, number in (number_right, a, _number(b)), (number_left, b, _number(a)):
            if with_number and number is not None:
                return w(f"{with_number}Scalar", x, val=number)
        return w(kind, w.aligned(a, y.ndim), w.aligned(b, y.ndim), **fixed)

    return write


def _reduction(kind: str) -> Rule:
    return lambda w, y, x, axes, keepdims: w(kind, x, axes=axes, keep_dims=keepdims)


RULES.update(
    {
        kind.lower(): _direct(kind)
        for kind in (
            *("Identity", "Exp", "Log", "Erf", "Floor", "Ceil", "Sign", "Sin", "Cos", "Tan"),
            *("Sinh", "Cosh", "ReLU", "Sigmoid", "Tanh", "ELU", "Softmax", "CumSum"),
        )
    },
    **{f"arc{kind.lower()}": _direct(f"A{kind}") for kind in ("Sin", "Cos", "Tan", "Tanh")},
    **{kind.lower(): _reduction(kind) for kind in ("Sum", "Mean", "Max", "Min", "Prod")},
    absolute=_direct("Abs"),
    sqrt=_direct("PowScalar", val=0.5),
    silu=_direct("Swish"),
    gelu=lambda w, y, x, approximate: w("GELU", x),
    softplus=_direct("SoftPlus", beta=1.0),
    hard_sigmoid=_direct("HardSigmoid"),
    log_softmax=_direct("LogSoftmax"),
    leaky_relu=lambda w, y, x, slope: w("LeakyReLU", x, alpha=slope),
    add=_binary("Add2", "Add", "Add"),
    sub=_binary("Sub2", "", "RSub"),
    mul=_binary("Mul2", "Mul", "Mul"),
    div=_binary("Div2", "", "RDiv"),
    pow=_binary("Pow2", "Pow", "RPow"),
    maximum=_binary("Maximum2", "Maximum", "Maximum"),
    minimum=_binary("Minimum2", "Minimum", "Minimum"),
    fmod=_binary("Mod2", fmod=True),
    equal=_binary("Equal", "Equal", "Equal"),
    less=_binary("Less", "Less", "Greater"),
    where=lambda w, y, *xs: w("Where", *(w.broadcast(x, y.shape) for x in xs)),
    broadcast=lambda w, y, x, shape: w.broadcast(x, y.shape),
    concat=_direct("Concatenate"),
    argmax=lambda w, y, x, axis: w("Max", x, axes=(axis,), only_index=True),
    argmin=lambda w, y, x, axis: w("Min", x, axes=(axis,), only_index=True),
    linear=lambda w, y, x, W, *b: w("Affine", x, w.transposed(W), *b, base_axis=1),
    dropout=lambda w, y, x, ratio: w("Dropout", x, p=ratio, seed=-1),
)


@rule("clip")
def _clip(w: Writer, y: Value, x: Value, low: float | None, high: float | None) -> str:
    if (low, high) == (0, 6):
        return w("ReLU6", x)
    raised = w.read(x) if low is None else w("MaximumScalar", x, val=low)
    return raised if high is None else w("MinimumScalar", raised, val=high)


@rule("prelu")
def _prelu(w: Writer, y: Value, x: Value, slopes: Value) -> str:
    if slopes.ndim < 2 and x.ndim > 1:
        return w("PReLU", x, slopes, base_axis=1)
    lined = w.read(slopes, ((1, *slopes.shape) + (1,) * x.ndim)[: x.ndim])
    return w("Add2", w("ReLU", x), w("Mul2", w("MinimumScalar", x, val=0.0), lined))


@rule("cast")
def _cast(w: Writer, y: Value, x: Value, dtype: str) -> str:
    if y.dtype.kind == "b":
        return w("RSubScalar", w("EqualScalar", x, val=0.0), val=1.0)
    if x.dtype.kind == "f" and y.dtype.kind != "f":
        return w("Mul2", w("Sign", x, alpha=0.0), w("Floor", w("Abs", x)))
    return w.read(x)


@rule("reshape")
def _reshape(w: Writer, y: Value, x: Value, shape: Any) -> str | Value:
    if source := w.source(x):
        view = Value("", y.shape, y.dtype)
        w.views[view] = source
        return view
    return w.read(x, y.shape)


@rule("transpose")
def _transpose(w: Writer, y: Value, x: Value, axes: Any) -> str | Value:
    return w.transposed(x) if axes == (1, 0) else w("Transpose", x, axes=axes)


@rule("tile")
def _tile(w: Writer, y: Value, x: Value, reps: Any) -> str:
    if not any(isinstance(n, Dim) for n in reps):
        return w("Tile", x, reps=reps)
    spread = [n for length in x.shape for n in (1, length)]
    copies = [n for pair in zip(reps, x.shape, strict=True) for n in pair]
    return w.reshape(w.broadcast(w.holding(w.read(x, spread), spread), copies), y.shape)


def _bounds(length: Any, start: Any, stop: Any, step: int) -> tuple[int, int, int]:
    """Return bounds that stay inside the axis, since NNabla does not clip them all."""
    ends = [start, stop]
    if not any(isinstance(n, Dim) for n in (length, *ends)):
        taken = range(length)[start:stop:step]
        start, stop = (taken.start, taken.stop) if taken else (0, 0)
        return start or (OPEN_END if step > 0 else 0), OPEN_END if stop < 0 else stop, step
    for i, end in enumerate(ends):
        if isinstance(end, Dim):  # it must be a fixed distance from the axis's end
            if not isinstance(length, Dim) or end != Dim(length.symbols, length.scale, end.offset):
                raise DependsOnBatch
            ends[i] = end.offset - length.offset if end.offset < length.offset else OPEN_END
    start, stop = (OPEN_END if end is None else end for end in ends)
    if start < -1 or (step < 0 and (start, stop) != (OPEN_END, OPEN_END)):
        raise DependsOnBatch
    return start or OPEN_END, stop, step


@rule("slice")
def _slice(w: Writer, y: Value, x: Value, slices: Any) -> str:
    flipped = tuple(axis for axis, part in enumerate(slices) if part == (None, None, -1))
    result = w("Flip", x, axes=flipped) if flipped else w.read(x)
    cut = [
        axis for axis, part in enumerate(slices) if part[:2] != (None, None) or abs(part[2]) != 1
    ]
    if not cut:
        return result
    parts = [
        _bounds(x.shape[axis], *slices[axis]) if axis in cut else (0, OPEN_END, 1)
        for axis in range(cut[0], x.ndim)
    ]
    start, stop, step = zip(*parts, strict=True)
    return w("Slice", result, start=start, stop=stop, step=step)


@rule("pad")
def _pad(w: Writer, y: Value, x: str | Value, widths: Any, mode: str, value: float) -> str:
    first = next((axis for axis, width in enumerate(widths) if any(width)), -1)
    flat, mode = sum(widths[first:], ()), "repeat" if mode == "edge" else mode
    return w("Pad", x, pad_width=flat, mode=mode, constant_value=value)


@rule("gather")
def _gather(w: Writer, y: Value, x: Value, indexes: Value, axis: int) -> str:
    length = x.shape[axis]
    if not isinstance(length, Dim) and length > _EXACT:
        raise NotInNnp(f"its float32 indexes cannot tell {length} rows apart")
    if x.kind == "parameter" and not axis and x.ndim > 1 and indexes.array is None:
        return w("Embed", indexes, x)
    wrapped: str | Value = indexes
    if indexes.array is None or (to_host(indexes.array) < 0).any():
        count = w.reshape(_size(w, y, length), (1,) * indexes.ndim)
        wrapped = w("Add2", indexes, w("Mul2", w("LessScalar", indexes, val=0.0), count))
    return w("Gather", x, wrapped, axis=axis)


@rule("size")
def _size(w: Writer, y: Value, length: Any, dtype: str = "") -> str:
    if isinstance(length, Dim):
        return w("Sum", w.ones(length), axes=(0,))
    return w("Constant", val=float(length), shape=())


@rule("arange")
def _arange(w: Writer, y: Value, length: Any, dtype: str) -> str:
    if isinstance(length, Dim):
        return w("CumSum", w.ones(length), axis=0, exclusive=True)
    return w("Arange", start=0.0, stop=float(length), step=1.0)


@rule("topk")
def _topk(w: Writer, y: Value, x: Value, k: int, axis: int, largest: bool) -> list[str]:
    slices = [(None, k if i == axis else None, 1) for i in range(x.ndim)]
    both = w.several(2, "Sort", x, axis=axis, reverse=largest, with_index=True)
    return [_slice(w, y, w.holding(name, x.shape), slices) for name in both]


@rule("matmul")
def _matmul(w: Writer, y: Value, a: Value, b: Value) -> str:
    if b.ndim == 2:
        return w("Affine", a, b, base_axis=a.ndim - 1)
    return w("BatchMatmul", w.aligned(a, y.ndim), w.aligned(b, y.ndim))


def _convolving(kind: str) -> Rule:
    return lambda w, y, *xs, dilate, groups, **window: w(
        kind, *xs, base_axis=1, dilation=dilate, group=groups, **window
    )


RULES.update(conv=_convolving("Convolution"), deconv=_convolving("Deconvolution"))


def _pooled(w: Writer, y: Value, kind: str, x: Value, *window: Any, **options: Any) -> str:
    rank = x.ndim - 2
    if rank > 3:
        raise NotInNnp("it pools over three axes at most")
    # With a kernel of 1 over the channels, one axis counts as two.
    kernel, stride, pad = (
        (first,) * (rank == 1) + part for first, part in zip((1, 1, 0), window, strict=True)
    )
    return w(kind, x, kernel=kernel, stride=stride, pad=pad, ignore_border=True, **options)


@rule("max_pool")
def _max_pool(
    w: Writer, y: Value, x: Value, ksize: Any, stride: Any, pad: Any, cover_all: bool
) -> str:
    if any(isinstance(n, Dim) for n in x.shape[2:]) and cover_all:
        raise DependsOnBatch
    axes = zip(x.shape[2:], y.shape[2:], ksize, stride, pad, strict=True)
    beyond = [max((out - 1) * s + k - n - 2 * p, 0) if cover_all else 0 for n, out, k, s, p in axes]
    if any(beyond):
        widths = [(0, more) for more in beyond]
        x = w.holding(_pad(w, y, x, widths, "constant", -math.inf), x.shape)
    return _pooled(w, y, "MaxPooling", x, ksize, stride, pad)


@rule("avg_pool")
def _avg_pool(
    w: Writer, y: Value, x: Value, ksize: Any, stride: Any, pad: Any, count_pad: bool
) -> str:
    return _pooled(w, y, "AveragePooling", x, ksize, stride, pad, including_pad=count_pad)


@rule("resize")
def _resize(w: Writer, y: Value, x: Value, size: Any, mode: str, align_corners: bool) -> str:
    if any(isinstance(n, Dim) for n in (*size, *x.shape[2:])):
        raise DependsOnBatch
    pairs = list(zip(x.shape[2:], size, strict=True))
    if mode == "bilinear":
        # For an output of length 1, NNabla would take the first cell in place of the middle.
        middles = [
            ((n - 1) // 2, n // 2 + 1, 1) if out == 1 and not align_corners else (None, None, 1)
            for n, out in pairs
        ]
        result = _slice(w, y, x, [(None, None, 1)] * 2 + middles)
        if halved := tuple(axis for axis, part in enumerate(middles, 2) if part[1]):
            result = w("Mean", result, axes=halved, keep_dims=True)
        corners = {"align_corners": align_corners, "half_pixel": not align_corners}
        return w("Interpolate", result, output_size=size, mode="linear", **corners)
    cells = [(np.arange(out) * (n / out)).astype(int) for n, out in pairs]
    kernel = tuple(max(out // n, 1) for n, out in pairs)
    repeated = [np.arange(n).repeat(k) for n, k in zip(x.shape[2:], kernel, strict=True)]
    if all(map(np.array_equal, cells, repeated)):
        return w("Unpooling", x, kernel=kernel)
    return w("Gather", w("Gather", x, w.constant(cells[0]), axis=2), w.constant(cells[1]), axis=3)


@rule("batch_norm")
def _batch_norm(
    w: Writer, y: Value, x: Value, gamma: Value, beta: Value, *moments: Value, eps: float
) -> str:
    shape = (1, x.shape[1]) + (1,) * (x.ndim - 2)
    weights = [w.read(vector, shape) for vector in (beta, gamma, *moments)]
    return w("BatchNormalization", x, *weights, axes=(1,), decay_rate=0.9, eps=eps)


@rule("layer_norm")
def _layer_norm(w: Writer, y: Value, x: Value, gamma: Value, beta: Value, eps: float) -> str:
    rank = max(x.ndim, 2)
    operands = [w.aligned(operand, rank) for operand in (x, beta, gamma)]
    result = w("LayerNormalization", *operands, batch_axis=tuple(range(rank - 1)), eps=eps)
    return result if rank == x.ndim else w.reshape(result, y.shape)


@rule("lrn")
def _lrn(w: Writer, y: Value, x: Value, n: int, k: float, alpha: float, beta: float) -> str:
    squares = w.reshape(w("Mul2", x, x), (*x.shape[:2], math.prod(x.shape[2:])))
    sums = w(
        "SumPooling", squares, kernel=(n, 1), stride=(1, 1), pad=(n // 2, 0), ignore_border=True
    )
    base = w("AddScalar", w("MulScalar", w.reshape(sums, x.shape), val=alpha), val=k)
    return w("Mul2", x, w("PowScalar", base, val=-beta))


@rule("rnn")
def _rnn(w: Writer, y: Value, x: Value, *operands: Value, cell: str, reverse: bool) -> list[str]:
    count, gates = 1 + (cell == "lstm"), {"lstm": 4, "gru": 3}.get(cell, 1)
    states, ws, bs = operands[:count], operands[count : -2 * gates], operands[-2 * gates :]
    units, rows = states[0].shape[1], (gates,) * (gates > 1)
    stack = functools.partial(w, "Stack", axis=0)
    W = w("Concatenate", stack(*ws[:gates]), stack(*ws[gates:]), axis=2)
    sums = [w("Add2", bs[k], bs[gates + k]) for k in range(2 if cell == "gru" else gates)]
    b = stack(*sums, *(bs[2::3] if cell == "gru" else ()))
    kind = cell.upper() if gates > 1 else "RNN"
    result, *last = w.several(
        1 + count,
        kind,
        w("Flip", x, axes=(0,)) if reverse else x,
        *(w.aligned(state, 4) for state in states),
        w.reshape(W, (1, *rows, units, x.shape[2] + units)),
        w.reshape(b, (1, 1, *(4,) * len(rows), units)),
        num_layers=1,
        training=True,
        **({"nonlinearity": cell} if kind == "RNN" else {}),
    )
    result = w("Flip", result, axes=(0,)) if reverse else result
    return [result, *(w.reshape(state, states[0].shape) for state in last)]


@rule("noisy")
def _noisy(w: Writer, y: Value, x: Value) -> str:
    others = [n for n in x.shape if n != BATCH]
    if len(others) < x.ndim - 1:
        raise DependsOnBatch
    noise = w("Randn", sigma=1.0, shape=(-1,) * (BATCH in x.shape) + tuple(others), seed=-1)
    return w("Add2", x, w.reshape(noise, x.shape))
