"""The Tree-LSTM nodes of Tai, Socher and Manning (2015)."""

from __future__ import annotations

import functools
import operator
from typing import Any

from kusari.autograd import Operand, Variable
from kusari.functions import concat, sigmoid, split_axis, tanh, tree_lstm
from kusari.links.connection.dense import Linear
from kusari.links.rnn.stateful import Cell
from kusari.links.shared_docs import CELL
from kusari.utils.docstrings import shares

__all__ = ["ChildSumTreeLSTM", "NaryTreeLSTM"]


def _total(terms: list[Any]) -> Any:
    return functools.reduce(operator.add, terms)


class _TreeNode(Cell):
    def __init__(self, in_size: int, out_size: int, gates: int) -> None:
        super().__init__()
        self.in_size, self.state_size = in_size, out_size
        with self.init_scope():
            self.W_x = Linear(in_size, gates * out_size)

    def _parts(self, cshsx: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the children's cells and outputs, with zeros for None, and the input's gates."""
        given = [value for value in cshsx if value is not None]
        if len(cshsx) % 2 == 0 or not given:
            raise ValueError(
                f"{type(self).__name__} takes each child's c, each child's h, and x, not all None; "
                f"but it got {len(cshsx)} arguments, of which {len(given)} are not None."
            )
        *states, x = cshsx
        states = [self._zeros(given[0], self.state_size) if s is None else s for s in states]
        gates = self.W_x(self._zeros(given[0], self.in_size) if x is None else x)
        return states[: len(states) // 2], states[len(states) // 2 :], gates


@shares(CELL)
class ChildSumTreeLSTM(_TreeNode):
    """A node of a Tree-LSTM, with any number of unordered children.

    Call:
        ``layer(c1, c2, ..., h1, h2, ..., x)`` takes each child's c and h, ``(batch, out_size)``,
        and the input ``(batch, in_size)``. Any may be None. It returns the node's c and h.

    >>> node, x = ChildSumTreeLSTM(3, 5), np.ones((1, 3), np.float32)
    >>> c, h = node(x)
    >>> node(c, c, h, h, None)[1].shape
    (1, 5)
    """

    def __init__(self, in_size: int, out_size: int) -> None:
        super().__init__(in_size, out_size, 4)
        with self.init_scope():
            self.W_h_aio = Linear(out_size, 3 * out_size, nobias=True)
            self.W_h_f = Linear(out_size, out_size, nobias=True)

    def forward(self, *cshsx: Operand | None) -> tuple[Variable, ...]:
        cs, hs, gates = self._parts(cshsx)
        if not cs:
            a, i, o, _ = split_axis(gates, 4, 1)
            c = tanh(a) * sigmoid(i)
            return c, sigmoid(o) * tanh(c)
        aio, f = split_axis(gates, [3 * self.state_size], 1)
        forgets = [f + self.W_h_f(h) for h in hs]
        return tree_lstm(*cs, concat([aio + self.W_h_aio(_total(hs)), *forgets]))


@shares(ChildSumTreeLSTM)
class NaryTreeLSTM(_TreeNode):
    """A node of a Tree-LSTM, with a fixed number of ordered children.

    Args:
        n_ary: The number of children.
    """

    def __init__(self, in_size: int, out_size: int, n_ary: int = 2) -> None:
        if n_ary < 1:
            raise ValueError(f"n_ary must be at least 1, but is {n_ary}.")
        super().__init__(in_size, out_size, 3 + n_ary)
        self.n_ary = n_ary
        for child in range(1, n_ary + 1):
            self.add_link(f"W_h{child}", Linear(out_size, (3 + n_ary) * out_size, nobias=True))

    def forward(self, *cshsx: Operand | None) -> tuple[Variable, ...]:
        if len(cshsx) != 2 * self.n_ary + 1:
            raise ValueError(
                f"With {self.n_ary} children, NaryTreeLSTM takes {2 * self.n_ary + 1} arguments, "
                f"but got {len(cshsx)}. Pass None for the c and h of a missing child."
            )
        cs, hs, gates = self._parts(cshsx)
        lateral = [self[f"W_h{child}"](h) for child, h in enumerate(hs, 1)]
        return tree_lstm(*cs, _total([gates, *lateral]))
