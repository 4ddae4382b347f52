"""Operations that drop random elements during training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Operand, as_array, as_variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.configuration import config
from kusari.functions.array.broadcasting import reduced_to
from kusari.functions.checks import (
    check_floats,
)
from kusari.functions.composition import Grads
from kusari.kernels import elementwise
from kusari.utils import argument, force_array
from kusari.utils.array import Array, Shape

__all__ = ["dropout"]


def check_ratio(ratio: float) -> None:
    if not 0 <= ratio < 1:
        raise ValueError(f"The ratio of dropped elements must lie in [0, 1), but is {ratio}.")


def survivors(xp: Any, shape: Shape, ratio: float) -> Array:
    """Draw a bool array in which each element is false with probability `ratio`."""
    return xp.asarray(xp.random.random_sample(shape) >= ratio)


class Dropout(Op):
    """Attributes: `mask`, the factor of each element; drawn in `forward` unless it is given."""

    fresh_grads = True

    def __init__(self, dropout_ratio: float, mask: Array = None, return_mask: bool = False) -> None:
        check_ratio(dropout_ratio)
        self.dropout_ratio, self.mask, self.return_mask = dropout_ratio, as_array(mask), return_mask

    def check(self, x: Array) -> None:
        check_floats(x)

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        if self.mask is None:
            kept = survivors(get_array_module(x), x.shape, self.dropout_ratio)
            self.mask = force_array(kept * x.dtype.type(1 / (1 - self.dropout_ratio)))
        return (elementwise.multiply(x, self.mask.astype(x.dtype, copy=False)),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return (reduced_to(Dropout(self.dropout_ratio, self.mask).on(gy), self.inputs[0].shape),)


def dropout(
    x: Operand, ratio: float = 0.5, *, mask: Array = None, return_mask: bool = False, **retired: Any
) -> Any:
    """Zero each element with probability `ratio`, and scale the rest by ``1 / (1 - ratio)``.

    Unless ``config.train`` is set, `x` is returned as it is.

    Args:
        mask: Multiply by this array, and draw nothing.
        return_mask: Return the result and the mask, for use in another call.
    """
    if retired:
        argument.parse_kwargs(retired, train="Use using_config('train', ...) in place of train=.")
    if config.train:
        node = Dropout(ratio, mask, return_mask)
        y, mask = node.apply((x,))[0], node.mask
    else:
        y = as_variable(x)
    return (y, mask) if return_mask else y
