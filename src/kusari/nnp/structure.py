"""A network's variables and functions as plain data, with the walks over them."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kusari.nnp import schema
from kusari.nnp.limits import NnpError, listed
from kusari.utils.array import Shape

OPEN_END = 2**31 - 1
"""A Slice's `start` or `stop` that is not given."""


class Filler(NamedTuple):
    """NNabla's description of an initializer or a generator."""

    type: str
    multiplier: float


@dataclass(frozen=True, slots=True)
class Declaration:
    """A variable. In an input's shape, -1 stands for the batch size."""

    name: str
    shape: Shape = ()
    is_parameter: bool = False
    initializer: Filler | None = None

    @classmethod
    def from_proto(cls, proto: Any) -> Declaration:
        if proto.type not in ("Buffer", "Parameter"):
            raise NnpError(
                f"The variable {proto.name!r} has the type {proto.type!r}, which is neither "
                "'Buffer' nor 'Parameter'."
            )
        is_parameter, described = proto.type == "Parameter", proto.initializer
        shape = tuple(n if n > 0 or is_parameter else -1 for n in proto.shape.dim)
        filler = Filler(described.type, described.multiplier) if described.type else None
        return cls(proto.name, shape, is_parameter, filler)

    def to_proto(self) -> Any:
        return schema.message(
            "Variable",
            name=self.name,
            type="Parameter" if self.is_parameter else "Buffer",
            shape={"dim": self.shape},
            initializer=self.initializer and self.initializer._asdict(),
        )

    def shape_at(self, batch_size: int) -> Shape:
        return tuple(batch_size if n < 0 else n for n in self.shape)


@dataclass(frozen=True, slots=True)
class Step:
    """One of NNabla's functions, applied to named variables."""

    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_proto(cls, proto: Any) -> Step:
        inputs, outputs = tuple(proto.input), tuple(proto.output)
        return cls(proto.name, proto.type, inputs, outputs, schema.arguments_of(proto))

    def to_proto(self) -> Any:
        fields = schema.argument_fields(self.type, self.arguments)
        return schema.message(
            "Function",
            name=self.name,
            type=self.type,
            input=self.inputs,
            output=self.outputs,
            **fields,
        )

    def __str__(self) -> str:
        return f"function {self.name!r} ({self.type})"


@dataclass
class Plan:
    """A network without its weights or loops.

    Attributes:
        generators: How the executor fills those inputs that are no data.
        data_names: The executor's names for inputs and outputs.
        evaluation: The executor's other settings, by field name.
    """

    name: str
    batch_size: int
    variables: dict[str, Declaration]
    steps: list[Step]
    outputs: list[str] = field(default_factory=list)
    generators: dict[str, Filler] = field(default_factory=dict)
    data_names: dict[str, str] = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=dict)

    def produced(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.outputs}

    def sources(self) -> list[Declaration]:
        """Return the inputs and parameters: what is read, or is an output, but is not produced."""
        wanted = {name for step in self.steps for name in step.inputs}.union(self.outputs)
        wanted.difference_update(self.produced())
        return [variable for name, variable in self.variables.items() if name in wanted]

    def inputs(self) -> list[Declaration]:
        return [variable for variable in self.sources() if not variable.is_parameter]

    def unread(self) -> list[str]:
        read = {name for step in self.steps for name in step.inputs}
        return [name for name in self.produced() if name not in read]

    def check_names(self) -> None:
        """Require that each name is declared, and has one function at most that produces it."""
        names: set[str] = set()
        producers: dict[str, Step] = {}
        for step in self.steps:
            if step.name in names:
                raise NnpError(f"There are two functions named {step.name!r}.")
            names.add(step.name)
            if not step.outputs:
                raise NnpError(f"The {step} has no output.")
            for name in step.inputs + step.outputs:
                if name not in self.variables:
                    raise NnpError(f"The {step} uses {name!r}, which no variable declares.")
            for name in step.outputs:
                if name in producers:
                    raise NnpError(f"Both the {producers[name]} and the {step} produce {name!r}.")
                if self.variables[name].is_parameter:
                    raise NnpError(f"The {step} writes into the parameter {name!r}.")
                producers[name] = step

    def sort(self) -> None:
        """Put each step after those that it reads."""
        produced, by_name = self.produced(), {step.name: step for step in self.steps}
        before = {
            step.name: [produced[name].name for name in step.inputs if name in produced]
            for step in self.steps
        }
        places = {name: place for place, name in enumerate(before)}
        if all(places[other] < places[name] for name in before for other in before[name]):
            return
        try:
            order = graphlib.TopologicalSorter(before).static_order()
            self.steps = [by_name[name] for name in order]
        except graphlib.CycleError as error:
            raise NnpError(f"The functions {listed(error.args[1][1:])} form a cycle.") from None

    def prune(self) -> None:
        """Drop the steps that no output needs. They must be sorted."""
        wanted, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if not wanted.isdisjoint(step.outputs):
                wanted.update(step.inputs + step.outputs)
                kept.append(step)
        self.steps = kept[::-1]
        self.variables = {name: held for name, held in self.variables.items() if name in wanted}

    def downstream(self, names: Iterable[str]) -> set[str]:
        """Return `names` and all that is computed from them. The steps must be sorted."""
        reached = set(names)
        for step in self.steps:
            if not reached.isdisjoint(step.inputs):
                reached.update(step.outputs)
        return reached
