"""Relatives of the fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from kusari import functions as F
from kusari.autograd import Operand, Parameter, Variable, peek
from kusari.backend import is_array
from kusari.initializers import HeNormal, Initializer, _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.links.chain import Chain
from kusari.links.connection.dense import Linear
from kusari.links.link import Link
from kusari.links.shared_docs import WEIGHTS
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares

__all__ = ["Bilinear", "Highway", "Maxout", "SimplifiedDropconnect"]


@shares(WEIGHTS)
class Bilinear(Link):
    """Learns a form of two vectors that is linear in each, by `bilinear`.

    Args:
        left_size: The number of features of the first input.
        right_size: That of the second.
        nobias: Leave out `V1`, `V2` and `b`.
        initial_bias: A tuple of the initializers of those three.

    Call:
        ``layer(e1, e2)`` takes ``(batch, left_size)`` and ``(batch, right_size)``, and returns
        ``(batch, out_size)``.
    """

    def __init__(
        self,
        left_size: int,
        right_size: int,
        out_size: int,
        nobias: bool = False,
        initialW: InitializerSpec = None,
        initial_bias: tuple[Any, Any, Any] | None = None,
    ) -> None:
        super().__init__()
        self.in_sizes, self.nobias = (left_size, right_size), nobias
        if not (nobias or initial_bias is None or isinstance(initial_bias, tuple)):
            raise ValueError(f"initial_bias is a tuple for V1, V2 and b, not {initial_bias!r}.")
        with self.init_scope():
            self.W = Parameter(_get_initializer(initialW), (left_size, right_size, out_size))
            if not nobias:
                left, right, bias = map(_get_initializer, initial_bias or (None, None, 0))
                self.V1 = Parameter(left, (left_size, out_size))
                self.V2 = Parameter(right, (right_size, out_size))
                self.b = Parameter(bias, out_size)

    def forward(self, e1: Operand, e2: Operand) -> Variable:
        return F.bilinear(e1, e2, self.W, *(() if self.nobias else (self.V1, self.V2, self.b)))

    def zero_grads(self) -> None:
        self.zerograds()


@shares(WEIGHTS)
class Highway(Chain):
    """``gate * activate(plain(x)) + (1 - gate) * x``, where ``gate = sigmoid(transform(x))``.

    Args:
        in_out_size: The number of features of the input and of the output.
        activate: The function after `plain`.
        init_Wh: How the weights of `plain` start, as in `Linear`.
        init_Wt: How those of `transform` start.
        init_bh: How the bias of `plain` starts.
        init_bt: How that of `transform` starts. A negative one keeps the gate mostly shut at first.

    Call:
        ``layer(x)`` takes ``(batch, in_out_size)``, and returns the same shape.
    """

    def __init__(
        self,
        in_out_size: int,
        nobias: bool = False,
        activate: Callable[[Variable], Variable] = F.relu,
        init_Wh: InitializerSpec = None,
        init_Wt: InitializerSpec = None,
        init_bh: InitializerSpec = None,
        init_bt: InitializerSpec = -1,
    ) -> None:
        super().__init__()
        self.activate = activate
        with self.init_scope():
            self.plain = Linear(in_out_size, in_out_size, nobias, init_Wh, init_bh)
            self.transform = Linear(in_out_size, in_out_size, nobias, init_Wt, init_bt)

    def forward(self, x: Operand) -> Variable:
        changed, gate = self.activate(self.plain(x)), F.sigmoid(self.transform(x))
        return changed * gate + (1 - gate) * x


class _Pooled:
    """Shows a function its array with the first axis split into ``(outputs, pool)``."""

    def __init__(self, initializer: Any, split: Shape) -> None:
        self.initializer, self.split = initializer, split

    def __call__(self, array: Array) -> None:
        self.initializer(array.reshape(self.split + array.shape[1:]))


def _pooled(initializer: Any, split: Shape, ndim: int) -> Any:
    if is_array(initializer):
        if initializer.ndim != ndim or initializer.shape[:2] != split:
            raise ValueError(f"Expected {ndim} axes that start {split}, not {initializer.shape}.")
        return initializer.reshape(math.prod(split), *initializer.shape[2:])
    is_function = callable(initializer) and not isinstance(initializer, Initializer)
    return _Pooled(initializer, split) if is_function else initializer


@shares(WEIGHTS)
class Maxout(Chain):
    """Each output is the largest of `pool_size` linear functions.

    Args:
        pool_size: The number of linear functions for each output.
        initialW: As for `Linear`, of shape ``(out_size, pool_size, in_size)``.
        initial_bias: Likewise ``(out_size, pool_size)``; None for no bias.

    Call:
        ``layer(x)`` takes ``(batch, in_size)``, and returns ``(batch, out_size)``.
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        pool_size: int,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = 0,
    ) -> None:
        super().__init__()
        self.out_size, self.pool_size = split = out_size, pool_size
        W, b = _pooled(initialW, split, 3), _pooled(initial_bias, split, 2)
        with self.init_scope():
            self.linear = Linear(in_size, out_size * pool_size, b is None, W, b)

    def forward(self, x: Operand) -> Variable:
        return F.maxout(self.linear(x), self.pool_size)


@shares(WEIGHTS)
class SimplifiedDropconnect(Link):
    """A `Linear` layer with dropout on its weights, by `simplified_dropconnect`.

    Args:
        ratio: The chance that a weight is dropped.

    Call:
        ``layer(x)`` takes ``(batch, in_size)``, and returns ``(batch, out_size)``. It ignores
        ``config.train``: pass ``train=False`` to drop nothing.
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        ratio: float = 0.5,
        nobias: bool = False,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
    ) -> None:
        super().__init__()
        self.out_size, self.ratio = out_size, ratio
        weights = _get_initializer(HeNormal(math.sqrt(0.5)) if initialW is None else initialW)
        bias = _get_initializer(0 if initial_bias is None else initial_bias)
        with self.init_scope():
            self.W = Parameter(weights, None if in_size is None else (out_size, in_size))
            self.b = None if nobias else Parameter(bias, out_size)

    def forward(
        self,
        x: Operand,
        train: bool = True,
        mask: Operand | None = None,
        use_batchwise_mask: bool = True,
    ) -> Variable:
        if peek(self.W) is None:
            self.W.initialize((self.out_size, math.prod(x.shape[1:])))
        return F.simplified_dropconnect(
            x, self.W, self.b, self.ratio, train, peek(mask), use_batchwise_mask
        )
