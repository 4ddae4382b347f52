"""Finds what a node says about its place in a graph, or else makes it a foreign node."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from kusari.autograd import FunctionNode, Op, Variable
from kusari.graph.structure import Foreign
from kusari.graph.trees import is_operand

_CHECKS = {"label", "check", "_check", "check_type_forward", "any_layout"}
_DERIVATIVES = {"vjp", "fresh_grads", "gradient", "backward", "backward_accumulate"}


def is_declared(kind: type, with_gradient: bool) -> bool:
    """Tell whether a class has a graph operation: its own, or a base's that computes alike."""
    harmless = _CHECKS if with_gradient else _CHECKS | _DERIVATIVES
    overridden: set[str] = set()
    for base in kind.__mro__:
        own = vars(base)
        if base is not Op and ("graph_op" in own or "to_graph" in own):
            return not any(hasattr(base, name) for name in overridden)
        overridden.update(name for name in own.keys() - harmless if name[:2] != "__")
    return False


def foreign(before: Any, gaps: Sequence[bool]) -> Foreign:
    """Describe a function by a copy from before it ran. `gaps` marks the inputs that are None."""

    def run(*xs: Variable) -> list[Variable]:
        given = iter(xs)
        operands = [Variable(None) if gap else next(given) for gap in gaps]
        fresh = copy.copy(before)
        if hasattr(fresh, "_call_again"):
            ys = fresh._call_again(operands)
        else:
            ys = fresh.apply(operands) if isinstance(fresh, FunctionNode) else fresh(*operands)
        return [y for y in ([ys] if is_operand(ys) else ys) if y.dtype is not None]

    return Foreign(type(before).__name__, before, run)
