"""Gated recurrent units, full and minimal, that take one step per call."""

from __future__ import annotations

from typing import Any

from kusari.autograd import Operand, Variable
from kusari.functions import concat, linear_interpolate, sigmoid, tanh
from kusari.initializers.generate import InitializerSpec
from kusari.links.connection.dense import Linear
from kusari.links.rnn.stateful import Cell, KeepsH
from kusari.links.shared_docs import CELL
from kusari.utils.docstrings import shares

__all__ = ["GRU", "StatefulGRU", "StatefulMGU", "StatelessGRU", "StatelessMGU"]


class GRUBase(Cell):
    """The weights of a gated recurrent unit.

    A step is ``h' = (1 - z) h + z tanh(W x + U (r h))``, where the gate r is
    ``sigmoid(W_r x + U_r h)``, and z likewise.

    Args:
        in_size: The number of features; None to infer it at the first call.
        out_size: The number of units.
        init: Fills the matrices of W, W_r and W_z; `LeCunNormal` by default.
        inner_init: Likewise for U, U_r and U_z.
        bias_init: Fills the biases of all six; 0 by default.
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        init: InitializerSpec = None,
        inner_init: InitializerSpec = None,
        bias_init: InitializerSpec = None,
    ) -> None:
        super().__init__()
        self.state_size = out_size
        with self.init_scope():
            self.W_r = Linear(in_size, out_size, False, init, bias_init)
            self.U_r = Linear(out_size, out_size, False, inner_init, bias_init)
            self.W_z = Linear(in_size, out_size, False, init, bias_init)
            self.U_z = Linear(out_size, out_size, False, inner_init, bias_init)
            self.W = Linear(in_size, out_size, False, init, bias_init)
            self.U = Linear(out_size, out_size, False, inner_init, bias_init)

    def _step(self, h: Operand | None, x: Operand) -> Any:
        if h is None:  # without a state, the biases of the U layers stay out too
            return sigmoid(self.W_z(x)) * tanh(self.W(x))
        r = sigmoid(self.W_r(x) + self.U_r(h))
        z = sigmoid(self.W_z(x) + self.U_z(h))
        return linear_interpolate(z, tanh(self.W(x) + self.U(r * h)), h)


@shares(GRUBase)
class StatelessGRU(GRUBase):
    """A gated recurrent unit whose caller keeps the state. `StatefulGRU` has the formula.

    Call:
        ``layer(h, x)`` takes the state ``(batch, out_size)``, or None at the start, and the input
        ``(batch, in_size)``, and returns the new state.
    """

    def forward(self, h: Operand | None, x: Operand) -> Variable:
        return self._step(h, x)


@shares(GRUBase, CELL)
class StatefulGRU(GRUBase, KeepsH):
    """A gated recurrent unit that keeps its state ``h`` until `reset_state`.

    A step is ``h' = (1 - z) h + z tanh(W x + U (r h))``, where the gate r is
    ``sigmoid(W_r x + U_r h)``, and z likewise.

    >>> StatefulGRU(3, 5)(np.ones((2, 3), np.float32)).shape
    (2, 5)
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        init: InitializerSpec = None,
        inner_init: InitializerSpec = None,
        bias_init: InitializerSpec = 0,
    ) -> None:
        super().__init__(in_size, out_size, init, inner_init, bias_init)

    def forward(self, x: Operand) -> Variable:
        self.h = self._step(self.h, x)
        return self.h


@shares(StatefulGRU)
class GRU(StatefulGRU):
    """The short name of `StatefulGRU`."""

    def forward(self, *args: Operand) -> Variable:
        if len(args) != 1:
            raise ValueError(
                f"GRU keeps its own state and takes x alone, but got {len(args)} arguments. "
                "To pass h and x, use StatelessGRU."
            )
        return super().forward(*args)


class MGUBase(Cell):
    """The weights of a minimal gated unit."""

    def __init__(self, n_inputs: int, n_units: int) -> None:
        super().__init__()
        with self.init_scope():
            self.W_f = Linear(n_inputs + n_units, n_units)
            self.W_h = Linear(n_inputs + n_units, n_units)

    def _step(self, h: Operand | None, x: Operand) -> Variable:
        h = self._zeros(x, len(self.W_f.W)) if h is None else h
        f = sigmoid(self.W_f(concat((h, x))))
        return linear_interpolate(f, tanh(self.W_h(concat((f * h, x)))), h)


@shares(CELL)
class StatelessMGU(MGUBase):
    """A minimal gated unit whose caller keeps the state. `StatefulMGU` has the formula.

    Call:
        ``layer(h, x)`` takes the state ``(batch, n_units)``, or None at the start, and the input
        ``(batch, n_inputs)``, and returns the new state.
    """

    def forward(self, h: Operand | None, x: Operand) -> Variable:
        return self._step(h, x)


@shares(CELL)
class StatefulMGU(MGUBase, KeepsH):
    """A minimal gated unit that keeps its state `h` until `reset_state`.

    A step is ``h' = (1 - f) h + f tanh(W_h [f h, x])``, with the gate ``f = sigmoid(W_f [h, x])``.
    """

    def __init__(self, in_size: int, out_size: int) -> None:
        super().__init__(in_size, out_size)

    def forward(self, x: Operand) -> Variable:
        self.h = self._step(self.h, x)
        return self.h
