"""Converters of the layers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kusari.graph.lengths import is_symbolic
from kusari.onnx import basics
from kusari.onnx.writer import CONVERTERS, ExportError, Writer, converts

# Each cell's operator, and the positions of ONNX's gates among Kusari's.
CELLS: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "lstm": ("LSTM", (0, 3, 1, 2), {}),
    "gru": ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "tanh": ("RNN", (0,), {"activations": ["Tanh"]}),
    "relu": ("RNN", (0,), {"activations": ["Relu"]}),
}

CONVERTERS.update(
    linear=lambda w, *xs: w("Gemm", *xs, transB=1),
    batch_norm=lambda w, *xs, eps: w("BatchNormalization", *xs, epsilon=eps),
    layer_norm=lambda w, *xs, eps: w("LayerNormalization", *xs, epsilon=eps),
)


def _window(ksize: Any, stride: Any, before: Any, after: Any) -> dict[str, Any]:
    attrs = {"kernel_shape": ksize, "strides": stride, "pads": (*before, *after)}
    if is_symbolic(tuple(attrs.values())):
        raise ExportError("its window depends on a free length. Give that axis a fixed length")
    return attrs


@converts("conv", "deconv")
def _convolution(
    w: Writer, *xs: str, stride: Any, pad: Any, dilate: Any, groups: Any, **more: Any
) -> Any:
    if is_symbolic((dilate, groups, *more.values())):
        raise ExportError(
            "its groups or size depend on a free length. Give that axis a fixed length"
        )
    window = _window(w.inputs[1].shape[2:], stride, pad, pad)
    op = "ConvTranspose" if "output_padding" in more else "Conv"
    return w(op, *xs, dilations=dilate, group=groups, **window, **more)


def _is_global(w: Writer, ksize: Any, pad: Any) -> bool:
    return ksize == w.x.shape[2:] and not any(pad)


def _pooled(w: Writer, op: str, x: str, filling: float, window: Any, **attrs: Any) -> Any:
    ksize, stride, before, after = window
    window = _window(*window)
    if any(max(widths) >= k for k, *widths in zip(ksize, before, after, strict=True)):
        # Runtimes refuse padding that is as wide as the window.
        widths = (0, 0), (0, 0), *zip(before, after, strict=True)
        x = basics.pad(w, x, widths, "constant", filling)
        window = _window(ksize, stride, [0] * len(ksize), [0] * len(ksize))
    return w(op, x, **window, **attrs)


@converts("max_pool")
def _max_pool(w: Writer, x: str, ksize: Any, stride: Any, pad: Any, cover_all: bool) -> Any:
    if _is_global(w, ksize, pad):
        return w("GlobalMaxPool", x)
    _window(ksize, stride, pad, pad)
    after = []
    for n, k, s, p in zip(w.x.shape[2:], ksize, stride, pad, strict=True):
        overhang = (k - n - 2 * p) % s if isinstance(n, int) else s - 1
        after.append(p + overhang * cover_all)
    return _pooled(w, "MaxPool", x, -math.inf, (ksize, stride, pad, after))


@converts("avg_pool")
def _average_pool(w: Writer, x: str, ksize: Any, stride: Any, pad: Any, count_pad: bool) -> Any:
    if _is_global(w, ksize, pad):
        return w("GlobalAveragePool", x)
    window = ksize, stride, pad, pad
    return _pooled(w, "AveragePool", x, 0.0, window, count_include_pad=int(count_pad))


@converts("resize")
def _resize(w: Writer, x: str, size: Any, mode: str, align_corners: bool) -> Any:
    old, nothing = w.x.shape[2:], np.zeros(0, np.float32)
    attrs: dict[str, Any] = {"mode": "linear"}
    attrs["coordinate_transformation_mode"] = "align_corners" if align_corners else "half_pixel"
    if mode == "nearest":
        attrs.update(mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        if not is_symbolic(old + size) and any(
            m % n or (m // n).bit_count() > 1 for n, m in zip(old, size, strict=True)
        ):
            for axis, (n, m) in enumerate(zip(old, size, strict=True), 2):
                # Runtimes round these positions each in their own way.
                x = w("Gather", x, (np.arange(m) * (n / m)).astype(np.int64), axis=axis)
            return x
    unused = nothing if w.opset < 13 else ""
    return w("Resize", x, unused, unused, w.lengths(w.x.shape[:2] + size), **attrs)


@converts("lrn")
def _lrn(w: Writer, x: str, n: int, k: float, alpha: float, beta: float) -> Any:
    images = x if w.x.ndim == 4 else w("Reshape", x, [0, 0, -1, 1])
    y = w("LRN", images, size=n, bias=k, alpha=alpha * n, beta=beta)
    return y if w.x.ndim == 4 else w("Reshape", y, w("Shape", x))


@converts("rnn")
def _rnn(w: Writer, x: str, *operands: str, cell: str, reverse: bool, lengths: str = "") -> Any:
    op, order, attrs = CELLS[cell]
    count = len(order)
    states, weights = operands[: -4 * count], operands[-4 * count :]

    def joined(*groups: int) -> Any:
        parts = [weights[group * count + gate] for group in groups for gate in order]
        return w.with_axes("Unsqueeze", w("Concat", *parts, axis=0), [0])

    y, *last = w(
        op,
        *(x, joined(0), joined(1), joined(2, 3), lengths),
        *(w.with_axes("Unsqueeze", state, [0]) for state in states),
        outputs=1 + len(states),
        hidden_size=w.y.shape[2],
        direction="reverse" if reverse else "forward",
        **attrs,
    )
    return w.with_axes("Squeeze", y, [1]), *(w.with_axes("Squeeze", s, [0]) for s in last)


@converts("padded_rnn")
def _padded_rnn(w: Writer, x: str, lengths: str, *operands: str, **attrs: Any) -> Any:
    lengths = w.cast(lengths, w.inputs[1].dtype, np.int32)
    y, *last = _rnn(w, x, *operands, lengths=lengths, **attrs)
    # Runtimes give zeros for the states of a sequence without any step.
    is_empty = w.with_axes("Unsqueeze", w("Equal", lengths, np.int32(0)), [1])
    return y, *(w("Where", is_empty, *pair) for pair in zip(operands, last, strict=False))
