"""Operations that drop random elements during training."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from kusari.autograd import Op, Operand, Variable, as_variable, peek
from kusari.autograd.function_node import Arrays
from kusari.autograd.hook_table import replayed_whole
from kusari.backend import get_array_module
from kusari.configuration import config
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.array.selection import Where
from kusari.functions.array.shapes import reshape
from kusari.functions.checks import check_floats, check_ndim, check_shape
from kusari.functions.composition import Grads
from kusari.functions.connection.dense import linear
from kusari.functions.math.products import matmul
from kusari.functions.shared_docs import ELEMENTWISE
from kusari.kernels import dropout as kernels
from kusari.kernels import elementwise
from kusari.utils import argument, force_array
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares
from kusari.utils.dtypes import cast_like

__all__ = ["dropout", "simplified_dropconnect", "zoneout"]

_RETIRED_TRAIN = "In place of train=, use `with using_config('train', ...)`."


def check_ratio(ratio: float) -> None:
    if not 0 <= ratio < 1:
        raise ValueError(f"The ratio of dropped elements must lie in [0, 1), but is {ratio}.")


def _native_bits(xp: Any, shape: Shape, ratio: float) -> Array | None:
    draws = math.prod(shape)
    if xp is np and 0 <= ratio < 1 and kernels.is_worth_drawing_natively(draws):
        return kernels.from_global_stream(kernels.draw_survivors, draws, float(ratio))
    return None


def survivors(xp: Any, shape: Shape, ratio: float) -> Array:
    """Draw a bool array in which each element is false with probability `ratio`."""
    bits = _native_bits(xp, shape, ratio)
    if bits is None:
        return xp.asarray(xp.random.random_sample(shape) >= ratio)
    return kernels.unpacked(bits, shape)


class Dropout(Op):
    """Attributes: `mask`, the factor of each element; drawn in `forward` unless it is given."""

    fresh_grads = True
    _bits: Any = None  # of the survivors, which stand for `mask` until someone reads it
    _drawn_for: tuple[Shape, Any]

    def __init__(
        self, dropout_ratio: float, mask: Array | None = None, return_mask: bool = False
    ) -> None:
        check_ratio(dropout_ratio)
        self.dropout_ratio, self.return_mask = dropout_ratio, return_mask
        if mask is not None:
            self.mask = peek(mask)

    @functools.cached_property
    def mask(self) -> Any:
        if self._bits is None:
            return None
        shape, dtype = self._drawn_for
        return self._scaled(kernels.unpacked(self._bits, shape), dtype)

    def _scaled(self, kept: Array, dtype: Any) -> Array:
        return force_array(kept * dtype.type(1 / (1 - self.dropout_ratio)))

    def check(self, x: Array) -> None:
        check_floats(x)

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        if self._bits is None and self.mask is None:
            xp, ratio = get_array_module(x), self.dropout_ratio
            if x.dtype == np.float32 and (bits := _native_bits(xp, x.shape, ratio)) is not None:
                self._bits, self._drawn_for = bits, (x.shape, x.dtype)
                del self.mask
            else:
                self.mask = self._scaled(survivors(xp, x.shape, ratio), x.dtype)
        if "mask" not in vars(self) and (x.shape, x.dtype) == self._drawn_for:
            return (kernels.scale_survivors(x, self._bits, 1 / (1 - self.dropout_ratio)),)
        return (elementwise.multiply(x, self.mask.astype(x.dtype, copy=False)),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        again = Dropout(self.dropout_ratio, vars(self).get("mask"))
        if self._bits is not None:
            again._bits, again._drawn_for = self._bits, self._drawn_for
        return (reduced_to(again.on(gy), self.inputs[0].shape),)

    def to_graph(self, g: Any, x: Any) -> Any:
        if g.before.mask is not None:
            return g("mul", x, g.cast(g.value(self.mask), x.dtype))
        return g("dropout", x, ratio=float(self.dropout_ratio))


class Zoneout(Where):
    """Inputs: h, x. The bool arrays `flag_h` and `flag_x` tell where each is taken."""

    def __init__(self, zoneout_ratio: float, flag_x: Array) -> None:
        super().__init__(~flag_x)
        self.zoneout_ratio, self.flag_h, self.flag_x = zoneout_ratio, self.condition, flag_x

    def to_graph(self, g: Any, h: Any, x: Any) -> Any:
        if not 0 < self.zoneout_ratio < 1:  # nothing is left to chance
            return super().to_graph(g, h, x)
        ones = g("broadcast", g.constant(1, np.float32), shape=x.shape)
        return g("where", g("less", 0, g("dropout", ones, ratio=self.zoneout_ratio)), x, h)


@overload
def dropout(x: Operand, ratio: float = 0.5, *, mask: Array | None = None) -> Variable: ...
@overload
def dropout(x: Operand, ratio: float = 0.5, *, return_mask: bool, **more: Any) -> Any: ...
@shares(ELEMENTWISE)
def dropout(
    x: Operand,
    ratio: float = 0.5,
    *,
    mask: Array | None = None,
    return_mask: bool = False,
    **retired: Any,
) -> Any:
    """Zero each element with probability `ratio`, and scale the rest by ``1 / (1 - ratio)``.

    Unless ``config.train`` is set, `x` is returned as it is.

    Args:
        ratio: From 0 up to, but without, 1.
        mask: Multiply by this array, in the shape of `x`, and draw nothing.
        return_mask: Return the result and the mask, for use in another call.

    >>> sorted(set(dropout(np.ones(100), 0.5).array.tolist()))
    [0.0, 2.0]
    """
    if retired:
        argument.parse_kwargs(retired, train=_RETIRED_TRAIN)
    if config.train:
        node = Dropout(ratio, mask, return_mask)
        y, mask = node.apply((x,))[0], node.mask if return_mask else None
    else:
        y = as_variable(x)
    return (y, mask) if return_mask else y


@replayed_whole
def zoneout(h: Operand, x: Operand, ratio: float = 0.5, **retired: Any) -> Variable:
    """In training, keep the previous state `h` with probability `ratio`; otherwise take `x`.

    Args:
        h: The previous state, in any shape.
        x: The new state, in the same shape and dtype.
        ratio: The chance that an element keeps its previous value.

    Returns:
        The mixed state, in that shape.
    """
    argument.parse_kwargs(retired, train=_RETIRED_TRAIN)
    if not config.train:
        return as_variable(x)
    return Zoneout(ratio, survivors(get_array_module(x), x.shape, ratio)).apply((h, x))[0]


def simplified_dropconnect(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    ratio: float = 0.5,
    train: bool = True,
    mask: Operand | None = None,
    use_batchwise_mask: bool = True,
) -> Variable:
    """Like `linear`, but with dropout applied to the weights.

    Args:
        x: ``(batch, ...)``. The other axes are flattened into the features.
        W: ``(outputs, features)``.
        b: ``(outputs,)``.
        ratio: The chance that a weight is dropped.
        train: If false, nothing is dropped at random, and nothing is scaled.
        mask: Which weights to keep, in place of a new draw, which ``y.creator.mask`` gives.
        use_batchwise_mask: Give each example its own mask, ``(batch, outputs, features)``.

    Returns:
        ``(batch, outputs)``.
    """
    ratio = ratio if train else 0
    check_ratio(ratio)
    check_ndim("W", W, 2, "(outputs, features)")
    shape = (len(x), *W.shape) if use_batchwise_mask else W.shape
    if mask is None:
        mask = survivors(get_array_module(x), shape, ratio)
    check_shape("mask", mask, shape)
    weights = cast_like(as_variable(W), x) * peek(mask) / (1 - ratio)
    y = _linear_per_example(x, weights, b) if use_batchwise_mask else linear(x, weights, b)
    if y.creator is not None:  # where programs look for it, since Chainer has one node
        vars(y.creator).update(mask=peek(mask), ratio=ratio, use_batchwise_mask=use_batchwise_mask)
    return y


def _linear_per_example(x: Operand, weights: Variable, b: Operand | None) -> Variable:
    y = matmul(weights, reshape(x, (len(x), math.prod(x.shape[1:]), 1)))[..., 0]
    if b is not None:
        check_shape("b", b, weights.shape[1:2])
    return y if b is None else y + b
