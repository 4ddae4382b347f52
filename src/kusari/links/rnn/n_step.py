"""Stacks of recurrent layers that take a list of whole sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Operand, Parameter, Variable, peek
from kusari.functions import concat
from kusari.functions.rnn import n_step, padded
from kusari.functions.rnn.layer import split_rows
from kusari.functions.rnn.packing import Packing
from kusari.initializers import _get_initializer
from kusari.initializers.generate import InitializerSpec
from kusari.kernels.recurrent import GATES
from kusari.links.chain import ChainList
from kusari.links.link import Link
from kusari.utils.argument import parse_kwargs
from kusari.utils.docstrings import shares

__all__ = [
    "NStepBiGRU",
    "NStepBiLSTM",
    "NStepBiRNNReLU",
    "NStepBiRNNTanh",
    "NStepGRU",
    "NStepLSTM",
    "NStepRNNReLU",
    "NStepRNNTanh",
]

_RETIRED = {
    "train": "The train argument is gone. Use using_config('train', ...).",
    "use_cudnn": "The use_cudnn argument is gone. Leave it out.",
}


class NStepRNNBase(ChainList):
    """A child for each layer and direction holds its matrices w0, w1... and biases b0, b1...

    Args:
        n_layers: The height of the stack.
        in_size: The features of each step of the input.
        out_size: The units of each layer and direction.
        dropout: The ratio for the input of every layer but the first.
        initialW: An initializer or a number for every matrix; `LeCunNormal` by default.
        initial_bias: Likewise for every bias; 0 by default.

    Call:
        ``layer(hx, xs)`` takes the first h, ``(n_layers * directions, len(xs), out_size)`` or None
        for zeros, and a list of sequences ``(length, in_size)`` of any lengths. It returns the last
        h, and a list with the top layer's ``(length, out_size * directions)`` for each sequence.
        With ``lengths=``, one padded array stands for each list.
    """

    cell = "tanh"
    n_weights = 2
    use_bi_direction = False

    def __init__(
        self,
        n_layers: int,
        in_size: int,
        out_size: int,
        dropout: float,
        *,
        initialW: InitializerSpec = None,
        initial_bias: InitializerSpec = None,
        **kwargs: Any,
    ) -> None:
        parse_kwargs(kwargs, **_RETIRED)
        if n_layers < 1 or in_size is None:
            raise (TypeError if in_size is None else ValueError)(
                f"{type(self).__name__} needs at least one layer and a known input size, but "
                f"n_layers is {n_layers} and in_size is {in_size}."
            )
        super().__init__()
        self.n_layers, self.out_size, self.dropout = n_layers, out_size, dropout
        self.direction = 2 if self.use_bi_direction else 1
        weight = _get_initializer(initialW)
        bias = _get_initializer(0 if initial_bias is None else initial_bias)
        for position in range(n_layers * self.direction):
            below = in_size if position < self.direction else out_size * self.direction
            layer = Link()
            with layer.init_scope():
                for k in range(self.n_weights):
                    features = below if k < GATES[self.cell] else out_size
                    setattr(layer, f"w{k}", Parameter(weight, (out_size, features)))
                    setattr(layer, f"b{k}", Parameter(bias, out_size))
            self.append(layer)

    def _gathered(self, prefix: str) -> list[list[Parameter]]:
        return [[getattr(layer, f"{prefix}{k}") for k in range(self.n_weights)] for layer in self]

    @property
    def ws(self) -> list[list[Parameter]]:
        """The matrices, as the n-step functions take them."""
        return self._gathered("w")

    @property
    def bs(self) -> list[list[Parameter]]:
        """The biases, likewise."""
        return self._gathered("b")

    @property
    def n_cells(self) -> int:
        """The number of states."""
        return 2 if self.cell == "lstm" else 1

    def init_hx(self, xs: Sequence[Operand]) -> Variable:
        """Return a state of zeros for these sequences."""
        with self.device.create_context():
            return Variable(self.xp.zeros((len(self), len(xs), self.out_size), xs[0].dtype))

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        """Call this link's n-step function."""
        n_layers, ratio, *states, ws, bs, xs = args
        return n_step._n_step(self.cell, self.direction, n_layers, ratio, states, ws, bs, xs)

    def forward(
        self, hx: Operand | None, xs: Any, *, lengths: Operand | None = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Return the last h, and a list with the top layer's outputs for each sequence.

        Args:
            hx: ``(layers * directions, len(xs), out_size)``, or None for zeros.
            xs: Arrays ``(length, in_size)`` of any lengths, in any order.
            lengths: Integers ``(batch,)``. With them, `xs` is one padded array
                ``(batch, time, in_size)``, and the outputs are one too, padded with zeros.
        """
        return self._run([hx], xs, lengths, kwargs)

    def _run(self, states: list[Any], xs: Any, lengths: Any, kwargs: Any) -> tuple[Any, ...]:
        parse_kwargs(kwargs, **_RETIRED)
        if lengths is not None:
            padded.check_batch(xs, lengths)
            states = [self.init_hx(peek(xs)) if state is None else state for state in states]
            n_step.check_states(states, len(self), len(xs))
            layout = self.cell, self.direction, self.dropout
            return padded.run_layers(*layout, states, self.ws, self.bs, xs, lengths)
        xs = list(xs)
        packing = Packing(xs)
        states = [self.init_hx(xs) if state is None else state for state in states]
        n_step.check_states(states, len(self), len(xs))
        states = [packing.sort(state, 1) for state in states]
        x, sizes = packing.pack(xs), packing.sizes
        if type(self).rnn is NStepRNNBase.rnn:  # nothing needs the steps as separate Variables
            *last, y = n_step.run_layers(
                self.cell, self.direction, self.dropout, states, self.ws, self.bs, x, sizes
            )
        else:
            steps = split_rows(x, sizes)
            *last, ys = self.rnn(self.n_layers, self.dropout, *states, self.ws, self.bs, steps)
            y = concat(ys, 0)
        return *(packing.unsort(state, 1) for state in last), packing.unpack(y)


class NStepGRUBase(NStepRNNBase):
    cell, n_weights = "gru", 6


@shares(NStepRNNBase)
class NStepLSTMBase(NStepRNNBase):
    """The base of the stacks of LSTM layers.

    Call:
        ``layer(hx, cx, xs)`` takes the first h and c, each
        ``(n_layers * directions, len(xs), out_size)`` or None for zeros, and a list of sequences
        ``(length, in_size)`` of any lengths. It returns the last h, the last c, and a list with the
        top layer's ``(length, out_size * directions)`` for each sequence. With ``lengths=``, one
        padded array stands for each list.
    """

    cell, n_weights = "lstm", 8

    def forward(
        self,
        hx: Operand | None,
        cx: Operand | None,
        xs: Any,
        *,
        lengths: Operand | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Return the last h, the last c, and a list with the outputs for each sequence.

        Args:
            hx: ``(layers * directions, len(xs), out_size)``, or None for zeros.
            cx: Likewise.
            xs: Arrays ``(length, in_size)`` of any lengths, in any order.
            lengths: Integers ``(batch,)``. With them, `xs` is one padded array
                ``(batch, time, in_size)``, and the outputs are one too, padded with zeros.
        """
        return self._run([hx, cx], xs, lengths, kwargs)


@shares(NStepLSTMBase)
class NStepLSTM(NStepLSTMBase):
    """A stack of LSTM layers that runs over whole sequences, by `n_step_lstm`.

    >>> xs = [np.ones((length, 3), np.float32) for length in (2, 7)]
    >>> h, c, ys = NStepLSTM(2, 3, 5, 0.1)(None, None, xs)
    >>> h.shape, [y.shape for y in ys]
    ((2, 2, 5), [(2, 5), (7, 5)])
    """


@shares(NStepLSTMBase)
class NStepBiLSTM(NStepLSTMBase):
    """`NStepLSTM` in both directions; each step's output has ``2 * out_size`` features."""

    use_bi_direction = True


@shares(NStepRNNBase)
class NStepGRU(NStepGRUBase):
    """A stack of GRU layers that runs over whole sequences, by `n_step_gru`."""


@shares(NStepRNNBase)
class NStepBiGRU(NStepGRUBase):
    """`NStepGRU` in both directions."""

    use_bi_direction = True


@shares(NStepRNNBase)
class NStepRNNTanh(NStepRNNBase):
    """A stack of recurrent layers with tanh that runs over whole sequences, by `n_step_rnn`."""


@shares(NStepRNNBase)
class NStepBiRNNTanh(NStepRNNBase):
    """`NStepRNNTanh` in both directions."""

    use_bi_direction = True


@shares(NStepRNNBase)
class NStepRNNReLU(NStepRNNBase):
    """A stack of recurrent layers with ReLU that runs over whole sequences, by `n_step_rnn`."""

    cell = "relu"


@shares(NStepRNNBase)
class NStepBiRNNReLU(NStepRNNBase):
    """`NStepRNNReLU` in both directions."""

    cell, use_bi_direction = "relu", True
