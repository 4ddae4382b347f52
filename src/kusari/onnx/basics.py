"""Converters of the elementwise operations, shapes and reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from kusari.graph import Dim
from kusari.graph.lengths import spliced
from kusari.onnx.writer import CONVERTERS, Converter, Writer, converts

_FAR = 2**63 - 1
_SAME_NAME = """Identity Exp Log Sqrt Erf Floor Ceil Round Sign Sin Cos Tan Sinh Cosh Relu Sigmoid
    Tanh Softplus Add Sub Mul Div Pow Equal Less Where MatMul"""
_RENAMED = {
    **{name.lower(): name for name in _SAME_NAME.split()},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "tanh")},
    **{f"logical_{name.lower()}": name for name in ("And", "Or", "Not")},
    "absolute": "Abs",
    "hard_sigmoid": "HardSigmoid",
    "elu": "Elu",
    "concat": "Concat",
}


def _direct(op: str) -> Converter:
    return lambda w, *xs, **attrs: w(op, *xs, **attrs)


def _reduction(op: str) -> Converter:
    since = 13 if op == "ReduceSum" else 18
    return lambda w, x, axes, keepdims: w.with_axes(op, x, axes, since, keepdims=int(keepdims))


def _position(op: str) -> Converter:
    return lambda w, x, axis: w.cast(w(op, x, axis=axis, keepdims=0), np.int64, np.int32)


def _extreme(op: str, keeps_first: str) -> Converter:
    def convert(w: Writer, a: str, b: str) -> Any:
        if w.opset < 12 and w.y.dtype.kind != "f":
            return w("Where", w(keeps_first, a, b), a, b)
        return w(op, a, b)

    return convert


def _softmax(op: str) -> Converter:
    def convert(w: Writer, x: str, axis: int) -> Any:
        last = w.x.ndim - 1
        if w.opset >= 13 or axis == last:
            return w(op, x, axis=axis)
        swap = [{axis: last, last: axis}.get(i, i) for i in range(w.x.ndim)]
        return w("Transpose", w(op, w("Transpose", x, perm=swap), axis=last), perm=swap)

    return convert


CONVERTERS.update(
    {op: _direct(name) for op, name in _RENAMED.items()},
    **{name.lower(): _reduction(f"Reduce{name}") for name in ("Sum", "Mean", "Max", "Min", "Prod")},
    argmax=_position("ArgMax"),
    argmin=_position("ArgMin"),
    maximum=_extreme("Max", "Greater"),
    minimum=_extreme("Min", "Less"),
    softmax=_softmax("Softmax"),
    log_softmax=_softmax("LogSoftmax"),
    fmod=lambda w, a, b: w("Mod", a, b, fmod=1),
    gelu=_direct("Gelu"),
    leaky_relu=lambda w, x, slope: w("LeakyRelu", x, alpha=slope),
    clip=lambda w, x, low, high: w("Clip", x, *("" if n is None else n for n in (low, high))),
    cast=lambda w, x, dtype: w("Cast", x, to=w.type(dtype)),
    cumsum=lambda w, x, axis: w("CumSum", x, np.int64(axis)),
    transpose=lambda w, x, axes: w("Transpose", x, perm=axes),
    broadcast=lambda w, x, shape: w("Expand", x, w.lengths(shape)),
    tile=lambda w, x, reps: w("Tile", x, w.lengths(reps)),
    lengths=lambda w, lengths: w("Identity", w.lengths(lengths)),  # others may share the original
    size=lambda w, length, dtype: w.cast(w.length(length), np.int64, dtype),
    arange=lambda w, length, dtype: w.cast(
        w("Range", *map(w.length, (0, length, 1))), np.int64, dtype
    ),
    noisy=lambda w, x: w("Add", x, w("RandomNormalLike", x)),
)


@converts("prelu")
def _prelu(w: Writer, x: str, slopes: str) -> Any:
    count = w.inputs[1].ndim
    axes = range(count, w.x.ndim - 1)
    return w("PRelu", x, w.with_axes("Unsqueeze", slopes, axes) if axes else slopes)


@converts("dropout")
def _dropout(w: Writer, x: str, ratio: float) -> Any:
    if w.opset >= 12:
        return w("Dropout", x, ratio, np.bool_(True))
    return w("Where", w("Less", w("RandomUniformLike", x), ratio), 0, w("Div", x, 1 - ratio))


@converts("reshape")
def _reshape(w: Writer, x: str, shape: tuple[Any, ...]) -> Any:
    # 0 copies the input's length and -1 is inferred, which spares most Shape nodes.
    new = [
        0 if isinstance(n, Dim) and w.x.shape[i : i + 1] == (n,) else n for i, n in enumerate(shape)
    ]
    free = [i for i, n in enumerate(new) if isinstance(n, Dim)]
    if len(free) == 1 and -1 not in new:
        new[free[0]] = -1
    return w("Reshape", x, w.lengths(new))


@converts("slice")
def _slice(w: Writer, x: str, slices: tuple[Any, ...]) -> Any:
    rows = []
    for axis, (start, stop, step) in enumerate(slices):
        if (start, stop, step) != (None, None, 1):
            first, last = (-1, -_FAR) if isinstance(step, int) and step < 0 else (0, _FAR)
            rows.append(
                (first if start is None else start, last if stop is None else stop, axis, step)
            )
    return w("Slice", x, *map(w.lengths, zip(*rows, strict=True)))


@converts("pad")
def pad(w: Writer, x: str, widths: Any, mode: str, value: float) -> Any:
    befores, afters = zip(*widths, strict=True)
    filling = [value] if mode == "constant" else []
    return w("Pad", x, w.lengths(befores + afters), *filling, mode=mode)


@converts("gather")
def _gather(w: Writer, x: str, indexes: str, axis: int) -> Any:
    dtype = w.inputs[1].dtype
    return w(
        "Gather", x, indexes if dtype == np.int32 else w.cast(indexes, dtype, np.int64), axis=axis
    )


@converts("take_along_axis")
def _take_along_axis(w: Writer, x: str, indexes: str, axis: int) -> Any:
    operands = [x, w.cast(indexes, w.inputs[1].dtype, np.int64)]
    for i, (value, other) in enumerate([w.inputs, w.inputs[::-1]]):
        if spliced(w.y.shape, axis, value.shape[axis]) != value.shape:  # it cannot broadcast
            operands[i] = w("Expand", operands[i], w.lengths(spliced(other.shape, axis, 1)))
    return w("GatherElements", *operands, axis=axis)


@converts("topk")
def _topk(w: Writer, x: str, k: Any, axis: int, largest: bool) -> Any:
    values, positions = w("TopK", x, w.lengths([k]), outputs=2, axis=axis, largest=int(largest))
    return values, w.cast(positions, np.int64, np.int32)
