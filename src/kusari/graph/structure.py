"""What a graph is made of."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from kusari.autograd import Parameter, Variable
from kusari.graph.replay import Replay
from kusari.graph.schema import OPERATIONS, Effect
from kusari.utils.array import Array

WHOLE = (None, None, 1)  # the slice that takes all of an axis


class CaptureError(ValueError):
    """A model cannot be written down as a graph that is right for other inputs."""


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
        owner: The link that holds a parameter or buffer, and the attribute.
    """

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    kind: Literal["input", "parameter", "buffer", "constant", "result"] = "result"
    array: Any = field(default=None, repr=False)
    parameter: Parameter | None = field(default=None, repr=False)
    owner: tuple[Any, str] | None = field(default=None, repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def live(self) -> Any:
        """The Parameter or array that a stored value is now, after any loading or moving."""
        if self.parameter is not None:
            return self.parameter
        return self.array if self.owner is None else getattr(*self.owner)


class Foreign(NamedTuple):
    """What stands behind a ``custom`` node.

    Attributes:
        name: The class name of the FunctionNode or Function, or the name given to `as_funcnode`.
        function: That object, for its attributes.
        run: Applies it afresh to Variables, and returns a sequence of Variables.
        is_whole: From whether the recording is of one call, whether it gets this node, and not
            the functions that `run` applies.
    """

    name: str
    function: Any
    run: Callable[..., Sequence[Any]]
    is_whole: Callable[[bool], bool] | None = None


@dataclass(eq=False, slots=True)
class Node:
    """One application of the `Operation` called `op`; or of `foreign`, if `op` is ``custom``.

    Attributes:
        attrs: Numbers, strings, tuples and Graphs. Any length among them may be a `Dim`.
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

    @property
    def kind(self) -> str:
        return self.foreign.name if self.foreign else self.op

    @property
    def effect(self) -> Effect | None:
        return None if self.foreign else OPERATIONS[self.op].effect

    def pure(self) -> Node:
        """Return a twin without the effect."""
        twin = OPERATIONS[OPERATIONS[self.op].pure]
        inputs = self.inputs[: len(twin.inputs)]
        attrs = {name: self.attrs[name] for name in twin.attributes}
        return dataclasses.replace(self, op=twin.name, inputs=inputs, attrs=attrs)

    def __str__(self) -> str:
        return f"{self.kind} in link {self.path}" + (f" ({self.line})" if self.line else "")


class Sample(NamedTuple):
    """Arrays for a graph's inputs, and what the model itself made of them."""

    inputs: list[Array]
    outputs: list[Any]


def one_or_tuple(outputs: list[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@dataclass(eq=False)
class Graph:
    """A model's computation as a list of nodes, each after those that it reads.

    Attributes:
        symbols: For each name in a `Dim`, the value and the axis whose length it is. It is empty
            if all shapes are fixed. With a free batch axis alone, it holds ``"batch"``, and
            further names only for lengths that are no multiple of that plus a number. The axis
            ``~i`` stands for the `i`-th element of a value that is computed from lengths.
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
        return any(node.effect == "noise" for node in self.nodes)

    def without_noise(self) -> Graph:
        """Return a twin in which each random node gives its mean, so results can be compared."""
        nodes = [node.pure() if node.effect == "noise" else node for node in self.nodes]
        return dataclasses.replace(self, nodes=nodes)

    def steps(self, inputs: Sequence[Any]) -> Iterator[tuple[Node, Sequence[Variable]]]:
        """Replay the graph through Kusari's functions, and yield each node with its results."""
        return iter(Replay(self, inputs))

    def run(self, inputs: Sequence[Any]) -> list[Variable]:
        """Return a Variable for each output. Gradients reach the model's own parameters."""
        return Replay(self, inputs).outputs()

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
