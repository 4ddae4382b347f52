"""Replays a recording: checks that it still holds, runs its plan, and repeats its side effects."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari import reporter
from kusari.autograd import Op, Variable, computed, diagnostics, peek
from kusari.autograd.function_node import Arrays
from kusari.autograd.retention import clock
from kusari.autograd.seam import c_ordered
from kusari.compiler.plan import Plan
from kusari.compiler.recording import Recording
from kusari.compiler.weights import fingerprint
from kusari.configuration import config, force_backprop_mode, using_config
from kusari.functions.array.shapes import Identity
from kusari.graph import Value

_REQUIRES_GRAD = operator.attrgetter("_node.requires_grad")
_CALLS_PER_PACKING = 4  # with fewer, packing the weights beforehand gains nothing


class Program:
    """Attributes:
    is_confirmed: A second trace has come out the same.
    expects_backward: Its plan keeps activations. In evaluation it first waits for a backward pass.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording, self.summary = recording, recording.summary()
        self.is_confirmed, self.replays, self.used_at = False, 0, 0
        self.has_effects = bool(recording.written) or not all(c.is_pure for c in recording.calls)
        self.expects_backward = bool(recording.wanted) and (config.train or self.has_effects)
        self._variables = [x for x in recording.weights if isinstance(x, Variable)]
        self._variables = self._variables if config.enable_backprop or recording.wanted else []
        self._flags = list(map(_REQUIRES_GRAD, self._variables))
        self._winograd, self._is_frozen = bool(config.use_winograd), True
        self._outside = self._outside_now()
        self._plan: Plan | None = None
        self._lock = threading.Lock()

    def _outside_now(self) -> list[tuple[Any, float]]:
        alive = {id(x): (ref, x) for ref in self.recording.outside if (x := ref()) is not None}
        return [(ref, fingerprint([x])) for ref, x in alive.values() if x.flags.writeable]

    def leaves(self, arguments: list[Any]) -> list[Any] | None:
        """Return all that a call takes from outside, or None if the recording does not hold."""
        recording = self.recording
        data = recording.expectation.leaves()
        if data is None or list(map(_REQUIRES_GRAD, self._variables)) != self._flags:
            return None
        leaves = arguments + data + recording.weights
        for first, second in recording.same:
            if leaves[first] is not leaves[second]:
                return None
        for reference, before in self._outside:
            if (array := reference()) is None:
                self._outside = [pair for pair in self._outside if pair[0]() is not None]
            elif fingerprint([array]) != before:
                recording.expectation.complaint = "an array that it took for a constant has changed"
                return None
        return leaves

    @property
    def plan(self) -> Plan:
        plan = self._plan
        if plan is not None and plan.is_frozen:
            if plan.packings > 2 and self.replays < _CALLS_PER_PACKING * plan.packings:
                self._is_frozen, plan = False, None
            elif self.expects_backward:
                plan = None
        elif plan is not None and self.expects_backward and not plan.wanted:
            plan = None
        if plan is None:
            with self._lock:
                is_frozen = self._is_frozen and not self.expects_backward
                plan = self._plan = Plan(
                    self.recording, self.expects_backward, is_frozen, self._winograd
                )
        return plan

    def run(self, leaves: list[Any]) -> Any:
        recording = self.recording
        self.replays += 1
        if recording.wanted:
            outputs = iter(CompiledCall(self, leaves).variables())
        else:
            outputs = map(computed, self.plan.run(leaves)[0])
        results = []
        for _, is_variable, requires_grad, position in recording.results:
            if position is not None:
                results.append(leaves[position])
                continue
            y = next(outputs)
            y._node.requires_grad = requires_grad
            results.append(y if is_variable else c_ordered(peek(y)))
        out, contents, reports = recording.template(map(results.__getitem__, recording.uses))
        for slot, content in zip(recording.slots, contents, strict=True):
            slot.set(content)
        for values, observer in zip(reports, recording.observers, strict=True):
            reporter.report(values, observer)
        return out


class CompiledCall(Op):
    """A whole compiled call on the tape. Its inputs are the sources that want a gradient."""

    fresh_grads = True
    _slots: Any = None

    def __init__(self, program: Program, leaves: list[Any]) -> None:
        self._program, self._plan, recording = program, program.plan, program.recording
        self._sources = [s for s in recording.sources if s.value in recording.wanted]
        self._operands = [leaves[source.position] for source in self._sources]
        # Weights stay Variables: a reference to the array would look like a user's.
        first = len(leaves) - len(recording.weights)
        self._leaves = [*map(peek, leaves[:first]), *leaves[first:]]
        self._stream = np.random.get_state(legacy=False) if program.has_effects else None
        self._settings = {**vars(config), "enable_backprop": True, "in_recomputing": True}
        self._made_at = clock[0]

    def variables(self) -> tuple[Variable, ...]:
        operands, self._operands = self._operands, []
        if not self._plan.wanted:  # before `apply` holds the weights' arrays
            self._results = self._plan.run(self._leaves)[0]
        if config.enable_backprop:
            outputs = self.apply(operands)
        else:
            with force_backprop_mode():
                outputs = self.apply(operands)
        # Those who read the outputs must rank above any node that `_unfold` puts here.
        self.rank += self._program.recording.rank
        results = (r for r in self._program.recording.results if r.position is None)
        for y, result in zip(outputs, results, strict=True):
            y._node.rank = self.rank + 1
            if result.value not in self._program.recording.flows:
                y._node.creator_node, y._node.rank = None, 0
        return outputs

    def forward(self, inputs: Arrays) -> Arrays:
        if self._plan.wanted:
            self._results, self._slots = self._plan.run(self._leaves)
        return tuple(vars(self).pop("_results"))

    def _warn_of_updates(self) -> None:
        if self._made_at < clock[0]:
            for source, node in zip(self._sources, self.inputs, strict=True):
                matters = source.value in self._plan.retained or not self._plan.wanted
                if node._updated_at > self._made_at and matters and not node._warned_of_update:
                    node._warned_of_update = True
                    return diagnostics.warn_of_update(self, node.name or node.label)

    def vjp(self, needs: Sequence[int], *gys: Any) -> Sequence[Any]:
        self._warn_of_updates()
        if self._slots is None:
            self._program.expects_backward = True
            self._plan = self._program.plan
            with force_backprop_mode():
                self._slots = self._plan.run(self._leaves)[1]
        grads = self._plan.backward(self._slots, [peek(gy) for gy in gys])
        if any(isinstance(gy, Variable) for gy in gys):  # a hook or debug mode is watching
            return [grad if grad is None else computed(grad) for grad in grads]
        return grads

    def _unfold(self) -> None:
        """Put the eager nodes in this one's place, by making the traced calls again."""
        self._warn_of_updates()
        current = np.random.get_state(legacy=False)
        try:
            if self._stream is not None:
                np.random.set_state(self._stream)
            _with_settings(list(self._settings.items()), self._replay)
        finally:
            np.random.set_state(current)
        self._slots = self._leaves = self.inputs = self.outputs = None  # type: ignore[assignment]

    def _replay(self) -> None:
        recording = self._program.recording
        held: dict[Value, Variable] = {
            s.value: Variable(peek(self._leaves[s.position]), requires_grad=False)
            for s in recording.sources
        }
        for source, node in zip(self._sources, self.inputs, strict=True):
            held[source.value] = node.holding(peek(held[source.value]))
        results = (r.value for r in recording.results if r.position is None)
        ours = {
            value: node
            for value, reference in zip(results, self.outputs, strict=True)
            if (node := reference()) is not None and node.creator_node is self
        }
        for call in recording.calls:
            if not call.outputs:  # static code has had its effect
                continue
            xs = [
                held.get(x) if x in held else Variable(x.array, requires_grad=False)
                for x in call.inputs
            ]
            for value, y in zip(call.outputs, call(xs), strict=True):  # type: ignore[arg-type]
                if (node := ours.get(value)) is not None:
                    y = _grafted(y, node)
                held[value] = y

    def unchain(self) -> None:
        super().unchain()
        self._slots = self._leaves = None  # type: ignore[assignment]


def _with_settings(settings: list[tuple[str, Any]], work: Any) -> None:
    if not settings:
        return work()
    with using_config(*settings[0]):
        return _with_settings(settings[1:], work)


def _grafted(y: Variable, node: Any) -> Variable:
    """Make `node`, which users hold, the one that stands for `y` on the tape."""
    creator = Identity()
    (twin,) = creator.apply((y,))
    creator.outputs = (weakref.ref(node),)
    node.set_creator_node(creator)
    return node.holding(peek(twin))
