"""Turns a `Network` message into a `Plan`: unrolls Console's loops, and reads the executors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kusari.nnp.limits import Limits, NnpError
from kusari.nnp.structure import OPEN_END, Declaration, Filler, Plan, Step

Counters = Mapping[str, int]

# For each loop control: the field that names its loop, and its number of inputs.
_CONTROLS = {
    "RepeatStart": ("repeat_param", 2),
    "RepeatEnd": ("repeat_param", 1),
    "RecurrentInput": ("recurrent_param", 1),
    "RecurrentOutput": ("recurrent_param", 1),
    "Delay": ("recurrent_param", 2),
}
_SETTINGS = ("num_evaluations", "repeat_evaluation_type", "no_image_normalization")


def _numbered(name: str, loops: Sequence[str], counters: Counters) -> str:
    for loop in loops:
        mark, index = f"{{{loop}}}", f"[{counters[loop]}]"
        name = name.replace(mark, index) if mark in name else f"{name}_{loop}{index}"
    return name


class _Unroller:
    def __init__(self, network: Any, limits: Limits) -> None:
        self.times = {loop.id: loop.times for loop in network.repeat_info}
        self.loops = {variable.name: tuple(variable.repeat_id) for variable in network.variable}
        functions = variables = text = 0
        for item in *network.function, *network.variable:
            loops = self._loops_around(item)
            limits.check("max_nesting", len(loops), f"The nesting of loops at {item.name!r}")
            copies = math.prod(self._length(loop, item.name) for loop in loops)
            functions += copies * hasattr(item, "input")
            variables += copies * hasattr(item, "shape")
            text += copies * item.ByteSize()
        # A function brings its result and a few parameters.
        limits.check("max_functions", max(functions, variables // 8), "The unrolled length")
        limits.check("max_text_bytes", text, "The size of the unrolled graph")

    def _length(self, loop: str, user: str) -> int:
        if loop not in self.times:
            raise NnpError(f"{user!r} is in the loop {loop!r}, which no repeat_info declares.")
        if self.times[loop] < 1:
            raise NnpError(
                f"The loop {loop!r} must run at least once, not {self.times[loop]} times."
            )
        return int(self.times[loop])

    def _own_loop(self, function: Any) -> str:
        named = getattr(function, _CONTROLS[function.type][0]).repeat_id
        return str(named or (function.repeat_id[-1] if function.repeat_id else ""))

    def _loops_around(self, item: Any) -> list[str]:
        """Return the loops that multiply a variable or a function, or a control's operands."""
        own = [self._own_loop(item)] if item.type in _CONTROLS and hasattr(item, "input") else []
        return list(dict.fromkeys([*item.repeat_id, *own]))

    def _rounds(self, loops: Sequence[str]) -> Iterator[Counters]:
        for indexes in itertools.product(*(range(self.times[loop]) for loop in loops)):
            yield dict(zip(loops, indexes, strict=True))

    def copies(self, name: str) -> list[str]:
        loops = self.loops[name]
        return [_numbered(name, loops, counters) for counters in self._rounds(loops)]

    def _operand(self, step: Step, name: str, counters: Counters) -> str:
        loops = self.loops.get(name, ())
        if outside := [loop for loop in loops if loop not in counters]:
            raise NnpError(f"The {step} uses {name!r} from outside its loop {outside[0]!r}.")
        return _numbered(name, loops, counters)

    def steps(self, function: Any) -> Iterator[Step]:
        step, loops = Step.from_proto(function), list(function.repeat_id)
        if step.type in _CONTROLS:
            yield from self._controls(function, step)
            return
        for counters in self._rounds(loops):
            inputs, outputs = (
                tuple(self._operand(step, name, counters) for name in names)
                for names in (step.inputs, step.outputs)
            )
            name = _numbered(step.name, loops, counters)
            yield Step(name, step.type, inputs, outputs, step.arguments)

    def _controls(self, function: Any, step: Step) -> Iterator[Step]:
        loop, count = self._own_loop(function), _CONTROLS[step.type][1]
        if (len(step.inputs), len(step.outputs)) != (count, 1):
            raise NnpError(f"The {step} must have {count} inputs and 1 output.")
        times, around = self.times[loop], self._loops_around(function)
        length = function.repeat_param.times or function.recurrent_param.length or times
        if step.type in ("RepeatEnd", "RecurrentOutput") and not 0 < length <= times:
            raise NnpError(f"The {step} wants {length} steps, but its loop has {times}.")
        loops = around if count == 2 else [other for other in around if other != loop]
        axis = {"axis": function.recurrent_param.axis}
        for counters in self._rounds(loops):

            def at(name: str, *indexes: int, counters: Counters = counters) -> tuple[str, ...]:
                rounds: list[Counters] = [{**counters, loop: i} for i in indexes] or [counters]
                return tuple(self._operand(step, name, each) for each in rounds)

            name, x, y = _numbered(step.name, loops, counters), step.inputs[0], step.outputs[0]
            if step.type == "RecurrentInput":
                yield Step(name, "Split", at(x), at(y, *range(times)), axis)
            elif step.type == "RecurrentOutput":
                yield Step(name, "Stack", at(x, *range(length)), at(y), axis)
            elif step.type == "RepeatEnd":
                yield Step(name, "Identity", at(x, length - 1), at(y))
            else:
                first, later = step.inputs if step.type == "RepeatStart" else step.inputs[::-1]
                source = at(later, counters[loop] - 1) if counters[loop] else at(first)
                yield Step(name, "Identity", source, at(y))


def _with_whole_batch(step: Step, plan: Plan) -> Step:
    """NNabla saves ``x[:, :3]`` with the batch size as a stop, which would cut larger batches."""
    start, stop, stride = (step.arguments[key][:1] for key in ("start", "stop", "step"))
    shapes = [plan.variables[name].shape for name in step.inputs + step.outputs]
    rank = len(step.arguments["stop"])
    if (start, stop, stride) == ((0,), (plan.batch_size,), (1,)) and all(
        len(shape) == rank and shape[0] == -1 for shape in shapes
    ):
        stop = (OPEN_END, *step.arguments["stop"][1:])
        return replace(step, arguments={**step.arguments, "stop": stop})
    return step


def plan_of(network: Any, proto: Any, limits: Limits, executor: Any = None) -> Plan:
    """Return the sorted plan of `network`, one of `proto`'s. `executor` has the last word."""
    unroller = _Unroller(network, limits)
    plan = Plan(network.name, max(network.batch_size, 1), {}, [])
    for variable in network.variable:
        declared = Declaration.from_proto(variable)
        for name in unroller.copies(variable.name):
            copy = declared if name == declared.name else replace(declared, name=name)
            if plan.variables.setdefault(name, copy) != copy:
                raise NnpError(f"There are two different variables named {name!r}.")
    plan.steps = [step for function in network.function for step in unroller.steps(function)]
    if not plan.steps:
        raise NnpError("It has no functions.")
    plan.check_names()
    plan.sort()
    plan.steps = [_with_whole_batch(s, plan) if s.type == "Slice" else s for s in plan.steps]

    def copies(task: Any, entry: Any) -> list[str]:
        name = entry.variable_name
        if name not in unroller.loops and name not in plan.variables:
            raise NnpError(f"{task.name!r} uses {name!r}, which no variable declares.")
        return unroller.copies(name) if name in unroller.loops else [name]

    outputs = plan.unread()
    executors = [each for each in proto.executor if each.network_name == network.name]
    for task in *proto.optimizer, *proto.monitor, *executors[::-1], *filter(None, [executor]):
        for entry in task.generator_variable if task.network_name == network.name else ():
            filler = Filler(entry.type, entry.multiplier)
            plan.generators.update(dict.fromkeys(copies(task, entry), filler))
    for task in *executors[::-1], *filter(None, [executor]):
        plan.evaluation = {setting: getattr(task, setting) for setting in _SETTINGS}
        outputs += [name for entry in task.output_variable for name in copies(task, entry)]
        for entry in *task.data_variable, *task.output_variable:
            if copies(task, entry) == [entry.variable_name] and entry.data_name:
                plan.data_names[entry.variable_name] = entry.data_name
    plan.outputs = list(dict.fromkeys(outputs))
    return plan
