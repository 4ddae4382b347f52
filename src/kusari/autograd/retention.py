"""Notices what happens to a retained array between the forward and the backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kusari.backend import is_array
from kusari.kernels import layout
from kusari.utils.array import Array

if TYPE_CHECKING:
    from kusari.autograd.function_node import FunctionNode
    from kusari.autograd.variable_node import VariableNode

_MOST_VIEWS = 4

clock = [0]
"""Counts such events. A function notes it when it retains, and looks closer only if it moved."""


def note_update(node: VariableNode) -> None:
    """Note that an update rule is about to write into the array of `node`."""
    node._updated_at = clock[0] = clock[0] + 1


def note_move(node: VariableNode, old: Array, new: Array) -> None:
    """Note that `new` stands for the retained `old` from now on."""
    clock[0] += 1
    if (creator := node.creator_node) is not None:
        creator._kept_outputs = [new if y is old else y for y in creator._kept_outputs]


def follow_moves(function: FunctionNode) -> None:
    """Have `function` keep the arrays that its retained inputs have been converted to."""
    function._kept_inputs = [
        x if (guard := function.inputs[i]._guard) is None else guard.current(x)
        for i, x in zip(function._input_indexes_to_retain, function._kept_inputs, strict=False)
    ]


def updated_weights(function: FunctionNode, needs: Sequence[int]) -> list[VariableNode]:
    """Return the parameters whose update since the forward step changes a wanted gradient."""
    found, retained = [], function._input_indexes_to_retain
    for i, kept in zip(retained, function._kept_inputs, strict=False):
        node = _viewed(function.inputs[i], kept)
        # Of two retained factors, each serves the other's gradient and not its own.
        if node._updated_at > function._kept_at and any(
            j in needs for j in retained if j != i or len(retained) == 1
        ):
            weight: Any = node._variable()
            if weight is not None and layout.is_view(kept, weight._data[0]):
                found.append(node)
    return found


def _viewed(node: VariableNode, array: Array) -> VariableNode:
    """Follow a view such as ``W.T`` back to the node of the whole array."""
    for _ in range(_MOST_VIEWS if is_array(getattr(array, "base", None)) else 0):
        if node.creator_node is None or len(node.creator_node.inputs) != 1:
            break
        node = node.creator_node.inputs[0]
    return node
