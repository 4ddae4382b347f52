"""Products, convolution, pooling, embedding and the classification loss."""

from __future__ import annotations

from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, peek
from kusari.graph.builder import Builder
from kusari.graph.lengths import Lengths, derived, joint, spliced
from kusari.graph.operations.exact import also_exact
from kusari.graph.schema import define
from kusari.graph.structure import Value
from kusari.utils.conv import get_conv_outsize, get_deconv_outsize


def _multiplied(a: Value, b: Value) -> Lengths:
    return *joint(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]


def _convolved(x: Value, W: Value, *b: Value, stride: Any, pad: Any, dilate: Any, **_: Any) -> Any:
    axes = zip(x.shape[2:], W.shape[2:], stride, pad, dilate, strict=True)
    return x.shape[0], W.shape[0], *(derived(get_conv_outsize, *a, False, d) for *a, d in axes)


def _deconvolved(x: Any, W: Any, *b: Any, groups: int, **window: Any) -> Lengths:
    def length(n: int, k: int, s: int, p: int, d: int, more: int) -> int:
        return get_deconv_outsize(n, k, s, p, d=d) + more

    geometry = (window[key] for key in ("stride", "pad", "dilate", "output_padding"))
    axes = zip(x.shape[2:], W.shape[2:], *geometry, strict=True)
    return x.shape[0], W.shape[1] * groups, *(derived(length, *axis) for axis in axes)


def _pooled(x: Value, ksize: Any, stride: Any, pad: Any, cover_all: bool = False, **_: Any) -> Any:
    axes = zip(x.shape[2:], ksize, stride, pad, strict=True)
    return *x.shape[:2], *(derived(get_conv_outsize, *axis, cover_all) for axis in axes)


def _deconv(*xs: Any, output_padding: Any, **attrs: Any) -> Variable:
    attrs["outsize"] = _deconvolved(*xs, output_padding=output_padding, **attrs)[2:]
    return F.deconvolution_nd(*xs, **attrs)


def _avg_pool(x: Variable, count_pad: bool, **window: Any) -> Variable:
    return F.average_pooling_nd(x, pad_value=0 if count_pad else None, **window)


def _embed(g: Builder, ids: Value, W: Value, ignore_label: int | None) -> Value:
    if ignore_label is None:
        return g("gather", W, ids, axis=0)
    ignored = g("equal", ids, ignore_label)
    rows = g("gather", W, g("where", ignored, 0, ids), axis=0)
    return g("where", g.reshape(ignored, (*ids.shape, 1)), 0, rows)


def _cross_entropy(x: Variable, t: Variable, class_weight: Any = None, **attrs: Any) -> Variable:
    return F.softmax_cross_entropy(x, t, class_weight=peek(class_weight), **attrs)


def _cross_entropy_parts(
    g: Builder, x: Value, t: Value, *weight: Value, ignore_label: Any, reduce: str, normalize: bool
) -> Value:
    t = g.cast(t, np.int64)
    ignored = g("equal", t, -1 if ignore_label is None else ignore_label)
    classes = g.reshape(g.arange(x.shape[1]), (x.shape[1], *(1,) * (x.ndim - 2)))
    one_hot = g("equal", g.reshape(t, spliced(x.shape, 1, 1)), classes)
    chosen = g("where", one_hot, g("log_softmax", x, axis=1), 0)
    losses = g("mul", g.reduce("sum", chosen, (1,), False), -1)
    if weight:
        losses = g("mul", losses, g("gather", *weight, g("where", ignored, 0, t), axis=0))
    losses = g("where", ignored, 0, losses)
    if reduce == "no":
        return losses
    if normalize:
        count = g.reduce("sum", g("sub", 1, g.cast(ignored, x.dtype)), range(t.ndim), False)
    else:
        count = g("size", length=x.shape[0], dtype=x.dtype.name)
    return g("div", g.reduce("sum", losses, range(t.ndim), False), g("maximum", count, 1))


# Each factor has two axes or more.
define("matmul", "a b", "", _multiplied, also_exact(F.matmul, "matmul"), operands="promoted")
define("linear", "x W b?", "", lambda x, W, *b: (x.shape[0], W.shape[0]), F.linear)
# Windows have the same `pad` on both sides.
define("conv", "x W b?", "stride pad dilate groups", _convolved, F.convolution_nd)
define("deconv", "x W b?", "stride pad dilate groups output_padding", _deconvolved, _deconv)
define("max_pool", "x", "ksize stride pad cover_all", _pooled, F.max_pooling_nd)
define("avg_pool", "x", "ksize stride pad count_pad", _pooled, _avg_pool)
define(
    "resize",
    "x",
    "size mode align_corners",
    shape=lambda x, size, **_: (*x.shape[:2], *size),
    compute=lambda x, size, **options: F.resize_images(x, size, **options),
)
define(
    "embed",
    "ids W",
    "ignore_label",
    shape=lambda ids, W, **_: (*ids.shape, W.shape[1]),
    compute=F.embed_id,
    parts=_embed,
)
define(
    "cross_entropy",
    "x t class_weight?",
    "ignore_label reduce normalize",
    shape=lambda x, t, *weight, reduce, **_: t.shape if reduce == "no" else (),
    compute=_cross_entropy,
    parts=_cross_entropy_parts,
    operands="mixed",
)
