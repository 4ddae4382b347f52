"""One direction of one recurrent layer, over all steps, as a single node."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from kusari.autograd import Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.functions.activation.rectifiers import relu
from kusari.functions.activation.squashing import sigmoid, tanh
from kusari.functions.array.joining import Concat, SplitAxis, concat, split_axis
from kusari.functions.checks import check_floats, check_shape
from kusari.functions.connection.dense import linear
from kusari.functions.rnn.fused import (
    Fused,
    first_rows,
    first_rows_in_graph,
    or_zeros,
    with_idle_rows,
    with_idle_rows_in_graph,
)
from kusari.kernels import layout, products, recurrent
from kusari.kernels.recurrent import CELLS, GATES
from kusari.kernels.reduction import scaled_sum
from kusari.utils.array import Array
from kusari.utils.dtypes import working_dtype
from kusari.utils.type_check import InvalidType


def step(
    cell: str, x: Operand, states: Sequence[Operand], w: Sequence[Operand], b: Sequence[Operand]
) -> tuple[Variable, ...]:
    """Return the next states (h, and c for an LSTM), composed from differentiable parts."""
    h, count = states[0], GATES[cell]
    upward = [linear(x, w[k], b[k]) for k in range(count)]
    lateral = [linear(h, w[count + k], b[count + k]) for k in range(count)]
    if cell == "gru":
        r, z = sigmoid(upward[0] + lateral[0]), sigmoid(upward[1] + lateral[1])
        return ((1 - z) * tanh(upward[2] + r * lateral[2]) + z * h,)
    gates = [one + other for one, other in zip(upward, lateral, strict=True)]
    if cell != "lstm":
        return ((tanh if cell == "tanh" else relu)(gates[0]),)
    i, f, a, o = gates
    c = tanh(a) * sigmoid(i) + sigmoid(f) * states[1]
    return sigmoid(o) * tanh(c), c


def _lstm(
    x: Operand, h: Operand, c: Operand, w: Sequence[Operand], b: Sequence[Operand]
) -> tuple[Variable, ...]:
    """One LSTM step, under the name that libraries import."""
    return step("lstm", x, (h, c), w, b)


class RecurrentLayer(Fused):
    """Inputs: packed x, h, c for an LSTM, the weights, the biases. Outputs: packed y, h, c.

    Attributes:
        cell: "lstm", "gru", "tanh" or "relu".
        sizes: The number of rows of each step.
        reverse: Whether it runs from the last step to the first.
    """

    def __init__(self, cell: str, sizes: tuple[int, ...], reverse: bool) -> None:
        self.cell, self.sizes, self.reverse = cell, sizes, reverse

    def _parts(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """Return x, the states, the weights and the biases."""
        count = 2 * GATES[self.cell]
        return inputs[0], inputs[1 : -2 * count], inputs[-2 * count : -count], inputs[-count:]

    def check(self, *inputs: Array) -> None:
        x, states, ws, bs = self._parts(inputs)
        check_floats(x, *states, *bs)
        check_floats(*ws)
        if ws[0].ndim == 2 and ws[0].shape[1] != x.shape[1]:
            raise InvalidType(
                f"The input has {x.shape[1]} features per step, but w0 {ws[0].shape} takes "
                f"{ws[0].shape[1]}. Make the layer with in_size={x.shape[1]}."
            )
        width = states[0].shape[1]
        for k, (w, b) in enumerate(zip(ws, bs, strict=True)):
            wanted = (width, x.shape[1] if k < GATES[self.cell] else width)
            check_shape(f"For states of {width} units, w{k}", w, wanted)
            check_shape(f"b{k}", b, (width,))

    def _joined(self, arrays: Sequence[Array], dtype: Any) -> list[Array]:
        """Stack the gates' arrays into one for the input and one for the state."""
        count = GATES[self.cell]
        halves = arrays[:count], arrays[count:]
        return [Concat(0).on(*half).astype(dtype, copy=False) for half in halves]

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = range(len(inputs))
        x, states, ws, bs = self._parts(inputs)
        dtype = working_dtype(x.dtype)
        (w_input, w_state), (b_input, b_state) = self._joined(ws, dtype), self._joined(bs, dtype)
        states = [state.astype(dtype, order="C") for state in states]
        gates = products.linear(x.astype(dtype, copy=False), w_input, b_input)
        h, c = states[0], states[1] if len(states) > 1 else None
        y, h_prev, memo = recurrent.recur(
            gates, w_state, b_state, h, c, self.sizes, CELLS.index(self.cell), self.reverse
        )
        self._saved = w_input, w_state, gates, h_prev, memo
        return tuple(output.astype(x.dtype, copy=False) for output in (y, *states))

    def gradients(self, needs: Sequence[int], gys: Sequence[Array], inputs: Arrays) -> Any:
        x, states, _, _ = self._parts(inputs)
        w_input, w_state, gates, h_prev, memo = self._saved
        dtype, count = gates.dtype, GATES[self.cell]
        gy = or_zeros(gys[0], h_prev).astype(dtype, copy=False)
        g_states = [
            or_zeros(g, state).astype(dtype, order="C")
            for g, state in zip(gys[1:], states, strict=True)
        ]
        gh, gc = g_states[0], g_states[1] if len(states) > 1 else None
        g_input, g_state = recurrent.recur_grad(
            gates,
            w_state,
            h_prev,
            memo,
            gy,
            gh,
            gc,
            self.sizes,
            CELLS.index(self.cell),
            self.reverse,
        )
        grads: list[Any] = [products.matmul(g_input, w_input) if 0 in needs else None, *g_states]
        if needs[-1] > len(states):
            gb_input = scaled_sum(g_input, (0,), 1.0)[0]
            gb_state = (
                scaled_sum(g_state, (0,), 1.0)[0] if self.cell == "gru" else layout.copy(gb_input)
            )
            gw_input = products.matmul(g_input.T, x.astype(dtype, copy=False))
            for joined in (gw_input, products.matmul(g_state.T, h_prev), gb_input, gb_state):
                grads += SplitAxis(count, 0).forward((joined,))
        return tuple(
            grads[i].astype(value.dtype, copy=False) if i in needs else None
            for i, value in enumerate(inputs)
        )

    def composed(self, *inputs: Variable) -> Sequence[Variable]:
        x, states, ws, bs = self._parts(inputs)
        xs = split_rows(x, self.sizes)
        ys = []
        for now in xs[::-1] if self.reverse else xs:
            new = step(self.cell, now, [first_rows(state, len(now)) for state in states], ws, bs)
            states = list(map(with_idle_rows, new, states))
            ys.append(new[0])
        return concat(ys[::-1] if self.reverse else ys, 0), *states

    def unchain(self) -> None:
        super().unchain()
        vars(self).pop("_saved", None)

    def multiply_adds(self, inputs: Arrays, y: Array) -> int:
        return len(inputs[0]) * sum(weight.size for weight in self._parts(inputs)[2])

    def to_graph(self, g: Any, *inputs: Any) -> Any:
        x, states, ws, bs = self._parts(inputs)
        spans, start = [], 0  # of steps that the same sequences reach
        for batch, group in itertools.groupby(self.sizes):
            steps = len(list(group))
            if batch:
                spans.append((start, steps, batch))
            start += steps * batch
        ys = []
        for start, steps, batch in spans[::-1] if self.reverse else spans:
            rows = x if len(spans) == 1 else g.cut(x, 0, start, start + steps * batch)
            operands = [g.reshape(rows, (steps, batch, x.shape[1]))]
            operands += [first_rows_in_graph(g, state, batch) for state in states]
            y, *last = g.like("rnn", self, [*operands, *ws, *bs])
            states = [with_idle_rows_in_graph(g, *pair) for pair in zip(last, states, strict=True)]
            ys.append(g.reshape(y, (steps * batch, y.shape[2])))
        return [g.concat(ys[::-1] if self.reverse else ys, 0), *states]


def split_rows(x: Operand, sizes: Sequence[int]) -> tuple[Variable, ...]:
    """Cut `x` into pieces with these numbers of rows."""
    return tuple(split_axis(x, list(accumulate(sizes))[:-1], 0))
