"""Convolution and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, as_variable, peek
from kusari.graph import Value
from kusari.graph.lengths import is_symbolic
from kusari.graph.replay import to_host
from kusari.graph.structure import WHOLE
from kusari.onnx.reading.operators.elementwise import filled
from kusari.onnx.reading.operators.indexing import scattered
from kusari.onnx.reading.operators.reductions import norm, root
from kusari.onnx.reading.registry import CONVERTERS, Refused, choice, reads, runs
from kusari.onnx.reading.translation import Translator

Ints = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    ksize: Ints
    stride: Ints
    dilate: Ints
    before: Ints
    after: Ints

    @classmethod
    def of(cls, ksize: Any, strides: Any = None, dilations: Any = None, pads: Any = None) -> Window:
        n = len(ksize)
        pads = tuple(pads or (0,) * 2 * n)
        window = cls(tuple(ksize), strides or (1,) * n, dilations or (1,) * n, pads[:n], pads[n:])
        fits = {len(part) for part in vars(window).values()} == {n}
        if not fits or min(window.stride + window.dilate, default=0) < 1:
            raise Refused(f"the strides, dilations or pads do not suit a window of {ksize}")
        return window

    @property
    def reach(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.ksize, self.dilate, strict=True)]

    @property
    def widths(self) -> list[tuple[int, int]]:
        return [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)]

    def padded_by(self, totals: Sequence[int], more_after: bool) -> Window:
        halves = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        return replace(self, before=halves[not more_after], after=halves[more_after])

    def counts(self, size: Ints, ceil_mode: int = 0) -> list[int]:
        """Count the windows along each axis. None starts in the padding after the end."""
        counts = []
        for n, k, s, p, q in zip(
            size, self.reach, self.stride, self.before, self.after, strict=True
        ):
            count = (n + p + q - k + (s - 1) * ceil_mode) // s + 1
            counts.append(count - (ceil_mode and (count - 1) * s >= n + p))
        return counts

    def covering(self, size: Ints, ceil_mode: int) -> Window:
        """Return the window with as much padding at the ends as the last positions take."""
        axes = zip(
            size, self.reach, self.stride, self.before, self.counts(size, ceil_mode), strict=True
        )
        return replace(self, after=tuple(max((c - 1) * s + k - n - p, 0) for n, k, s, p, c in axes))

    def taps(self, counts: Sequence[int]) -> Iterator[list[tuple[Any, Any, int]]]:
        """Yield, for each place in the window, the slices of a padded input that it sees."""
        for place in np.ndindex(self.ksize):
            axes = zip(place, self.dilate, self.stride, counts, strict=True)
            yield [WHOLE, WHOLE, *((i * d, i * d + (c - 1) * s + 1, s) for i, d, s, c in axes)]


def _window(
    g: Translator, x: Value, ksize: Any, auto_pad: str = "NOTSET", **geometry: Any
) -> Window:
    choice("auto_pad", auto_pad, "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    window = Window.of(ksize, **geometry)
    if x.ndim != len(ksize) + 2:
        raise Refused(f"a window of {tuple(ksize)} does not suit the shape {x.shape}")
    if auto_pad in ("NOTSET", ""):
        return window
    totals = [
        0 if auto_pad == "VALID" else max(k - (s > 1 and (g.fixed(n)[0] - 1) % s) - 1, 0)
        for n, k, s in zip(x.shape[2:], window.reach, window.stride, strict=True)
    ]
    return window.padded_by(totals, auto_pad == "SAME_UPPER")


@reads("Conv")
def conv(
    g: Translator,
    x: Value,
    W: Value,
    *b: Value,
    group: int,
    kernel_shape: Any = None,
    **geometry: Any,
) -> Any:
    is_same = geometry["auto_pad"].startswith("SAME")
    window = _window(g, x, g.fixed(*W.shape[2:]) if is_same else W.shape[2:], **geometry)
    if not is_symbolic((x.shape[1], W.shape[1])) and x.shape[1] != W.shape[1] * group:
        raise Refused(f"weights of {W.shape} in {group} groups do not suit the shape {x.shape}")
    pad = window.before
    if window.before != window.after:
        x, pad = g.pad(x, window.widths), (0,) * len(pad)
    return g("conv", x, W, *b, stride=window.stride, pad=pad, dilate=window.dilate, groups=group)


@reads("ConvTranspose")
def _conv_transpose(
    g: Translator,
    x: Value,
    W: Value,
    *b: Value,
    group: int,
    auto_pad: str,
    output_padding: Any = None,
    output_shape: Any = None,
    kernel_shape: Any = None,
    **geometry: Any,
) -> Any:
    window = Window.of(g.fixed(*W.shape[2:]), **geometry)
    zeros = (0,) * len(window.ksize)
    more = output_padding or zeros
    if output_shape or auto_pad.startswith("SAME"):
        totals = [k + m - s for k, m, s in zip(window.reach, more, window.stride, strict=True)]
        if output_shape:
            axes = zip(
                totals,
                g.fixed(*x.shape[2:]),
                window.stride,
                output_shape[-len(more) :],
                strict=True,
            )
            totals = [total + n * s - out for total, n, s, out in axes]
        more = tuple(m - min(total, 0) for m, total in zip(more, totals, strict=True))
        window = window.padded_by([max(total, 0) for total in totals], auto_pad == "SAME_UPPER")
    attrs = {"stride": window.stride, "dilate": window.dilate, "groups": group}
    if window.before == window.after and all(map(int.__lt__, more, window.stride)):
        return g("deconv", x, W, *b, pad=window.before, output_padding=more, **attrs)
    y = g("deconv", x, W, pad=zeros, output_padding=zeros, **attrs)
    y = g.pad(y, replace(window, before=zeros, after=more).widths) if any(more) else y
    y = g.sliced(y, [(p or None, -q or None, 1) for p, q in window.widths])
    return g("add", y, g.reshape(b[0], (-1, *(1,) * len(more)))) if b else y


def _pooled(g: Translator, op: str, x: Value, window: Window, **attrs: Any) -> Any:
    return g(op, x, ksize=window.ksize, stride=window.stride, pad=window.before, **attrs)


def _unpadded(window: Window) -> Window:
    return window.padded_by([0] * len(window.ksize), True)


def _taps(g: Translator, padded: Value, window: Window) -> list[Value]:
    g.check_parts(math.prod(window.ksize))
    counts = _unpadded(window).counts(g.fixed(*padded.shape[2:]))
    return [g.sliced(padded, slices) for slices in window.taps(counts)]


@reads("MaxPool")
def _max_pool(
    g: Translator,
    x: Value,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    storage_order: int = 0,
    **geometry: Any,
) -> Any:
    window, dtype = _window(g, x, kernel_shape, **geometry), x.dtype
    x = x if dtype.kind == "f" else g.cast(x, np.float32)
    is_dense = max(window.dilate) == 1 and not any(g.wanted[1:])
    axes = zip(window.ksize, window.stride, window.before, strict=True)
    if (
        is_dense
        and window.before == window.after
        and (not ceil_mode or all(s + p <= k for k, s, p in axes))
    ):
        return g.cast(_pooled(g, "max_pool", x, window, cover_all=bool(ceil_mode)), dtype)
    window = window.covering(g.fixed(*x.shape[2:]), 1) if ceil_mode else window
    padded = g.pad(x, window.widths, -math.inf)
    if is_dense:
        return g.cast(_pooled(g, "max_pool", padded, _unpadded(window), cover_all=False), dtype)
    y, *others = _taps(g, padded, window)
    if not any(g.wanted[1:]):
        return g.cast(functools.reduce(functools.partial(g, "maximum"), others, y), dtype)
    order = (0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1])
    numbers = g.reshape(g.arange(g.product(x.shape)), [x.shape[axis] for axis in order])
    places, *other_places = _taps(g, g.pad(g.transpose(numbers, order), window.widths, -1), window)
    for other, place in zip(others, other_places, strict=True):
        is_better = g("logical_or", g("less", y, other), g("less", places, 0))
        y, places = g("where", is_better, other, y), g("where", is_better, place, places)
    return g.cast(y, dtype), places


def _window_means(g: Translator, x: Value, window: Window) -> Any:
    """Average over each window, with the padding counted as zeros."""
    if window.before != window.after or max(window.dilate) > 1:
        x, window = g.pad(x, window.widths), _unpadded(window)
    if max(window.dilate) == 1:
        return _pooled(g, "avg_pool", x, window, count_pad=True)
    total = functools.reduce(functools.partial(g, "add"), _taps(g, x, window))
    return g("div", total, math.prod(window.ksize))


@reads("AveragePool")
def _average_pool(
    g: Translator,
    x: Value,
    kernel_shape: Ints,
    count_include_pad: int,
    ceil_mode: int = 0,
    **geometry: Any,
) -> Any:
    window = _window(g, x, kernel_shape, **geometry)
    full = (
        window.covering(g.fixed(*x.shape[2:]), 1)
        if ceil_mode and max(window.stride) > 1
        else window
    )
    overhang = tuple(max(n - m, 0) for n, m in zip(full.after, window.after, strict=True))
    if not any(overhang) and (count_include_pad or not any(full.before + full.after)):
        return _window_means(g, x, full)
    if not any(overhang) and full.before == full.after and max(window.dilate) == 1:
        return _pooled(g, "avg_pool", x, full, count_pad=False)
    counted, rest = filled(g, (1, 1, *x.shape[2:]), 1, x.dtype), full
    if count_include_pad:
        if max(window.dilate) > 1:
            raise Refused(
                "the standard's examples and onnxruntime disagree on what count_include_pad "
                "means for a dilated window that hangs over the padding"
            )
        inside = tuple(map(min, full.after, window.after))
        counted = g.pad(counted, replace(window, after=inside).widths, 1.0)
        rest = replace(_unpadded(window), after=overhang)
    return g("div", _window_means(g, x, full), _window_means(g, counted, rest))


@reads("LpPool")
def _lp_pool(
    g: Translator, x: Value, kernel_shape: Ints, p: int, ceil_mode: int = 0, **geometry: Any
) -> Any:
    window = _window(g, x, kernel_shape, **geometry)
    window = window.covering(g.fixed(*x.shape[2:]), 1) if ceil_mode else window
    means = _window_means(g, g("pow", g("absolute", g.widened(x)), p), window)
    return g.cast(root(g, g("mul", means, math.prod(kernel_shape)), p), x.dtype)


CONVERTERS.update(
    GlobalAveragePool=lambda g, x: g.reduce("mean", x, range(2, x.ndim)),
    GlobalMaxPool=lambda g, x: g.reduce("max", x, range(2, x.ndim)),
    GlobalLpPool=lambda g, x, p: g.cast(norm(g, g.widened(x), p, range(2, x.ndim)), x.dtype),
)


@runs("MaxUnpool", shaped_by=(2,))
def _max_unpool(
    x: Variable, places: Variable, shape: Any = None, *, kernel_shape: Ints, **geometry: Any
) -> Any:
    window = Window.of(kernel_shape, **geometry)
    axes = zip(x.shape[2:], window.ksize, window.stride, window.before, window.after, strict=True)
    natural = (*x.shape[:2], *((n - 1) * s + k - p - q for n, k, s, p, q in axes))
    shape = natural if shape is None else tuple(to_host(shape).tolist())
    zeros = as_variable(x.xp.zeros(math.prod(shape), x.dtype))
    return scattered(zeros, [peek(places).ravel()], x).reshape(shape)


@runs("Col2Im", shaped_by=(1, 2))
def _col2im(x: Variable, image_shape: Variable, block_shape: Variable, **geometry: Any) -> Any:
    size = tuple(to_host(image_shape).tolist())
    window = Window.of(to_host(block_shape).tolist(), **geometry)
    padded = [n + p + q for n, (p, q) in zip(size, window.widths[2:], strict=True)]
    pixels = x.xp.arange(math.prod(padded)).reshape(1, 1, *padded)
    taps = window.taps(window.counts(size))
    places = x.xp.concatenate([pixels[tuple(slice(*s) for s in tap)].ravel() for tap in taps])
    columns = x.reshape(len(x), x.shape[1] // math.prod(window.ksize), len(places))
    zeros = x.xp.zeros((*columns.shape[:2], pixels.size), x.dtype)
    y = F.scatter_add(zeros, (..., places), columns).reshape(*columns.shape[:2], *padded)
    return y[(..., *(slice(p, p + n) for n, p in zip(size, window.before, strict=True)))]
