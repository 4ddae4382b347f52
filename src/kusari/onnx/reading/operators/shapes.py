"""Constants, shapes, and operators that rearrange, cut and join."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from kusari.graph import Dim, Value
from kusari.graph.lengths import is_symbolic, joint, spliced
from kusari.graph.structure import WHOLE
from kusari.onnx.reading.folding import size_of
from kusari.onnx.reading.operators.elementwise import filled
from kusari.onnx.reading.registry import CONVERTERS, Refused, choice, reads
from kusari.onnx.reading.tensors import dtype_of, is_plain
from kusari.onnx.reading.translation import Translator


def axis_of(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise Refused(f"there is no axis {axis} among {ndim}")
    return axis % ndim


def axes_of(g: Translator, axes: Any, ndim: int) -> list[int]:
    return [axis_of(axis, ndim) for axis in g.ints(axes)]


@reads("Constant")
def _constant(g: Translator, **attrs: Any) -> Any:
    ((name, value),) = attrs.items()
    dtype = {"float": np.float32, "int": np.int64}.get(name.removeprefix("value_").rstrip("s"))
    return g.constant(np.asarray(value, dtype))


@reads("ConstantOfShape")
def _constant_of_shape(g: Translator, shape: Value, value: Any = np.zeros(1, np.float32)) -> Any:  # noqa: B008
    if not is_plain(value.dtype):
        raise Refused(f"the element type {value.dtype} is not implemented")
    return filled(g, g.lengths(shape), value.reshape(()), value.dtype)


@reads("Shape")
def _shape(g: Translator, x: Value, start: int = 0, end: int | None = None) -> Any:
    return g("lengths", lengths=x.shape[start:end])


@reads("Reshape")
def _reshape(g: Translator, x: Value, shape: Value, allowzero: int = 0) -> Any:
    new = [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(g.lengths(shape))]
    if -1 in new:
        new[new.index(-1)] = g.remaining(x, [n for n in new if n != -1])
    is_fixed = not is_symbolic((x.shape, tuple(new)))
    if is_fixed and (min(new, default=0) < 0 or math.prod(new) != size_of(x)):
        raise Refused(f"the shape {x.shape} cannot become {tuple(g.ints(shape))}")
    if tuple(new) == x.shape:
        return x
    y = g("reshape", g.unshaped(x), shape=tuple(new))
    if y.kind == "result":  # a computed length may turn out to be -1
        y.shape = tuple(n if g.is_length(n) else g.symbol(y, i) for i, n in enumerate(y.shape))
    return y


@reads("Flatten")
def _flatten(g: Translator, x: Value, axis: int) -> Any:
    return g.reshape(x, (g.product(x.shape[:axis]), g.product(x.shape[axis:])))


@reads("Squeeze")
def squeeze(g: Translator, x: Value, axes: Any = None) -> Any:
    gone = axes_of(g, axes, x.ndim) or [i for i, n in enumerate(g.fixed(*x.shape)) if n == 1]
    if any(isinstance(x.shape[i], int) and x.shape[i] != 1 for i in gone):
        raise Refused(f"the axes {gone} of the shape {x.shape} do not all have length 1")
    return g.reshape(x, [n for i, n in enumerate(x.shape) if i not in gone])


@reads("Unsqueeze")
def unsqueeze(g: Translator, x: Value, axes: Any) -> Any:
    shape = list(x.shape)
    for axis in sorted(axes_of(g, axes, x.ndim + len(g.ints(axes)))):
        shape.insert(axis, 1)
    return g.reshape(x, shape)


@reads("Transpose")
def _transpose(g: Translator, x: Value, perm: Any = None) -> Any:
    axes = range(x.ndim)[::-1] if perm is None else axes_of(g, perm, x.ndim)
    if sorted(axes) != list(range(x.ndim)):
        raise Refused(f"{perm} is no order of the axes of the shape {x.shape}")
    return g.transpose(x, axes)


@reads("Concat")
def concat(g: Translator, *xs: Value, axis: int) -> Any:
    xs = tuple(x for x in xs if x.shape != (0,)) or xs[:1]  # PyTorch joins these to any shape
    return g("concat", *xs, axis=axis_of(axis, xs[0].ndim)) if len(xs) > 1 else xs[0]


@reads("Expand")
def _expand(g: Translator, x: Value, shape: Value) -> Any:
    new = []
    for n, m in itertools.zip_longest(x.shape[::-1], g.lengths(shape)[::-1], fillvalue=1):
        if isinstance(n, Dim) and isinstance(m, Dim) and n != m:
            wanted = g.size(m, np.int64)
            new += g.lengths(g("where", g("equal", wanted, 1), g.size(n, np.int64), wanted))
        else:
            new += joint((n,), (m,))
    return x if tuple(new[::-1]) == x.shape else g("broadcast", x, shape=tuple(new[::-1]))


def cut(g: Translator, x: Value, axis: int, start: Any, stop: Any) -> Any:
    """Take a part that surely lies within the axis, so that its length is known."""
    y, length = g.cut(x, axis, start, stop), g.measure("sub", stop, start)
    if y.kind == "result" and y is not x and isinstance(length, int):
        y.shape = spliced(y.shape, axis, length)
    return y


@reads("Slice")
def _slice(
    g: Translator, x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Any:
    starts, ends, slices = g.lengths(starts), g.lengths(ends), list[Any]([WHOLE] * x.ndim)
    places, steps = axes_of(g, axes, x.ndim) or range(len(starts)), g.ints(steps) or [1] * len(ends)
    for axis, start, end, step in zip(places, starts, ends, steps, strict=True):
        is_far = isinstance(end, int) and end * step > 0 and abs(end) >= 2**31 - 1
        is_open = is_far or (step > 0 and end == x.shape[axis])
        if step < 0 and isinstance(start, int) and isinstance(x.shape[axis], int):
            start = max(start, -x.shape[axis])  # where Python would take nothing
        slices[axis] = None if start == 0 and step > 0 else start, None if is_open else end, step
    return g.sliced(x, slices)


@reads("Split")
def split(
    g: Translator, x: Value, split: Any = None, axis: int = 0, num_outputs: int | None = None
) -> Any:
    axis = axis_of(axis, x.ndim)
    sizes, length, count = g.lengths(split), x.shape[axis], num_outputs or len(g.wanted)
    g.check_parts(len(sizes) or count)
    if not sizes:
        each = g.measure("div", g.measure("add", length, count - 1), count)
        sizes = [each] * (count - 1) + [g.measure("sub", length, g.measure("mul", each, count - 1))]
    ends = list(itertools.accumulate(sizes, functools.partial(g.measure, "add")))
    if not is_symbolic((length, *sizes)) and (ends[-1] != length or min(sizes) < 0):
        raise Refused(f"parts of {sizes} do not make up the length {length}")
    return tuple(cut(g, x, axis, *pair) for pair in itertools.pairwise([0, *ends]))


def _from_the_end(g: Translator, count: Any) -> Any:
    """Return the end of a slice that leaves off `count` elements."""
    if isinstance(count, int):
        return -count or None
    count = g.size(count, np.int64)
    return g.lengths(g("where", g("equal", count, 0), 2**62, g("mul", count, -1)))[0]


@reads("Pad")
def _pad(
    g: Translator, x: Value, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Any:
    choice("mode", mode, "constant", "edge", "reflect", "wrap")
    amounts, places = g.lengths(pads), axes_of(g, axes, x.ndim) or range(x.ndim)
    widths, slices = list[Any]([(0, 0)] * x.ndim), list[Any]([WHOLE] * x.ndim)
    halves = amounts[: len(places)], amounts[len(places) :]
    for axis, *pair in zip(places, *halves, strict=True):
        widths[axis] = tuple(n if g.is_length(n) else g.measure("maximum", n, 0) for n in pair)
        if widths[axis] != tuple(pair):  # a negative amount cuts
            before, after = map(functools.partial(g.measure, "sub"), widths[axis], pair)
            slices[axis] = before, _from_the_end(g, after), 1
    if mode == "constant":  # the cut may reach into the padding of the other side
        padded = g.pad(x, widths, g.number(value, 0)) if any(map(any, widths)) else x
        return g.sliced(padded, slices)
    x = g.sliced(x, slices)
    if not any(map(any, widths)):
        return x
    if mode != "wrap":
        return g.pad(x, widths, mode=mode)
    for axis, width in enumerate(widths):
        if any(width):
            length, *width = g.fixed(x.shape[axis], *width)
            g.source.tensors.check(8 * sum(width), "its padding")
            x = g.take(x, np.pad(np.arange(length), width, "wrap"), axis)
    return x


@reads("Range")
def _range(g: Translator, start: Value, limit: Value, delta: Value, stash_type: int = 1) -> Any:
    if all(map(g.follows_shapes, (start, limit, delta))):
        start, limit, delta = (g.reshape(x, ()) for x in (start, limit, delta))
    else:
        start, limit, delta = (g.constant(g.number(x), x.dtype) for x in (start, limit, delta))
    if start.dtype.kind == "f":
        span = g("sub", g.cast(limit, float), g.cast(start, float))
        count = g.cast(g("ceil", g("div", span, g.cast(delta, float))), np.int64)
    else:
        count = g("sub", limit, start)
        if delta.kind != "constant" or g.number(delta) != 1:
            count = g("div", g("add", count, g("sub", delta, g("sign", delta))), delta)
    (length,) = g.lengths(count)
    y = g.arange(length if g.is_length(length) else g.measure("maximum", length, 0))
    y = g.cast(
        y, np.promote_types(start.dtype, np.float32) if start.dtype.kind == "f" else start.dtype
    )
    y = y if delta.kind == "constant" and g.number(delta) == 1 else g("mul", y, delta)
    y = y if start.kind == "constant" and g.number(start) == 0 else g("add", y, start)
    return g.cast(y, start.dtype)


def positions(g: Translator, length: Any, axis: int, ndim: int) -> Any:
    """Return the indexes along one axis, in a shape that broadcasts."""
    return g.reshape(g.arange(length), (length, *(1,) * (ndim - 1 - axis)))


def _diagonals(g: Translator, x: Value) -> Any:
    return g("sub", g.arange(x.shape[-1]), positions(g, x.shape[-2], 0, 2))


@reads("Trilu")
def _trilu(g: Translator, x: Value, k: Any = 0, upper: int = 1) -> Any:
    operands = (k, _diagonals(g, x)) if upper else (_diagonals(g, x), k)
    return g("where", g("less_equal", *operands), x, 0)


@reads("EyeLike")
def _eye_like(g: Translator, x: Value, k: int, dtype: int = 0) -> Any:
    return g.cast(g("equal", _diagonals(g, x), k), dtype_of(dtype) if dtype else x.dtype)


@reads("DepthToSpace")
def _depth_to_space(g: Translator, x: Value, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), b = x.shape, blocksize
    c = g.measure("div", c, b * b)
    parts, axes = (
        ((b, b, c), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((c, b, b), (0, 1, 4, 2, 5, 3))
    )
    y = g.transpose(g.reshape(x, (n, *parts, h, w)), axes)
    return g.reshape(y, (n, c, g.measure("mul", h, b), g.measure("mul", w, b)))


@reads("SpaceToDepth")
def _space_to_depth(g: Translator, x: Value, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, *size), b = x.shape, blocksize
    h, w = (g.measure("div", length, b) for length in size)
    axes = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    y = g.transpose(g.reshape(x, (n, c, h, b, w, b)), axes)
    return g.reshape(y, (n, g.measure("mul", c, b * b), h, w))


CONVERTERS.update(
    Size=lambda g, x: g.size(g.product(x.shape), np.int64),
    Tile=lambda g, x, repeats: g("tile", x, reps=tuple(g.lengths(repeats))),
    Optional=lambda g, x=None, type=None: (x,),
    OptionalHasElement=lambda g, x=None: g.constant(x is not None, bool),
    OptionalGetElement=lambda g, x: x,
)
