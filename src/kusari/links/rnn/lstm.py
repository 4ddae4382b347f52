"""LSTM layers that take one step per call."""

from __future__ import annotations

import math
from typing import Any

from kusari.autograd import Operand, Variable, peek
from kusari.functions import lstm, sigmoid, tanh, zoneout
from kusari.functions.rnn.cells import split_gates
from kusari.functions.rnn.fused import first_rows, with_idle_rows
from kusari.initializers import _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.links.connection.dense import Linear
from kusari.links.rnn.stateful import Cell, KeepsCH
from kusari.links.shared_docs import CELL
from kusari.utils.argument import parse_kwargs
from kusari.utils.docstrings import shares

__all__ = ["LSTM", "StatefulPeepholeLSTM", "StatefulZoneoutLSTM", "StatelessLSTM"]


class _Gated(Cell):
    upward: Any
    lateral: Linear
    state_size: int

    def _add_products(self, in_size: int | None, out_size: int, initialW: Any = None) -> None:
        self.state_size = out_size
        with self.init_scope():
            self.upward = Linear(in_size, 4 * out_size, initialW=initialW)
            self.lateral = Linear(out_size, 4 * out_size, nobias=True, initialW=initialW)

    def _gates(self, h: Operand | None, x: Operand) -> Variable:
        gates: Variable = self.upward(x)
        return gates if h is None else gates + self.lateral(h)

    def _or_zeros(self, state: Operand | None, x: Operand) -> Operand:
        return self._zeros(x, self.state_size) if state is None else state


class LSTMBase(_Gated):
    """The weights of an LSTM: `upward` from the input, and `lateral` from the last output.

    Args:
        in_size: The number of features; None, or left out, to infer it at the first call.
        out_size: The number of units.
        lateral_init: Fills each quarter of ``lateral.W``; `LeCunNormal` by default.
        upward_init: Likewise for ``upward.W``.
        bias_init: Fills the biases of the candidate, input and output gates; 0 by default.
        forget_bias_init: Fills that of the forget gate; 1 by default.
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        lateral_init: InitializerSpec = None,
        upward_init: InitializerSpec = None,
        bias_init: InitializerSpec = None,
        forget_bias_init: InitializerSpec = None,
    ) -> None:
        super().__init__()
        if out_size is None:
            in_size, out_size = None, in_size
        if out_size is None:
            raise TypeError(f"{type(self).__name__} needs out_size, the number of units.")
        self.lateral_init, self.upward_init = lateral_init, upward_init
        self.bias_init = 0 if bias_init is None else bias_init
        self.forget_bias_init = 1 if forget_bias_init is None else forget_bias_init
        self._add_products(in_size, out_size, 0)
        if in_size is not None:
            self._initialize_params()

    def _initialize_params(self) -> None:
        units = self.state_size
        for start in range(0, 4 * units, units):
            _get_initializer(self.lateral_init)(self.lateral.W.array[start : start + units])
            _get_initializer(self.upward_init)(self.upward.W.array[start : start + units])
        biases = self.upward.b.array.reshape(1, units, 4, 1)
        for gate in range(4):
            _get_initializer(self.forget_bias_init if gate == 2 else self.bias_init)(
                biases[:, :, gate]
            )

    def _finish_redrawing(self) -> None:
        if peek(self.upward.W) is not None:
            with self.device.create_context():
                self._initialize_params()

    def _step(self, c: Operand | None, h: Operand | None, x: Operand) -> tuple[Variable, ...]:
        if peek(self.upward.W) is None:
            with self.device.create_context():
                self.upward._initialize_params(math.prod(x.shape[1:]))
                self._initialize_params()
        return lstm(self._or_zeros(c, x), self._gates(h, x))


@shares(LSTMBase)
class StatelessLSTM(LSTMBase):
    """An LSTM whose caller keeps the states. `lstm` has the formula.

    Call:
        ``layer(c, h, x)`` takes the states ``(batch, out_size)``, or None at the start, and the
        input ``(batch, in_size)``, and returns the new c and h.
    """

    def forward(self, c: Operand | None, h: Operand | None, x: Operand) -> tuple[Variable, ...]:
        """Return the new c and h. None stands for zeros."""
        return self._step(c, h, x)


@shares(LSTMBase, CELL)
class LSTM(LSTMBase, KeepsCH):
    """An LSTM that keeps its states ``c`` and ``h`` until `reset_state`. `lstm` has the formula.

    The batch may shrink from call to call as sequences end; their states are kept. For whole
    sequences, `NStepLSTM` is faster.

    >>> rnn = LSTM(3, 5)
    >>> [rnn(np.ones((batch, 3), np.float32)).shape for batch in (4, 2)], rnn.h.shape
    ([(4, 5), (2, 5)], (4, 5))
    """

    def forward(self, x: Operand) -> Variable:
        h = self.h
        if h is not None:
            if len(x) > len(h):
                raise TypeError(
                    f"x has a batch of {len(x)}, but the LSTM's state has {len(h)}. The batch may "
                    "only shrink; call reset_state() before a new one."
                )
            h = first_rows(h, len(x))
        self.c, y = self._step(self.c, h, x)
        self.h = with_idle_rows(y, self.h)
        return y


@shares(CELL)
class StatefulPeepholeLSTM(_Gated, KeepsCH):
    """An LSTM whose gates also see the cell: input and forget the old one, output the new."""

    def __init__(self, in_size: int | None, out_size: int) -> None:
        super().__init__()
        self._add_products(in_size, out_size)
        with self.init_scope():
            self.peep_i = Linear(out_size, out_size, nobias=True)
            self.peep_f = Linear(out_size, out_size, nobias=True)
            self.peep_o = Linear(out_size, out_size, nobias=True)

    def forward(self, x: Operand) -> Variable:
        a, i, f, o = split_gates(self._gates(self.h, x))
        old = self._or_zeros(self.c, x)
        c = tanh(a) * sigmoid(i + self.peep_i(old)) + sigmoid(f + self.peep_f(old)) * old
        h: Variable = sigmoid(o + self.peep_o(c)) * tanh(c)
        self.c, self.h = c, h
        return h


@shares(CELL)
class StatefulZoneoutLSTM(_Gated, KeepsCH):
    """An LSTM in which, during training, each unit of c and h keeps its old value by chance.

    Args:
        c_ratio: The chance for a unit of c.
        h_ratio: The chance for a unit of h.
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        c_ratio: float = 0.5,
        h_ratio: float = 0.5,
        **kwargs: Any,
    ) -> None:
        parse_kwargs(kwargs, train="The train argument is gone. Use using_config('train', ...).")
        super().__init__()
        self.c_ratio, self.h_ratio = c_ratio, h_ratio
        self._add_products(in_size, out_size)

    def forward(self, x: Operand) -> Variable:
        old_c, old_h = self._or_zeros(self.c, x), self._or_zeros(self.h, x)
        c, h = lstm(old_c, self._gates(self.h, x))
        self.c = zoneout(old_c, c, self.c_ratio)
        self.h = h = zoneout(old_h, h, self.h_ratio)
        return h
