"""Branches and loops, whose bodies are graphs.

With ``by_shape``, the inputs' lengths alone decide which way a run takes. Otherwise the decision is
a user's read of `Variable.array`, so that a trace knows that it holds for these values only.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Variable, peek
from kusari.graph.lengths import ANY_RANK, Lengths
from kusari.graph.schema import define
from kusari.graph.structure import Graph, Value


def common_shape(*values: Value) -> Lengths:
    """Return what is fixed and alike in all the shapes, with None for the other lengths."""
    shapes = [x.shape for x in values]
    if ANY_RANK in shapes or len(set(map(len, shapes))) > 1:
        return ANY_RANK
    columns = map(set, zip(*shapes, strict=True))
    return tuple(n if not others and isinstance(n, int) else None for n, *others in columns)


def _item(x: Variable, by_shape: bool) -> Any:
    return (peek(x) if by_shape else x.array).item()


def _branch_shapes(*inputs: Value, then: Graph, otherwise: Graph, **_: Any) -> list[Lengths]:
    return [common_shape(*pair) for pair in zip(then.outputs, otherwise.outputs, strict=True)]


def _branch(condition: Any, *operands: Any, then: Graph, otherwise: Graph, by_shape: bool) -> Any:
    ys = (then if _item(condition, by_shape) else otherwise).run(operands)
    return ys if operands else [condition.device.send(peek(y)) for y in ys]


def _loop_shapes(*inputs: Value, body: Graph, carried: int, **_: Any) -> list[Lengths]:
    stacked = map(common_shape, body.outputs[1 + carried :])
    return [
        *map(common_shape, body.inputs[2 : 2 + carried]),
        *(shape if shape == ANY_RANK else (None, *shape) for shape in stacked),
    ]


def _loop(
    count: Any, going: Any, *operands: Any, body: Graph, carried: int, scanned: int, by_shape: bool
) -> list[Any]:
    states, fixed = list(operands[:carried]), operands[carried + scanned :]
    sequences = [F.separate(x) for x in operands[carried : carried + scanned]]
    rows = []
    for i in range(_item(count, by_shape)):
        if not _item(going, by_shape):
            break
        step = np.array(i, np.int64)
        going, *results = body.run([step, going, *states, *(x[i] for x in sequences), *fixed])
        states = results[:carried]
        rows.append(results[carried:])
    if rows:
        return [*states, *map(F.stack, zip(*rows, strict=True))]
    return states + [
        np.zeros((0, *(n if isinstance(n, int) else 0 for n in y.shape)), y.dtype)
        for y in body.outputs[1 + carried :]
    ]


# Both branches take all the operands.
define("if", "condition operands*", "then otherwise by_shape", _branch_shapes, _branch)
# The body runs `count` times, or until it ends the condition. Its inputs are the step's number, the
# condition, `carried` states, a row of each of `scanned` operands, and the other operands. Its
# outputs are the condition, the next states, and rows of results, which are stacked.
define("loop", "count condition operands*", "body carried scanned by_shape", _loop_shapes, _loop)
