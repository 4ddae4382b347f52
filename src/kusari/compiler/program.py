"""Replays a recording: checks that it still holds, runs its plan, and repeats its side effects."""

from __future__ import annotations

import operator
import threading
import weakref
from typing import Any

from kusari import reporter
from kusari.autograd import Variable, computed, peek
from kusari.autograd.seam import c_ordered
from kusari.compiler.node import CompiledCall
from kusari.compiler.plan import Plan
from kusari.compiler.recording import Recording
from kusari.compiler.watched import Template
from kusari.compiler.weights import fingerprint
from kusari.configuration import config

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
        self.wanted = [source for source in recording.sources if source.value in recording.wanted]
        self.draws = not all(call.is_pure for call in recording.calls)
        self.has_effects = self.draws or bool(recording.written)
        self.expects_backward = bool(recording.wanted) and (config.train or self.has_effects)
        self._variables = [x for x in recording.weights if isinstance(x, Variable)]
        self._variables = self._variables if config.enable_backprop or recording.wanted else []
        self._flags = list(map(_REQUIRES_GRAD, self._variables))
        self._winograd, self._is_frozen = bool(config.use_winograd), True
        self._outside: list[tuple[Any, float]] = []
        self._is_simple = recording.template.tree[0] is Template and not (
            recording.slots or recording.observers
        )
        self._plan: Plan | None = None
        self._lock = threading.Lock()

    def confirm(self, earlier: Program) -> bool:
        """Take it as confirmed if an earlier trace came out the same, and tell whether it did."""
        self.is_confirmed = self.summary == earlier.summary
        # A constant that both traces met was not made by the call, and may change or go.
        before = {
            id(x) for reference in earlier.recording.outside if (x := reference()) is not None
        }
        arrays = {
            id(x): x for reference in self.recording.outside if (x := reference()) is not None
        }
        self._outside = [
            (weakref.ref(x), fingerprint([x])) for key, x in arrays.items() if key in before
        ]
        return self.is_confirmed

    def leaves(self, arguments: list[Any]) -> list[Any] | None:
        """Return all that a call takes from outside, or None if the recording does not hold."""
        recording = self.recording
        data = recording.expectation.leaves()
        if data is None or list(map(_REQUIRES_GRAD, self._variables)) != self._flags:
            return None
        leaves = arguments + data
        if len(leaves) > 1 and len(set(map(id, leaves))) != recording.distinct:
            return None
        leaves += recording.weights
        for first, second in recording.same:
            if leaves[first] is not leaves[second]:
                return None
        for reference, before in self._outside:
            if (array := reference()) is None or fingerprint([array]) != before:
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
        if self._is_simple:
            return results[0]
        out, contents, reports = recording.template(map(results.__getitem__, recording.uses))
        for slot, content in zip(recording.slots, contents, strict=True):
            slot.set(content)
        for values, observer in zip(reports, recording.observers, strict=True):
            reporter.report(values, observer)
        return out
