"""What convolution and pooling nodes share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from kusari.autograd import Operand
from kusari.functions.checks import check_ndim
from kusari.kernels.windows import Windows
from kusari.utils.array import Array
from kusari.utils.conv import get_deconv_outsize
from kusari.utils.type_check import InvalidType

Function = TypeVar("Function", bound=Callable[..., Any])
_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def check_images(x: Operand, ndim: int) -> None:
    check_ndim("x", x, ndim + 2, f"(batch, channels, {_AXES.get(ndim, '...')})")


def check_fits(x: Array, windows: Windows) -> None:
    if min(windows.out_size) < 1:
        raise InvalidType(
            f"No window of size {windows.ksize} with dilate={windows.dilate} fits in x {x.shape} "
            f"with pad={windows.pad}. Use a larger input, more padding or fewer strided layers."
        )


def component(name: str, axis: int) -> Any:
    """Return a property for one axis of the tuple attribute `name`, as ``sy`` is of ``stride``."""

    def get(self: Any) -> Any:
        values = getattr(self, name)
        return None if values is None else values[axis]

    def set(self: Any, value: Any) -> None:
        values = list(getattr(self, name, None) or (None, None))
        values[axis] = value
        setattr(self, name, tuple(values))

    return property(get, set)


class Planar:
    """The names that Chainer's two-dimensional nodes give to the parts of their geometry."""

    sy, sx = component("stride", 0), component("stride", 1)
    ph, pw = component("pad", 0), component("pad", 1)


def spatial_axes(name: str, x: Any, ndim: int | None = None) -> int:
    """Count the axes of `x` after batch and channels; require `ndim` of them, if given."""
    found: int = x.ndim - 2
    if found < 1 or ndim not in (None, found):
        wanted = _AXES.get(ndim or 0, "...")
        raise ValueError(f"{name} takes (batch, channels, {wanted}), but x has shape {x.shape}.")
    return found


def of_rank(function: Function, ndim: int) -> Function:
    """Return a function ``name_nd`` as ``name_2d`` or the like, which takes only that rank."""
    name = f"{function.__name__[:-2]}{ndim}d"

    @functools.wraps(function)
    def checked(x: Operand, *args: Any, **kwargs: Any) -> Any:
        spatial_axes(name, x, ndim)
        return function(x, *args, **kwargs)

    checked.__name__ = checked.__qualname__ = name  # by which it is also pickled
    axes = ("length",) if ndim == 1 else ("depth", "height", "width")[-ndim:]
    # The examples are on images.
    text = inspect.getdoc(function) or ""
    text = text if ndim == 2 else text.partition("\n\n>>>")[0]
    for stem, prefix in ("*size", ""), ("*ksize", "kernel "), ("*out_size", "out "):
        text = text.replace(stem, ", ".join(prefix + axis for axis in axes))
    checked.__doc__ = text.replace(function.__name__, name)
    return cast(Function, checked)


def convolution_in_graph(g: Any, node: Any, groups: int, x: Any, *weights: Any) -> Any:
    """Add a convolution over `node`'s windows, where `cover_all` is padding at the ends."""
    if node.cover_all and max(node.stride) > 1:
        x = g.pad(x, [(0, 0), (0, 0), *((0, s - 1) for s in node.stride)])
    window = {"stride": node.stride, "pad": node.pad, "dilate": node.dilate}
    return g("conv", x, *weights, groups=groups, **window)


def deconvolution_in_graph(g: Any, size: Any, x: Any, W: Any, *b: Any, **attrs: Any) -> Any:
    """Add a deconvolution, and cut it down where `size` is less than its natural size."""
    axes = size, x.shape[2:], W.shape[2:], attrs["stride"], attrs["pad"], attrs["dilate"]
    more = [
        int(out - get_deconv_outsize(n, k, s, p, d=d))
        for out, n, k, s, p, d in zip(*axes, strict=True)
    ]
    y = g("deconv", x, W, *b, output_padding=tuple(max(n, 0) for n in more), **attrs)
    return g.sliced(y, [(None, n if n < 0 else None, 1) for n in (0, 0, *more)])
