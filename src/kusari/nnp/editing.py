"""Edits that are made to a network while it loads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kusari.autograd import Parameter, Variable, as_array
from kusari.backend import is_array
from kusari.nnp.limits import NnpError, unknown
from kusari.nnp.structure import Declaration, Plan, Step
from kusari.utils.array import Shape

Hook = Callable[..., Any]
_BATCH_NORMALIZATIONS = ("BatchNormalization", "FusedBatchNormalization")


@dataclass
class Draft:
    """A network that is being edited.

    Attributes:
        scope: The weights by name. It is this network's own table of the loader's Parameters.
        defaults: The values of inputs that a call may leave out.
        pooled_whole: The poolings that must turn out to cover their input.
    """

    plan: Plan
    scope: dict[str, Parameter]
    defaults: dict[str, Any] = field(default_factory=dict)
    fixed: set[str] = field(default_factory=set)
    pooled_whole: dict[str, bool] = field(default_factory=dict)

    def variable(self, name: str) -> Declaration:
        if name not in self.plan.variables:
            raise unknown("variable", name, self.plan.variables)
        return self.plan.variables[name]

    def places(self, name: str, by_type: bool = False) -> list[int]:
        """Return the positions of the step called `name`, or of all steps of that type."""
        keys = [step.type if by_type else step.name for step in self.plan.steps]
        if not by_type and name not in keys:
            raise unknown("function", name, keys)
        return [place for place, key in enumerate(keys) if key == name]

    @contextlib.contextmanager
    def rewiring(self) -> Iterator[Plan]:
        """Afterwards, results that lost their last reader are outputs."""
        plan = self.plan
        before, produced_before = set(plan.unread()), plan.produced()
        yield plan
        plan.check_names()
        plan.sort()
        produced = plan.produced()
        kept = [name for name in plan.outputs if name in produced or name not in produced_before]
        plan.outputs = list(dict.fromkeys(kept + [n for n in plan.unread() if n not in before]))


@dataclass
class _Editable:
    """What a hook gets: a variable or a function, to be changed through its message."""

    proto: Any
    inputs: list[_Editable] = field(default_factory=list)
    outputs: list[_Editable] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.proto.name)


class NnpNetworkPass:
    """Collects edits for `NnpLoader.get_network`, which makes them in the order of the calls.

    A name that the network lacks is an error. Names in loops are the unrolled ones.

    Args:
        verbose: Has no effect.
    """

    def __init__(self, verbose: int = 0) -> None:
        self._edits: list[Callable[[Draft], None]] = []

    def _apply(self, draft: Draft) -> None:
        for edit in self._edits:
            edit(draft)

    def use_up_to(self, *variables: str) -> None:
        """Make these variables outputs, in place of all outputs that are computed from them."""

        def edit(draft: Draft) -> None:
            later = draft.plan.downstream(draft.variable(name).name for name in variables)
            others = [name for name in draft.plan.outputs if name not in later]
            draft.plan.outputs = list(dict.fromkeys([*variables, *others]))

        self._edits.append(edit)

    def set_variable(self, name: str, input_var: Any) -> None:
        """Replace a variable with an array, a Variable or a Parameter of any shape.

        A weight takes that value, in this network alone, and a Parameter becomes a weight. Anything
        else becomes an input, which has that value unless a call gives another.
        """
        if not is_array(as_array(input_var)):
            raise TypeError(f"{name!r} needs an array or a Variable, not {input_var!r}.")

        def edit(draft: Draft) -> None:
            old, plan, shape = draft.variable(name), draft.plan, input_var.shape
            is_parameter = old.is_parameter or isinstance(input_var, Parameter)
            if isinstance(input_var, Parameter):
                draft.scope[name] = input_var
            elif is_parameter:
                trains = name not in draft.scope or draft.scope[name].requires_grad
                draft.scope[name] = Parameter(as_array(input_var).astype(np.float32))
                draft.scope[name].requires_grad = trains
            else:
                draft.defaults[name] = input_var
                shape = _with_batch_axes(shape, old.shape, plan)
            plan.generators.pop(name, None)
            plan.variables[name] = Declaration(name, shape, is_parameter, old.initializer)
            for place, step in enumerate(plan.steps):
                if name in step.outputs:  # its other results may still be needed
                    spare = f"{name}/replaced"
                    plan.variables[spare] = replace(old, name=spare)
                    outputs = tuple(spare if each == name else each for each in step.outputs)
                    plan.steps[place] = replace(step, outputs=outputs)

        self._edits.append(edit)

    def drop_function(self, *names: str) -> None:
        """Remove functions. What only they read becomes an output, and what they gave an input."""

        def edit(draft: Draft) -> None:
            places = {place for name in names for place in draft.places(name)}
            with draft.rewiring() as plan:
                plan.steps = [step for i, step in enumerate(plan.steps) if i not in places]

        self._edits.append(edit)

    def remove_and_rewire(self, name: str, i: int = 0, o: int = 0) -> None:
        """Remove a function, and use its input `i` wherever its output `o` was used."""

        def edit(draft: Draft) -> None:
            plan = draft.plan
            step = plan.steps.pop(*draft.places(name))
            if i not in range(len(step.inputs)) or o not in range(len(step.outputs)):
                raise NnpError(f"The {step} has no input {i} or no output {o}.")

            def rewired(names: Any) -> tuple[str, ...]:
                return tuple(step.inputs[i] if n == step.outputs[o] else n for n in names)

            plan.steps = [replace(other, inputs=rewired(other.inputs)) for other in plan.steps]
            plan.outputs = [
                n for n in dict.fromkeys(rewired(plan.outputs)) if n not in step.outputs
            ]

        self._edits.append(edit)

    def fix_parameters(self, *names: str) -> None:
        """Keep these weights, or all, out of this network's training."""

        def edit(draft: Draft) -> None:
            draft.fixed.update(draft.variable(name).name for name in names or draft.plan.variables)

        self._edits.append(edit)

    def set_batch_normalization_batch_stat_all(self, batch_stat: bool) -> None:
        """Have every batch normalization use the batch's statistics, or the stored ones."""

        def edit(draft: Draft) -> None:
            steps = draft.plan.steps
            for place, step in enumerate(steps):
                if step.type in _BATCH_NORMALIZATIONS:
                    arguments = {**step.arguments, "batch_stat": bool(batch_stat)}
                    steps[place] = replace(step, arguments=arguments)

        self._edits.append(edit)

    def _pool_whole(self, name: str, by_type: bool, force: bool) -> None:
        def edit(draft: Draft) -> None:
            for place in draft.places(name, by_type):
                step = draft.plan.steps[place]
                if step.type != "AveragePooling":
                    raise NnpError(f"The {step} is no AveragePooling.")
                draft.pooled_whole[step.name] = force or draft.pooled_whole.get(step.name, False)

        self._edits.append(edit)

    def force_average_pooling_global(self, name: str, by_type: bool = False) -> None:
        """Have an AveragePooling, or all of the type `name`, cover an image of any size."""
        self._pool_whole(name, by_type, True)

    def check_average_pooling_global(self, name: str, by_type: bool = False) -> None:
        """Refuse to load unless that AveragePooling's kernel is the size of its input."""
        self._pool_whole(name, by_type, False)

    def on_generate_variable(self, name: str) -> Callable[[Hook], Hook]:
        """Decorate ``hook(variable)``, which edits ``variable.proto`` and returns `variable`."""

        def edit(hook: Hook, draft: Draft) -> None:
            variable = _Editable(draft.variable(name).to_proto())
            edited = Declaration.from_proto((hook(variable) or variable).proto)
            draft.plan.variables[name] = replace(edited, name=name)

        return self._decorator(edit)

    def on_generate_function_by_name(self, name: str) -> Callable[[Hook], Hook]:
        """Decorate ``hook(function)``, which edits ``function.proto`` and returns `function`."""
        return self._function_decorator(name, by_type=False, passes=False)

    def on_generate_function_by_type(self, name: str) -> Callable[[Hook], Hook]:
        """Like `on_generate_function_by_name`, for every function of a type."""
        return self._function_decorator(name, by_type=True, passes=False)

    def on_function_pass_by_name(self, name: str) -> Callable[[Hook], Hook]:
        """Decorate ``hook(function, variables, scope)``.

        It may edit the ``proto`` of the function and of any of `variables`, and put Parameters into
        `scope`. Both are dicts by name.
        """
        return self._function_decorator(name, by_type=False, passes=True)

    def on_function_pass_by_type(self, name: str) -> Callable[[Hook], Hook]:
        """Like `on_function_pass_by_name`, for every function of a type."""
        return self._function_decorator(name, by_type=True, passes=True)

    def _decorator(self, edit: Callable[[Hook, Draft], None]) -> Callable[[Hook], Hook]:
        def register(hook: Hook) -> Hook:
            self._edits.append(lambda draft: edit(hook, draft))
            return hook

        return register

    def _function_decorator(self, name: str, by_type: bool, passes: bool) -> Callable[[Hook], Hook]:
        def edit(hook: Hook, draft: Draft) -> None:
            with draft.rewiring() as plan:
                variables = {n: _Editable(held.to_proto()) for n, held in plan.variables.items()}
                for place in draft.places(name, by_type):
                    step = plan.steps[place]
                    operands = ([variables[n] for n in ns] for ns in (step.inputs, step.outputs))
                    function = _Editable(step.to_proto(), *operands)
                    if passes:
                        hook(function, variables, draft.scope)
                    else:
                        function = hook(function) or function
                    plan.steps[place] = Step.from_proto(function.proto)
                plan.variables = {
                    each.name: Declaration.from_proto(each.proto) for each in variables.values()
                }
            for key, held in draft.scope.items():
                if not isinstance(held, Parameter):
                    array = held.array if isinstance(held, Variable) else held
                    draft.scope[key] = Parameter(array.astype(np.float32))

        return self._decorator(edit)


def _with_batch_axes(shape: Shape, old: Shape, plan: Plan) -> Shape:
    """Return `shape` with the batch axes of `old`, and make their length the plan's batch size."""
    if not old and any(-1 in variable.shape for variable in plan.inputs()):
        old = (-1,)  # a result need not declare its shape
    axes = [axis for axis, length in enumerate(old) if length < 0 and axis < len(shape)]
    if len({shape[axis] for axis in axes}) != 1:
        return shape
    plan.batch_size = shape[axes[0]]
    return tuple(-1 if axis in axes else length for axis, length in enumerate(shape))
