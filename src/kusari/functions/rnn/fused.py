"""Fused operations that fall back on their parts for higher derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Op, Variable, grad, peek
from kusari.backend import get_array_module
from kusari.configuration import config
from kusari.functions.array.joining import concat
from kusari.functions.array.shapes import Identity
from kusari.utils.array import Array


class Fused(Op):
    """An operation with a kernel for its first derivative alone. It retains all its inputs.

    When the backward pass is recorded, `composed` repeats the operation from differentiable
    parts, and that graph is differentiated instead.
    """

    fresh_grads = True

    def composed(self, *inputs: Variable) -> Sequence[Variable]:
        raise NotImplementedError

    def gradients(
        self, needs: Sequence[int], gys: Sequence[Array], inputs: Sequence[Array]
    ) -> Sequence[Array]:
        """Return new arrays, one for each input. An unused output has None in `gys`."""
        raise NotImplementedError

    def vjp(self, needs: Sequence[int], *operands: Any) -> Sequence[Any]:
        gys, inputs = operands[: len(self.outputs)], operands[len(self.outputs) :]
        if not isinstance(inputs[0], Variable):
            return self.gradients(needs, gys, inputs)
        if not config.enable_backprop:
            gxs = self.gradients(needs, list(map(peek, gys)), list(map(peek, inputs)))
            return [None if gx is None else Variable(gx) for gx in gxs]
        # Stand-ins make the derivatives partial, even where one input was computed from another.
        inputs = Identity().apply(inputs)
        used = [
            pair for pair in zip(self.composed(*inputs), gys, strict=True) if pair[1] is not None
        ]
        ys, gys = zip(*used, strict=True)
        found = grad(ys, [inputs[i] for i in needs], gys, enable_double_backprop=True)
        by_position = dict(zip(needs, found, strict=True))
        return [by_position.get(i) for i in range(len(inputs))]


def or_zeros(gy: Array | None, like: Array) -> Array:
    return get_array_module(like).zeros_like(like) if gy is None else gy


def with_idle_rows(new: Any, old: Any) -> Any:
    """Complete a new state with the old rows of the sequences that have ended."""
    return new if old is None or len(old) <= len(new) else concat((new, old[len(new) :]), 0)


def first_rows(state: Any, count: int) -> Any:
    return state if len(state) == count else state[:count]


def first_rows_in_graph(g: Any, state: Any, count: int) -> Any:
    return state if state.shape[0] == count else g.cut(state, 0, None, count)


def with_idle_rows_in_graph(g: Any, new: Any, old: Any) -> Any:
    count = new.shape[0]
    return new if count == old.shape[0] else g.concat([new, g.cut(old, 0, count, None)], 0)
