"""What is known about each operation that a node can be.

Axes are never negative. Operands broadcast as in NumPy, and a number is a 0-d constant. Images are
``(batch, channels, *space)``. The definitions are in `kusari.graph.operations`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

Effect = Literal["noise", "statistics"]


@dataclass(frozen=True)
class Operation:
    """`shape`, `compute` and `parts` take a node's inputs by position, and attributes by keyword.

    Attributes:
        inputs: Their names. The last may end in ``?`` if it is optional, or ``*`` for any number.
        shape: From Values, the result's shape, or a list with one for each result. A length that
            it cannot tell is None.
        compute: From Variables, the result or a tuple of results.
        parts: From a `Builder` and Values, the same in simpler operations.
        dtypes: Of each result. None stands for the attribute ``dtype``, or else the operands'.
        operands: "promoted" casts them to the widest dtype among them, and "first" casts floats to
            that of the first. With "mixed", they stay as they are.
        elementwise: Each element of the result comes from the operands' at that place alone.
        effect: It draws random numbers, or it moves statistics that are its last inputs, in place.
        pure: The operation that does the same without the effect, and gives the mean of any noise.
    """

    name: str
    inputs: tuple[str, ...]
    attributes: tuple[str, ...]
    shape: Callable[..., Any]
    compute: Callable[..., Any]
    parts: Callable[..., Any] | None = None
    dtypes: tuple[str | None, ...] | None = None
    operands: Literal["promoted", "first", "mixed"] = "first"
    elementwise: bool = False
    effect: Effect | None = None
    pure: str = ""

    def check(self, count: int, attributes: Collection[str]) -> None:
        """Raise unless a node may have that many inputs and these attributes."""
        mark = self.inputs[-1][-1] if self.inputs else ""
        enough = count >= len(self.inputs) - (mark in ("?", "*"))
        fits = enough and (count <= len(self.inputs) or mark == "*")
        if not fits or set(attributes) != set(self.attributes):
            raise TypeError(
                f"{self.name} takes the inputs {self.inputs} and the attributes {self.attributes}, "
                f"but got {count} inputs and {tuple(attributes)}."
            )


OPERATIONS: dict[str, Operation] = {}


def define(
    name: str,
    inputs: str,
    attributes: str,
    shape: Callable[..., Any],
    compute: Callable[..., Any],
    parts: Callable[..., Any] | None = None,
    **options: Any,
) -> None:
    """Add an `Operation`. `inputs` and `attributes` are names with spaces between them."""
    if name in OPERATIONS:
        raise ValueError(f"There is already an operation {name!r}. Choose another name.")
    names = tuple(inputs.split()), tuple(attributes.split())
    OPERATIONS[name] = Operation(name, *names, shape, compute, parts, **options)
