"""What a graph is made of: values, nodes and lengths that depend on the inputs' sizes."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from kusari.autograd import Parameter, Variable
from kusari.utils.array import Array

BATCH = "batch"


class CaptureError(ValueError):
    """A model cannot be written down as a graph that is right for other inputs."""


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


def is_symbolic(attribute: Any) -> bool:
    """Tell whether a shape or an attribute holds a `Dim`."""
    if type(attribute) is tuple:
        return any(map(is_symbolic, attribute))
    return isinstance(attribute, Dim)


def unique_names() -> Callable[[str], str]:
    """Return a function that adds a number to each name that it has given out before."""
    counts: Counter[str] = Counter()

    def unique(name: str) -> str:
        new = name
        while counts[new]:
            new = f"{name}_{counts[name]}"
            counts[name] += 1
        counts[new] += 1
        return new

    return unique


@dataclass(eq=False, slots=True)
class Value:
    """An array that flows through a graph or is stored in it.

    Attributes:
        name: Unique in its graph. Parameters and buffers have their path, such as ``/bn/gamma``.
        shape: Each length is an int or a `Dim`.
        kind: A buffer is a link's persistent array; a constant is any other stored array.
        array: The contents of a parameter, buffer or constant. It is the model's own, not a copy.
        parameter: The model's `Parameter`, for that kind.
    """

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    kind: Literal["input", "parameter", "buffer", "constant", "result"] = "result"
    array: Array = field(default=None, repr=False)
    parameter: Parameter | None = field(default=None, repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Foreign(NamedTuple):
    """What stands behind a ``custom`` node.

    Attributes:
        name: The class name of the FunctionNode or Function, or the name given to `as_funcnode`.
        function: That object, for its attributes.
        run: Applies it afresh to Variables, and returns a sequence of Variables.
    """

    name: str
    function: Any
    run: Callable[..., Sequence[Any]]


@dataclass(eq=False, slots=True)
class Node:
    """One operation. `kusari.graph.operations` lists each `op` with its inputs and `attrs`.

    Attributes:
        attrs: Numbers, strings and tuples of them. Any length among them may be a `Dim`.
        name: Unique among the nodes, such as ``/block/conv/conv``.
        path: The link that was running.
        line: Where the model's own code applied it.
        origin: The node class or function that it is part of, and the serial number of that step.
    """

    op: str
    inputs: list[Value]
    outputs: list[Value]
    attrs: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    path: str = "/"
    line: str = ""
    foreign: Foreign | None = None
    origin: tuple[str, int] = ("", 0)

    def __str__(self) -> str:
        what = self.foreign.name if self.foreign else self.op
        return f"{what} in link {self.path}" + (f" ({self.line})" if self.line else "")


class Sample(NamedTuple):
    """Arrays for a graph's inputs, and what the model itself made of them."""

    inputs: list[Array]
    outputs: list[Array]


@dataclass(eq=False)
class Graph:
    """A model's computation as a list of nodes, each after those that it reads.

    Attributes:
        symbols: For each name in a `Dim`, the value and the axis whose length it is. It is empty
            if all shapes are fixed. With a free batch axis alone, it holds ``"batch"``, and
            further names only for lengths that are no multiple of that plus a number.
        sizes: The length of each of the inputs' symbols in the arguments that were captured.
        samples: For checking a conversion: first those arguments, then other data, of other
            sizes where they are free.
        pack: Turns a list of the outputs into the tuple, dict or Variable that the model gave.
    """

    inputs: list[Value]
    outputs: list[Value]
    nodes: list[Node]
    symbols: dict[str, tuple[Value, int]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list, repr=False)
    pack: Callable[[list[Any]], Any] = field(default=tuple, repr=False)

    @property
    def stored(self) -> list[Value]:
        """The parameters, buffers and constants, in the order of their first use."""
        read = (value for node in self.nodes for value in node.inputs)
        return list(dict.fromkeys(value for value in read if value.array is not None))

    @property
    def parameters(self) -> dict[str, Value]:
        return {value.name: value for value in self.stored if value.kind == "parameter"}

    @property
    def buffers(self) -> dict[str, Value]:
        return {value.name: value for value in self.stored if value.kind == "buffer"}

    @property
    def is_random(self) -> bool:
        return any(node.op in _WITHOUT_NOISE for node in self.nodes)

    def without_noise(self) -> Graph:
        """Return a twin in which each random node gives its mean, so results can be compared."""
        nodes = [
            dataclasses.replace(node, op=_WITHOUT_NOISE[node.op], attrs={})
            if node.op in _WITHOUT_NOISE
            else node
            for node in self.nodes
        ]
        return dataclasses.replace(self, nodes=nodes)

    def steps(self, inputs: Sequence[Any]) -> Iterator[tuple[Node, Sequence[Variable]]]:
        """Replay the graph through Kusari's functions, and yield each node with its results."""
        from kusari.graph.replay import steps

        return steps(self, inputs)

    def run(self, inputs: Sequence[Any]) -> list[Variable]:
        """Return a Variable for each output. Gradients reach the model's own parameters."""
        found: dict[Value, Any] = dict.fromkeys(self.outputs)
        for node, results in self.steps(inputs):
            found.update(
                pair for pair in zip(node.outputs, results, strict=True) if pair[0] in found
            )
        return [found[value] for value in self.outputs]

    def __call__(self, *inputs: Any) -> Any:
        """Like `run`, but arrange the outputs as the model does."""
        return self.pack(self.run(inputs))

    def __str__(self) -> str:
        def typed(values: list[Value]) -> str:
            return ", ".join(f"{v.name} ({', '.join(map(str, v.shape))})" for v in values)

        lines = [f"inputs: {typed(self.inputs)}"]
        for node in self.nodes:
            read = ", ".join(value.name for value in node.inputs)
            lines.append(f"{typed(node.outputs)} = {node.op}({read})")
        return "\n".join([*lines, f"outputs: {typed(self.outputs)}"])


_WITHOUT_NOISE = {"dropout": "identity", "noisy": "identity"}
