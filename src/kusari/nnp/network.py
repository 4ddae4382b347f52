"""A loaded network, as a Link."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import kusari.functions as F
from kusari.autograd import Parameter, Variable, as_variable, peek
from kusari.backend import is_array
from kusari.configuration import no_backprop_mode, using_config
from kusari.graph import name_value
from kusari.graph.recording import suspended
from kusari.graph.replay import to_host
from kusari.graph.state import seeded
from kusari.links.link import Link
from kusari.nnp.archive import Weight
from kusari.nnp.editing import Draft
from kusari.nnp.fillers import describe, filled
from kusari.nnp.functions import Context, apply, index_inputs
from kusari.nnp.limits import Limits, NnpError, listed
from kusari.nnp.saving import archive_of, write
from kusari.nnp.structure import Declaration, Step
from kusari.utils.array import Shape

Observer = Callable[[Step, list[Variable]], Step]


class NnpVariable:
    """Describes one variable of an `NnpNetwork`.

    Attributes:
        name: Its name in the file.
        dtype: int32 for an input that only holds labels or indexes, and otherwise float32.
            Either may be passed.
        batch_axes: For an input, the axes whose length is the batch size.
        generator: For an input that the executor fills, its ``type`` and ``multiplier``.
    """

    def __init__(self, network: NnpNetwork, declared: Declaration) -> None:
        self._network, self.name = network, declared.name
        is_input = self.name in network._inputs
        self.dtype = np.dtype(np.int32 if self.name in network._indexes else np.float32)
        self.batch_axes = tuple(i for i, n in enumerate(declared.shape) if n < 0 and is_input)
        self.generator = network._plan.generators.get(self.name) if is_input else None

    @property
    def shape(self) -> Shape:
        """At the network's batch size. The first question about a result runs the network."""
        network = self._network
        if self.name in network._inputs or self.name in network._attributes:
            return network._plan.variables[self.name].shape_at(network.batch_size)
        return network._shapes_at(network.batch_size)[self.name]

    @property
    def value(self) -> Any:
        """For a weight, its Parameter, or its array if it is fixed. Otherwise None."""
        attribute = self._network._attributes.get(self.name)
        return attribute and getattr(self._network, attribute)

    def __repr__(self) -> str:
        return f"NnpVariable({self.name!r}, shape={self.shape})"


class NnpNetwork(Link):
    """A network from `NnpLoader.get_network`.

    Call it with a dict of arrays or Variables by input name, with keywords, or with the inputs in
    order. It returns a dict of Variables by output name. Weights that need a gradient are its
    parameters, and the others its persistent arrays, both under the file's names.
    """

    def __init__(self, draft: Draft, limits: Limits) -> None:
        super().__init__()
        self._plan, self._defaults, self._limits = draft.plan, draft.defaults, limits
        self._inputs = {variable.name: variable for variable in draft.plan.inputs()}
        self._indexes = index_inputs(draft.plan)
        self._shapes: dict[int, dict[str, Shape]] = {}
        self._attributes: dict[str, str] = {}
        self._find_last_uses()
        for variable in draft.plan.sources():
            if variable.is_parameter:
                self._hold(variable.name, draft.scope[variable.name], variable.name in draft.fixed)
        self._check(draft.pooled_whole)

    def _find_last_uses(self) -> None:
        steps = self._plan.steps
        self._last_use = {n: i for i, step in enumerate(steps) for n in step.inputs + step.outputs}
        self._last_use.update(dict.fromkeys(self._plan.outputs, len(steps)))

    def _hold(self, name: str, parameter: Parameter, fixed: bool) -> None:
        attribute = name
        while attribute in vars(self) or hasattr(type(self), attribute):
            attribute += "_"
        self._attributes[name] = attribute
        if fixed or not parameter.requires_grad:
            self.add_persistent(attribute, parameter.array)
        else:
            with self.init_scope():
                setattr(self, attribute, parameter)

    @property
    def batch_size(self) -> int:
        """The batch size in the descriptions. A call takes its own from the inputs."""
        return self._plan.batch_size

    def _described(self, names: Any) -> dict[str, NnpVariable]:
        return {name: NnpVariable(self, self._plan.variables[name]) for name in names}

    @property
    def inputs(self) -> dict[str, NnpVariable]:
        return self._described(self._inputs)

    @property
    def outputs(self) -> dict[str, NnpVariable]:
        """The results that nothing reads, and those that an executor names."""
        return self._described(self._plan.outputs)

    @property
    def variables(self) -> dict[str, NnpVariable]:
        return self._described(self._plan.variables)

    def forward(self, /, *args: Any, **named: Any) -> dict[str, Variable]:
        if len(args) == 1 and isinstance(args[0], Mapping):
            given = {**args[0], **named}
        elif len(args) <= len(self._inputs):
            given = {**dict(zip(self._inputs, args, strict=False)), **named}
        else:
            raise TypeError(f"Got {len(args)} inputs, but there are only {listed(self._inputs)}.")
        return self._run(*self._completed({**self._defaults_in_use(), **given}))

    def _defaults_in_use(self) -> dict[str, Any]:
        return {name: x for name, x in self._defaults.items() if name in self._inputs}

    def _completed(self, given: dict[str, Any]) -> tuple[dict[str, Variable], int]:
        """Check the inputs, add the generated ones, and find the batch size."""
        generators = self._plan.generators
        missing = [name for name in self._inputs if name not in given and name not in generators]
        if missing or not given.keys() <= self._inputs.keys():
            raise NnpError(
                f"The network {self._plan.name!r} takes the inputs {listed(self._inputs)}, but got "
                f"{listed(given)}." + (f" It lacks {listed(missing)}." if missing else "")
            )
        held, batch, source = {}, None, ""
        for name, x in given.items():
            x = held[name] = as_variable(x if is_array(peek(x)) else np.asarray(x))
            declared = self._inputs[name]
            if batch is None and -1 in declared.shape and x.ndim == len(declared.shape):
                batch = x.shape[declared.shape.index(-1)]
                source = f", at the batch size of {name!r}"
            wanted = declared.shape_at(self.batch_size if batch is None else batch)
            if x.shape != wanted:
                raise NnpError(
                    f"The input {name!r} has the shape {x.shape}, but the network takes {wanted}"
                    f"{source * (-1 in declared.shape)}. NnpNetworkPass.set_variable changes that."
                )
        batch = self.batch_size if batch is None else batch
        for name in self._inputs:
            if name not in held:
                array = filled(generators[name], self._inputs[name].shape_at(batch))
                held[name] = as_variable(self.device.send(array))
        return held, batch

    def _run(
        self, held: dict[str, Variable], batch: int, observer: Observer | None = None
    ) -> dict[str, Variable]:
        for name, x in held.items():
            if x.dtype != np.float32 and not (name in self._indexes and x.dtype.kind in "iu"):
                held[name] = F.cast(x, np.float32)
        for name, attribute in self._attributes.items():
            held[name] = as_variable(getattr(self, attribute))
        context = Context(batch, self.device, self._limits)
        for place, step in enumerate(self._plan.steps):
            xs = [held[name] for name in step.inputs]
            if self._is_frozen and step.arguments.get("batch_stat") and len(step.outputs) == 1:
                step = replace(step, arguments=step.arguments | {"batch_stat": False})
            ys = apply(observer(step, xs) if observer else step, xs, context)
            for name, y in zip(step.outputs, ys, strict=True):
                held[name] = name_value(y, name)
                if observer:
                    self._shapes[batch][name] = y.shape
            for name in step.inputs + step.outputs:
                if self._last_use[name] == place:
                    held.pop(name, None)
        return {name: held[name] for name in self._plan.outputs}

    def _shapes_at(self, batch: int, observer: Observer | None = None) -> dict[str, Shape]:
        """Run on zeros, which changes nothing, and return the shape of each result."""
        if batch not in self._shapes:
            zeros = {}
            for name, declared in self._inputs.items():
                shape = declared.shape_at(batch)
                self._limits.check("max_bytes", 4 * math.prod(shape), f"The size of {name!r}")
                zeros[name] = as_variable(self.xp.zeros(shape, np.float32))
            self._shapes[batch] = {}
            try:
                with _unnoticed():
                    self._run(zeros, batch, observer or (lambda step, xs: step))
            except BaseException:
                del self._shapes[batch]
                raise
        return self._shapes[batch]

    def _check(self, pooled_whole: Mapping[str, bool]) -> None:
        """Find wrong shapes now, at a small batch size if the network allows it."""
        widened: dict[str, Step] = {}

        def observer(step: Step, xs: list[Variable]) -> Step:
            if step.name in pooled_whole:
                step = widened[step.name] = _pooling_whole(step, xs[0], pooled_whole[step.name])
            return step

        try:
            self._shapes_at(min(self.batch_size, 2) if self._is_free else self.batch_size, observer)
        except NnpError:
            self._shapes_at(self.batch_size, observer)
        self._plan.steps = [widened.get(step.name, step) for step in self._plan.steps]

    @property
    def _is_free(self) -> bool:
        return any(-1 in declared.shape for declared in self._inputs.values())

    def _declarations(self) -> dict[str, Declaration]:
        """Return the variables with the shapes that they have now, and -1 for the batch size."""
        size = self.batch_size
        own, other = self._shapes_at(size), 3 if size == 2 else 2
        others = own
        with contextlib.suppress(NnpError):
            others = self._shapes_at(other) if self._is_free else own
        variables = dict(self._plan.variables)
        for name, shape in own.items():
            pairs = zip(shape, others[name], strict=True)
            marked = tuple(-1 if pair == (size, other) else pair[0] for pair in pairs)
            variables[name] = replace(variables[name], shape=marked)
        return variables

    def _archive(self) -> bytes:
        variables, weights = self._declarations(), {}
        for name, attribute in self._attributes.items():
            held = getattr(self, attribute)
            weights[name] = Weight(to_host(held), attribute in self._params and held.requires_grad)
            if variables[name].initializer is None:
                filler = describe(getattr(held, "initializer", None), weights[name].array)
                variables[name] = replace(variables[name], initializer=filler)
        return archive_of(replace(self._plan, variables=variables), weights)

    def save(self, filename: Any) -> None:
        """Write this network, with its edits, its present weights and an executor, as NNP.

        Functions and variables keep their names. Loops stay unrolled.
        """
        write(filename, self._archive())


@contextlib.contextmanager
def _unnoticed() -> Iterator[None]:
    with no_backprop_mode(), using_config("train", False), using_config("debug", False):  # noqa: SIM117
        with seeded(0), suspended(), np.errstate(all="ignore"):
            yield


def _pooling_whole(step: Step, x: Variable, force: bool) -> Step:
    kernel = step.arguments["kernel"]
    size = (x.shape[:-1] if step.arguments["channel_last"] else x.shape)[-len(kernel) :]
    if force:
        whole = {"kernel": size, "stride": size, "pad": (0,) * len(size)}
        return replace(step, arguments={**step.arguments, **whole})
    if kernel != size:
        raise NnpError(
            f"The {step} has the kernel {kernel} for an image of {size}. "
            "force_average_pooling_global makes it cover the image."
        )
    return step
