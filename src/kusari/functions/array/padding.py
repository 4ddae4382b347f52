"""Extending arrays beyond their edges."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, as_variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.broadcasting import broadcast_to
from kusari.functions.array.indexing import GetItem
from kusari.functions.array.joining import concat
from kusari.functions.array.selection import take_along_axis
from kusari.functions.array.shapes import cast, transpose
from kusari.functions.checks import check_floats
from kusari.functions.composition import Grads, along
from kusari.functions.math import extrema, sums
from kusari.functions.shared_docs import ELEMENTWISE
from kusari.kernels import layout
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import at_least_float32, cast_like

__all__ = ["pad"]


_STATISTICS = ("maximum", "mean", "median", "minimum")
_COPYING = ("edge", "reflect", "symmetric", "wrap")


def _pairs(value: Any, ndim: int) -> list[Any]:
    """Return a (before, after) pair for each axis."""
    try:
        return list(np.broadcast_to(value, (ndim, 2)).tolist())
    except ValueError:
        raise ValueError(
            f"{value} is not a number, a (before, after) pair, or a pair for each of {ndim} axes."
        ) from None


class Pad(Op):
    """Pads with constants or with copies of elements."""

    def __init__(self, pad_width: Any, mode: Any, **keywords: Any) -> None:
        self.pad_width, self.mode, self.keywords = pad_width, mode, keywords

    def check(self, x: Array) -> None:
        check_floats(x)

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.pad_bw = _pairs(self.pad_width, x.ndim)
        if not x.ndim:
            return (x,)
        value = self.keywords.get("constant_values", 0)
        plain = np.isscalar(value) and self.keywords.keys() <= {"constant_values"}
        if x.size and np.min(self.pad_bw) >= 0 and np.asarray(self.pad_bw).dtype.kind == "i":
            if self.mode == "constant" and plain:
                return (self._padded(x, value),)
            if self.mode in _COPYING and not self.keywords:
                return (self._padded(x, None),)
        return (get_array_module(x).pad(x, self.pad_bw, self.mode, **self.keywords),)

    def _padded(self, x: Array, value: float | None) -> Array:
        """Unlike NumPy's pad, keep the order of the axes in memory, such as channels-last."""
        spans = list(zip(self.pad_bw, x.shape, strict=True))
        y = layout.empty_like(x, tuple(n + sum(width) for width, n in spans))
        layout.assign(y[tuple(slice(start, start + n) for (start, _), n in spans)], x)
        for axis, (width, n) in enumerate(spans):
            for border in (slice(width[0]), slice(width[0] + n, None)) if any(width) else ():
                if value is None:
                    sources = width[0] + np.pad(np.arange(n), width, self.mode)[border]
                    y[along(axis, border)] = y[along(axis, sources)]
                else:
                    y[along(axis, border)] = value
        return y

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        if callable(self.mode):
            raise NotImplementedError("pad cannot differentiate a mode that is a function.")
        spans = list(zip(self.pad_bw, self.inputs[0].shape, strict=True))
        if self.mode in ("constant", "empty"):
            return (GetItem(tuple(slice(start, start + n) for (start, _), n in spans)).on(gy),)
        gx = at_least_float32(gy)
        for axis, (width, length) in enumerate(spans):
            if any(width):
                gx = _Fold(axis, width, length, self.mode).on(gx)
        return (cast_like(gx, gy),)

    def to_graph(self, g: Any, x: Any) -> Any:
        widths, mode = self.pad_bw, self.mode
        if mode == "constant":
            values = np.broadcast_to(self.keywords.get("constant_values", 0), (x.ndim, 2))
            if len(np.unique(values)) == 1:
                return g.pad(x, widths, float(values[0, 0]))
            for axis, side in np.ndindex(values.shape):
                one = np.zeros((x.ndim, 2), int)
                one[axis, side] = widths[axis][side]
                x = g.pad(x, one.tolist(), float(values[axis, side]))
            return x
        short = all(max(width) < n for width, n in zip(widths, x.shape, strict=True) if any(width))
        if mode == "edge" or (mode == "reflect" and short):
            return g.pad(x, widths, mode=mode)
        if mode not in ("reflect", "symmetric", "wrap"):
            return None
        for axis, width in enumerate(widths):
            if any(width):
                x = g.take(x, np.pad(np.arange(x.shape[axis]), width, mode), axis)
        return x


class _Fold(Op):
    """Add the border of one axis onto the elements that it copied."""

    def __init__(self, axis: int, width: Sequence[int], length: int, mode: Any) -> None:
        self.axis, self.start, self.length = axis, width[0], length
        self.sources = np.pad(np.arange(length), width, mode)

    def forward(self, inputs: Arrays) -> Arrays:
        (gy,) = inputs
        stop = self.start + self.length
        inside = gy[along(self.axis, slice(self.start, stop))]
        gx = layout.empty_like(inside, inside.shape)
        layout.assign(gx, inside)
        for i in itertools.chain(range(self.start), range(stop, len(self.sources))):
            gx[along(self.axis, int(self.sources[i]))] += gy[along(self.axis, i)]
        return (gx,)

    def vjp(self, needs: Sequence[int], g: Any) -> Grads:
        return (GetItem(along(self.axis, self.sources)).on(g),)


def _statistic(x: Variable, mode: str) -> Variable:
    """Reduce the last axis to length 1."""
    if mode == "median":
        middle = peek(x).argsort()[..., (x.shape[-1] - 1) // 2 : x.shape[-1] // 2 + 1]
        x = take_along_axis(x, middle, -1)
    reduce: Any = {"maximum": extrema.max, "minimum": extrema.min}.get(mode, sums.mean)
    return reduce(x, -1, keepdims=True)


def _with_statistics(x: Variable, width: Any, spans: Any, mode: Any) -> Variable:
    """Pad the last axis with a statistic of the `spans` elements nearest to each end."""
    before, after = (
        broadcast_to(_statistic(part, mode), (*x.shape[:-1], n))
        for part, n in zip((x[..., : spans[0]], x[..., -spans[1] :]), width, strict=True)
    )
    return concat([before, x, after], -1)


def _with_slopes(x: Variable, width: Any, ends: Any, mode: Any) -> Variable:
    """Pad the last axis with a ramp or an odd reflection.

    Both are linear in the first element, the last, and one mirrored element, so padding three
    indicator vectors yields the weights.
    """
    positions = np.arange(x.shape[-1])
    first, last = positions == 0, (positions == positions[-1]) & (positions > 0)
    ramp = mode == "linear_ramp"
    options: Any = {} if ramp else {"reflect_type": "odd"}

    def weights(indicator: Array, **more: Any) -> Array:
        return x.xp.asarray(np.pad(indicator * 1.0, width, mode, **options, **more), x.dtype)

    mirrored = x[..., np.pad(positions, width, "edge" if ramp else mode)]
    y = mirrored * weights(~(first | last)) + x[..., :1] * weights(first)
    y += x[..., -1:] * weights(last)
    return y + weights(0 * positions, end_values=ends) if ramp else y


@shares(ELEMENTWISE)
def pad(x: Operand, pad_width: Any, mode: Any, **keywords: Any) -> Variable:
    """Pad like ``numpy.pad``, with its modes and keywords.

    Args:
        pad_width: A number, a (before, after) pair, or a pair for each axis.
        mode: "constant", "edge", "reflect", "symmetric", "wrap", "linear_ramp", "maximum", "mean",
            "median" or "minimum".
        **keywords: Those of the mode, such as ``constant_values``.

    Returns:
        A new array, longer on each axis by its two widths.

    >>> pad(np.array([1.0, 2.0, 3.0]), (2, 0), "reflect")
    variable([3., 2., 1., 2., 3.])
    """
    extend: Callable[..., Variable]
    if mode in _STATISTICS:
        extend, option = _with_statistics, keywords.pop("stat_length", None)
        option = x.size if option is None else option
    elif mode == "linear_ramp":
        extend, option = _with_slopes, keywords.pop("end_values", 0)
    elif mode in ("reflect", "symmetric") and keywords.get("reflect_type") == "odd":
        extend, option = _with_slopes, 0
        del keywords["reflect_type"]
    else:
        return Pad(pad_width, mode, **keywords).apply((x,))[0]
    if keywords:
        raise ValueError(f"Mode {mode!r} does not take the keywords {list(keywords)}.")
    check_floats(x)
    y: Variable = at_least_float32(as_variable(x))
    for width, pair in zip(_pairs(pad_width, x.ndim), _pairs(option, x.ndim), strict=True):
        y = transpose(y, (*range(1, x.ndim), 0))
        y = extend(y, width, pair, mode) if any(width) else y
    return cast(y, x.dtype)
