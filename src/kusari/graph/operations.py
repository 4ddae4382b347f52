"""The operations of a `Graph`, each defined by how Kusari's functions compute it.

An entry of `OPERATIONS` takes a node's inputs by position and its attributes by keyword. Axes are
never negative. The float operands of one node share a dtype. Operands broadcast as in NumPy, and a
number is a 0-d constant. Images are ``(batch, channels, *space)``.

Elementwise
    The names in `UNARY`, and ``silu``, ``softplus``, ``hard_sigmoid`` among them, take ``x``.
    ``gelu(x; approximate)``, ``elu(x; alpha)``, ``leaky_relu(x; slope)``, ``clip(x; low, high)``
    with None for no bound, ``prelu(x, slopes)`` with slopes of the shape of x's axes from 1 on,
    and ``cast(x; dtype)``. The names in `BINARY` take ``a, b``; ``equal`` and ``less`` give bools,
    which ``where(condition, a, b)`` reads.
Shapes
    ``reshape(x; shape)``, where -1 occurs only for a length that no `Dim` describes.
    ``transpose(x; axes)``, ``broadcast(x; shape)``, ``tile(x; reps)``, ``concat(*xs; axis)``.
    ``slice(x; slices)`` has Python's ``(start, stop, step)`` for every axis: the ends may be None,
    negative or too large. ``pad(x; widths, mode, value)`` has ``(before, after)`` for every axis,
    and the modes ``constant``, ``edge`` and ``reflect``. ``gather(x, indexes; axis)`` is NumPy's
    ``take``. ``size(; length, dtype)`` is that length as a 0-d array, and ``arange(; length,
    dtype)`` counts up to it.
Reductions
    The names in `REDUCTIONS` take ``(x; axes, keepdims)``, with at least one axis. ``argmax``,
    ``argmin``, ``cumsum``, ``softmax`` and ``log_softmax`` take ``(x; axis)``.
    ``topk(x; k, axis, largest)`` gives values and int32 positions.
Layers
    ``matmul(a, b)`` of two or more axes each, and ``linear(x, W[, b])`` of a matrix x.
    ``conv(x, W[, b]; stride, pad, dilate, groups)`` and ``deconv(x, W[, b]; stride, pad, dilate,
    groups, output_padding)`` have the same `pad` on both sides.
    ``max_pool(x; ksize, stride, pad, cover_all)``, ``avg_pool(x; ksize, stride, pad, count_pad)``.
    ``resize(x; size, mode, align_corners)`` as `resize_images`.
    ``batch_norm(x, gamma, beta, mean, var; eps)`` with vectors for axis 1,
    ``layer_norm(x, gamma, beta; eps)`` over the last axis, ``lrn(x; n, k, alpha, beta)``.
    ``rnn(x, h[, c], *ws, *bs; cell, reverse)`` is one direction of one layer, over x of ``(time,
    batch, features)``. It gives ``y, h[, c]``. `cell` is ``lstm``, ``gru``, ``tanh`` or ``relu``,
    and the weights stand as in `n_step_lstm` and its relatives.
Random
    ``dropout(x; ratio)``, and ``noisy(x)``, which adds standard normal noise.
Anything else
    ``custom`` has no entry: see `Node.foreign`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable
from kusari.functions.composition import along
from kusari.functions.noise.dropping import Dropout
from kusari.functions.rnn.layer import RecurrentLayer
from kusari.utils import force_array
from kusari.utils.conv import get_deconv_outsize

WHOLE = (None, None, 1)
UNARY = (
    *("identity", "absolute", "exp", "log", "sqrt", "erf", "floor", "ceil", "sign"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arctanh"),
    *("relu", "sigmoid", "tanh", "silu", "softplus", "hard_sigmoid"),
)
BINARY: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "maximum": F.maximum,
    "minimum": F.minimum,
    "fmod": F.fmod,
    "equal": lambda a, b: force_array(a.array == b.array),
    "less": lambda a, b: force_array(a.array < b.array),
}
REDUCTIONS = ("sum", "mean", "max", "min", "prod")


def _reduction(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda x, axes, keepdims: function(x, axes, keepdims=keepdims)


def _pad(x: Variable, widths: Any, mode: str, value: float) -> Variable:
    return F.pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))


def _where(condition: Variable, a: Variable, b: Variable) -> Variable:
    shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
    if a.dtype.kind != "f":
        return Variable(a.xp.where(condition.array, a.array, b.array), requires_grad=False)
    return F.where(*(F.broadcast_to(x, shape) for x in (condition, a, b)))


def _deconv(x: Any, W: Any, b: Any = None, *, output_padding: Any, **attrs: Any) -> Variable:
    geometry = x.shape[2:], W.shape[2:], attrs["stride"], attrs["pad"], attrs["dilate"]
    outsize = [
        get_deconv_outsize(n, k, s, p, d=d) + more
        for n, k, s, p, d, more in zip(*geometry, output_padding, strict=True)
    ]
    return F.deconvolution_nd(x, W, b, outsize=outsize, **attrs)


def _rnn(x: Variable, *operands: Variable, cell: str, reverse: bool) -> tuple[Variable, ...]:
    steps, batch, features = x.shape
    layer = RecurrentLayer(cell, (batch,) * steps, reverse)
    y, *states = layer.apply((x.reshape(steps * batch, features), *operands))
    return y.reshape(steps, batch, y.shape[1]), *states


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(F, name) for name in UNARY},
    **BINARY,
    **{name: _reduction(getattr(F, name)) for name in REDUCTIONS},
    **{
        name: getattr(F, name)
        for name in (
            *("gelu", "elu", "leaky_relu", "prelu", "reshape", "transpose", "tile", "topk"),
            *("argmax", "argmin", "cumsum", "softmax", "log_softmax", "matmul", "linear"),
        )
    },
    "clip": lambda x, low, high: F.clip(x, low, high),
    "cast": lambda x, dtype: F.cast(x, dtype),
    "where": _where,
    "broadcast": F.broadcast_to,
    "concat": lambda *xs, axis: F.concat(xs, axis),
    "slice": lambda x, slices: x[tuple(slice(*part) for part in slices)],
    "pad": _pad,
    "gather": lambda x, indexes, axis: x[along(axis, indexes.array)],
    "size": lambda length, dtype: np.array(length, dtype),
    "arange": lambda length, dtype: np.arange(length, dtype=dtype),
    "conv": F.convolution_nd,
    "deconv": _deconv,
    "max_pool": F.max_pooling_nd,
    "avg_pool": lambda x, count_pad, **window: F.average_pooling_nd(
        x, pad_value=0 if count_pad else None, **window
    ),
    "resize": lambda x, size, **options: F.resize_images(x, size, **options),
    "batch_norm": F.fixed_batch_normalization,
    "layer_norm": F.layer_normalization,
    "lrn": F.local_response_normalization,
    "rnn": _rnn,
    "dropout": lambda x, ratio: Dropout(ratio).apply((x,)),
    "noisy": lambda x: x + x.xp.asarray(x.xp.random.standard_normal(x.shape), x.dtype),
}
