"""Lengths that depend on the inputs' sizes, and what shape rules are made of."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

BATCH = "batch"
Lengths = tuple[Any, ...]
"""Each is an int or a `Dim`. A shape rule gives None for one that it cannot tell."""
ANY_RANK: Lengths = (...,)
"""The shape of a value of a file whose number of axes only a run can tell."""


@dataclass(frozen=True)
class Dim:
    """A length of ``scale * product(symbols) + offset``; see `Graph.symbols`.

    >>> str(Dim(("batch",), 5)), Dim(("batch",), 5).at({"batch": 3})
    ('5*batch', 15)
    """

    symbols: tuple[str, ...] = (BATCH,)
    scale: int = 1
    offset: int = 0

    def at(self, sizes: Mapping[str, int]) -> int:
        return self.scale * math.prod(sizes[name] for name in self.symbols) + self.offset

    def __str__(self) -> str:
        factors = self.symbols if self.scale == 1 else (str(self.scale), *self.symbols)
        return "*".join(factors) + (f"{self.offset:+}" if self.offset else "")


def resolved(attribute: Any, sizes: Mapping[str, int]) -> Any:
    """Return a shape or an attribute with a number in place of each `Dim`."""
    if type(attribute) is tuple:
        return tuple(resolved(part, sizes) for part in attribute)
    return attribute.at(sizes) if isinstance(attribute, Dim) else attribute


def symbols_in(attribute: Any) -> Iterator[str]:
    if isinstance(attribute, Dim):
        yield from attribute.symbols
    elif type(attribute) is tuple:
        for part in attribute:
            yield from symbols_in(part)


def is_symbolic(attribute: Any) -> bool:
    """Tell whether a shape or an attribute holds a `Dim`."""
    return any(symbols_in(attribute))


def derived(formula: Callable[..., int], *operands: Any) -> int | None:
    """Return the formula's result, or None if a free length goes into it."""
    return None if is_symbolic(operands) else formula(*operands)


def joint(*shapes: Lengths) -> Lengths:
    """Return the shape that `shapes` broadcast to."""
    result = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        lengths = set(column) - {1} or {1}
        fixed = {n for n in lengths if isinstance(n, int)}
        if len(fixed) > 1:
            raise ValueError(f"The shapes {shapes} do not broadcast together.")
        result.append(fixed.pop() if fixed else lengths.pop() if len(lengths) == 1 else None)
    return tuple(result[::-1])


def spliced(shape: Lengths, axis: int, *lengths: Any) -> Lengths:
    """Return `shape` with `lengths` in place of one axis."""
    return *shape[:axis], *lengths, *shape[axis + 1 :]


def same(x: Any, *others: Any, **attrs: Any) -> Lengths:
    return tuple(x.shape)


def broadcast(*xs: Any) -> Lengths:
    return joint(*(x.shape for x in xs))
