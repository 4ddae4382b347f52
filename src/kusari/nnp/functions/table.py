"""The table of functions, and how a step is applied.

An entry takes a step's inputs by position, and by keyword those of its arguments that it names.
The keyword ``context`` gets the `Context`, and ``n_outputs`` the number of the step's outputs.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kusari.autograd import Variable, as_variable
from kusari.backend import Device
from kusari.nnp.limits import Limits, NnpError
from kusari.nnp.structure import Plan, Step
from kusari.utils.type_check import InvalidType

Compute = Callable[..., Any]


class Context(NamedTuple):
    batch_size: int
    device: Device
    limits: Limits

    def allow(self, shape: Iterable[int]) -> None:
        """Refuse a result that is over the limit, before it is made."""
        self.limits.check("max_bytes", 4 * math.prod(shape), "The size of its result")


class Entry(NamedTuple):
    compute: Compute
    keywords: frozenset[str]
    least: int
    most: float
    indexes: tuple[int, ...]
    moves: bool
    untrained: slice


FUNCTIONS: dict[str, Entry] = {}


def function(
    name: str,
    indexes: tuple[int, ...] = (),
    moves: bool = False,
    untrained: slice = slice(0),
    like: Compute | None = None,
    but: tuple[str, ...] = (),
) -> Callable[[Compute], Compute]:
    """Register a function.

    Args:
        indexes: The inputs that hold labels or positions.
        moves: It only rearranges the elements of its one input, whatever their dtype.
        untrained: The inputs that no optimizer may change, whatever their ``need_grad``.
        like: It also takes the keywords of this function.
        but: Except these.
    """

    def register(compute: Compute) -> Compute:
        parameters = inspect.signature(compute).parameters.values()
        both = *parameters, *inspect.signature(like or compute).parameters.values()
        keywords = frozenset(p.name for p in both if p.kind == p.KEYWORD_ONLY).difference(but)
        inputs = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        least = sum(p.default is p.empty for p in inputs)
        most = math.inf if any(p.kind == p.VAR_POSITIONAL for p in parameters) else len(inputs)
        FUNCTIONS[name] = Entry(compute, keywords, least, most, indexes, moves, untrained)
        return compute

    return register


def unsupported(steps: Iterable[Step]) -> dict[str, list[str]]:
    """Return the names of the steps of each type that has no entry."""
    found: dict[str, list[str]] = {}
    for step in steps:
        if step.type not in FUNCTIONS:
            found.setdefault(step.type, []).append(step.name)
    return found


def check_supported(steps: Sequence[Step]) -> None:
    if found := unsupported(steps):
        kinds = ", ".join(
            f"{kind!r} (at {names[0]!r}{f' and {len(names) - 1} more' * (len(names) > 1)})"
            for kind, names in sorted(found.items())
        )
        raise NnpError(
            f"These functions are not supported: {kinds}. An NnpNetworkPass can cut the network "
            "before them, or remove them."
        )
    for step in steps:
        entry = FUNCTIONS[step.type]
        if not entry.least <= len(step.inputs) <= entry.most:
            raise NnpError(f"The {step} cannot take {len(step.inputs)} inputs.")


def never_trained(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        yield from step.inputs[FUNCTIONS[step.type].untrained]


def index_inputs(plan: Plan) -> set[str]:
    """Return the inputs whose values are used as labels or positions, and as nothing else."""
    numbers = set(plan.outputs)
    for step in reversed(plan.steps):
        entry = FUNCTIONS[step.type]
        if not (entry.moves and numbers.isdisjoint(step.outputs)):
            numbers.update(name for i, name in enumerate(step.inputs) if i not in entry.indexes)
    return {variable.name for variable in plan.inputs()} - numbers


def apply(step: Step, xs: Sequence[Variable], context: Context) -> Sequence[Variable]:
    entry = FUNCTIONS[step.type]
    offered = {**step.arguments, "context": context, "n_outputs": len(step.outputs)}
    if offered.get("shape", ())[:1] == (-1,):
        offered["shape"] = (context.batch_size, *offered["shape"][1:])
    try:
        ys = entry.compute(*xs, **{key: offered[key] for key in entry.keywords})
        ys = ys if isinstance(ys, tuple | list) else (ys,)
        if len(ys) != len(step.outputs):
            raise ValueError(f"It gives {len(ys)} outputs, not {len(step.outputs)}.")
    except (InvalidType, ValueError, TypeError, IndexError, ArithmeticError) as error:
        given = ", ".join(f"{n!r} {x.shape}" for n, x in zip(step.inputs[:8], xs, strict=False))
        reason = error.args[0] if isinstance(error, InvalidType) else error
        raise NnpError(f"The {step} fails{f' on {given}' * bool(xs)}: {reason}") from error
    return [as_variable(context.device.send(y)) if isinstance(y, np.ndarray) else y for y in ys]


def axis_of(x: Variable, axis: int, more: int = 0) -> int:
    """Return a non-negative axis of `x`, or of an array with `more` further axes."""
    rank = x.ndim + more
    if not -rank <= axis < rank:
        raise ValueError(f"There is no axis {axis} in {x.shape}.")
    return axis % rank


def check_ranks(*xs: Variable) -> None:
    """NNabla broadcasts no missing axes, so NumPy's way of adding them would be a guess."""
    if len({x.ndim for x in xs}) > 1:
        raise ValueError("The operands must have the same number of axes.")
