"""The memory cells of the LSTM and its tree-shaped relatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kusari.autograd import Operand, Variable, as_variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.activation.squashing import sigmoid, tanh
from kusari.functions.array.joining import separate, split_axis
from kusari.functions.checks import check_floats, check_shape
from kusari.functions.rnn.fused import (
    Fused,
    first_rows,
    first_rows_in_graph,
    or_zeros,
    with_idle_rows,
    with_idle_rows_in_graph,
)
from kusari.kernels import recurrent
from kusari.utils.array import Array
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType

__all__ = ["lstm", "slstm", "tree_lstm"]


def _check_cells(cs: Sequence[Array], xs: Sequence[Array], gates: int, batch: int = -1) -> None:
    check_floats(*cs, *xs)
    shape = cs[0].shape
    if len(shape) < 2:
        raise InvalidType(f"c must have shape (batch, units, ...), but has {shape}.")
    for c in cs:
        check_shape("Every c", c, shape)
    for x in xs:
        wanted = (shape[0] if batch < 0 else batch, gates * shape[1], *shape[2:])
        check_shape(f"x, with {gates} gates for each unit of c {shape},", x, wanted)


def split_gates(x: Operand) -> Sequence[Variable]:
    """Return the candidate, input, forget and output gates, which alternate along axis 1."""
    return separate(as_variable(x).reshape(len(x), x.shape[1] // 4, 4, *x.shape[2:]), 2)


def _as_rows(x: Array) -> Array:
    """Move the units to the last axis, and flatten the others."""
    if x.ndim == 2:
        return x
    x = get_array_module(x).moveaxis(x, 1, -1)
    return x.reshape(x.size // max(x.shape[-1], 1), x.shape[-1])


def _from_rows(rows: Array, x: Array) -> Array:
    if x.ndim == 2:
        return rows
    return get_array_module(x).moveaxis(rows.reshape(len(x), *x.shape[2:], rows.shape[1]), -1, 1)


def _extended(new: Array, old: Array) -> Array:
    return (
        new if len(new) == len(old) else get_array_module(new).concatenate((new, old[len(new) :]))
    )


class LSTM(Fused):
    """Inputs: the previous c and the gates. Outputs: c and h."""

    def check(self, c: Array, x: Array) -> None:
        _check_cells([c], [x], 4, min(c.shape[:1] + x.shape[:1], default=0))

    def forward(self, inputs: Arrays) -> Arrays:
        self._input_indexes_to_retain = (0, 1)
        c_prev, x = inputs
        c, h = recurrent.lstm_cell(_as_rows(c_prev[: len(x)]), _as_rows(x))
        return _extended(_from_rows(c, x), c_prev), _from_rows(h, x)

    def gradients(self, needs: Sequence[int], gys: Sequence[Array], inputs: Arrays) -> Arrays:
        c_prev, x = inputs
        active = c_prev[: len(x)]
        gc, gh = or_zeros(gys[0], c_prev), or_zeros(gys[1], active)
        gc_prev, gx = recurrent.lstm_cell_grad(*map(_as_rows, (active, x, gc[: len(x)], gh)))
        return _extended(_from_rows(gc_prev, x), gc), _from_rows(gx, x)

    def composed(self, c_prev: Variable, x: Variable) -> Sequence[Variable]:
        a, i, f, o = split_gates(x)
        c = tanh(a) * sigmoid(i) + sigmoid(f) * first_rows(c_prev, len(x))
        return with_idle_rows(c, c_prev), sigmoid(o) * tanh(c)

    def to_graph(self, g: Any, c_prev: Any, x: Any) -> Any:
        c, h = g("lstm_cell", first_rows_in_graph(g, c_prev, x.shape[0]), x)
        return with_idle_rows_in_graph(g, c, c_prev), h


def lstm(c_prev: Operand, x: Operand) -> tuple[Variable, ...]:
    """Take one step of an LSTM, from gates that are already summed.

    The new cell is ``c = tanh(a) sigmoid(i) + c_prev sigmoid(f)``, and the output is
    ``h = tanh(c) sigmoid(o)``.

    Args:
        c_prev: ``(batch, units, ...)``.
        x: ``(batch, 4 * units, ...)``: a, i, f and o of the first unit, then those of the second.
            It may have fewer rows than `c_prev`. So does h then, and the other cells are kept.

    Returns:
        c in the shape of `c_prev`, and h with the rows of `x`.

    >>> c, h = lstm(np.zeros((3, 5)), np.ones((2, 20)))
    >>> c.shape, h.shape
    ((3, 5), (2, 5))
    """
    return LSTM().apply((c_prev, x))


def slstm(c_prev1: Operand, c_prev2: Operand, x1: Operand, x2: Operand) -> tuple[Variable, ...]:
    """Return c and h of an S-LSTM node, from two children's cells and gates laid out as in `lstm`.

    Each child adds its own share to c, and the output gate is ``sigmoid(o1 + o2)``.

    Args:
        c_prev1: The first child's cell, ``(batch, units, ...)``.
        c_prev2: The second child's, in the same shape.
        x1: The gates from the first child, ``(batch, 4 * units, ...)``.
        x2: Those from the second.

    Returns:
        c and h, each in the shape of a child's cell.
    """
    _check_cells([peek(c_prev1), peek(c_prev2)], [peek(x1), peek(x2)], 4)
    (a1, i1, f1, o1), (a2, i2, f2, o2) = split_gates(x1), split_gates(x2)
    written = tanh(a1) * sigmoid(i1) + tanh(a2) * sigmoid(i2)
    c = written + sigmoid(f1) * c_prev1 + sigmoid(f2) * c_prev2
    return c, sigmoid(o1 + o2) * tanh(c)


@shares(slstm)
def tree_lstm(*inputs: Operand) -> tuple[Variable, ...]:
    """Return c and h of a Tree-LSTM node, from its N children's cells and then its gates.

    The gates have ``3 + N`` blocks along axis 1: candidate, input, output, and a forget gate for
    each child.

    Args:
        *inputs: N cells ``(batch, units, ...)``, and then the gates
            ``(batch, (3 + N) * units, ...)``.
    """
    if len(inputs) < 2:
        raise InvalidType("tree_lstm takes at least one child's cell, and then the gates.")
    *cs, x = inputs
    _check_cells([peek(c) for c in cs], [peek(x)], 3 + len(cs))
    a, i, o, *fs = split_axis(x, 3 + len(cs), 1)
    c = tanh(a) * sigmoid(i)
    for f, child in zip(fs, cs, strict=True):
        c = c + sigmoid(f) * child
    return c, sigmoid(o) * tanh(c)
