"""A compiled call's place on the tape."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari.autograd import Op, Parameter, Variable, computed, diagnostics, peek
from kusari.autograd.function_node import Arrays
from kusari.autograd.retention import clock
from kusari.compiler.tracing import under
from kusari.configuration import config
from kusari.functions.array.shapes import Identity

if TYPE_CHECKING:
    from kusari.compiler.plan import Plan
    from kusari.compiler.program import Program
    from kusari.compiler.recording import Source
    from kusari.graph import Value


def _is_resting(x: Variable) -> bool:
    return isinstance(x, Parameter) and not x._is_enabled


class RestingWeights(Op):
    """Stands between a compiled call and those of its weights whose update is disabled, so that
    the engine can put their gradients off until someone reads one. The gradient that it gets is
    the number of a pass in `passes`."""

    fresh_grads = _may_wait = True

    def __init__(self, sources: list[Source]) -> None:
        self.sources, self.passes = sources, list[tuple[Any, ...]]()

    def forward(self, inputs: Arrays) -> Arrays:
        return (np.zeros(1),)

    def vjp(self, needs: Sequence[int], number: Any) -> Sequence[Any]:
        plan, slots, gys = self.passes[int(peek(number)[0])]
        return _gradients(plan, slots, gys, self.sources, needs, isinstance(number, Variable))


def _gradients(
    plan: Plan, slots: Any, gys: Any, sources: list[Source], needs: Sequence[int], wrap: bool
) -> list[Any]:
    grads: list[Any] = [None] * len(sources)
    found = plan.backward(slots, gys, tuple(sources[i].value for i in needs))
    for i, grad in zip(needs, found, strict=True):
        grads[i] = computed(grad) if wrap and grad is not None else grad
    return grads


class CompiledCall(Op):
    """A whole compiled call. Its inputs are the sources that want a gradient."""

    fresh_grads = True
    _slots: Any = None
    _resting: Any = None

    def __init__(self, program: Program, leaves: list[Any]) -> None:
        self._program, self._plan, recording = program, program.plan, program.recording
        # Weights stay Variables: a reference to the array would look like a user's.
        first = len(leaves) - len(recording.weights)
        self._leaves: Any = [*map(peek, leaves[:first]), *leaves[first:]]
        self._operands = [leaves[source.position] for source in program.wanted]
        self._stream = np.random.get_state(legacy=False) if program.draws else None
        self._settings = {"train": config.train, "dtype": config.dtype, "enable_backprop": True}
        self._made_at = clock[0]

    def variables(self) -> tuple[Variable, ...]:
        """Apply it, and return the outputs."""
        if not config.enable_backprop:  # the traced function has switched it on
            return under({"enable_backprop": True}, self.variables)
        operands, self._sources = vars(self).pop("_operands"), self._program.wanted
        if not self._plan.wanted:  # before `apply` holds the weights' arrays
            self._results = self._plan.run(self._leaves)[0]
        if any(rests := list(map(_is_resting, operands))) and self._can_wait(rests):
            triples = list(zip(self._sources, operands, rests, strict=True))
            self._sources = [source for source, _, rest in triples if not rest]
            self._resting = RestingWeights([source for source, _, rest in triples if rest])
            token = self._resting.apply(x for _, x, rest in triples if rest)
            operands = [*(x for _, x, rest in triples if not rest), *token]
        outputs, recording = self.apply(operands), self._program.recording
        # Those who read the outputs must rank above any node that `_unfold` puts here.
        self.rank += recording.rank
        results = (result for result in recording.results if result.position is None)
        for y, result in zip(outputs, results, strict=True):
            y._node.rank = self.rank + 1
            if result.value not in recording.flows:
                y._node.creator_node, y._node.rank = None, 0
        return outputs

    def _can_wait(self, rests: list[bool]) -> bool:
        """Keep from the tapes of eager steps all that may change before a postponed pass."""
        if not self._plan.wanted:
            return False
        resting = {source.value for source, rest in zip(self._sources, rests, strict=True) if rest}
        for value, position, _ in self._program.recording.sources:
            if value in self._plan.taped and value not in resting:
                if value.kind == "parameter":
                    return False
                self._leaves[position] = self._leaves[position].copy("K")
        return True

    def forward(self, inputs: Arrays) -> Arrays:
        if self._plan.wanted:
            self._results, self._slots = self._plan.run(self._leaves)
        return tuple(vars(self).pop("_results"))

    def _warn_of_updates(self) -> None:
        for source, node in zip(self._sources, self.inputs, strict=False):
            matters = source.value in self._plan.retained or not self._plan.wanted
            if node._updated_at > self._made_at and matters and not node._warned_of_update:
                node._warned_of_update = True
                return diagnostics.warn_of_update(self, node.name or node.label)

    def vjp(self, needs: Sequence[int], *given: Any) -> Sequence[Any]:
        if self._made_at < clock[0]:
            self._warn_of_updates()
        if self._slots is None:
            self._program.expects_backward = True
            self._plan = self._program.plan
            self._slots = under(self._settings, self._plan.run, self._leaves)[1]
        gys, count = list(map(peek, given)), len(self._sources)
        wrap = any(isinstance(gy, Variable) for gy in given)  # a hook or debug mode is watching
        own = [i for i in needs if i < count]
        grads = _gradients(self._plan, self._slots, gys, self._sources, own, wrap)
        if count not in needs:
            return [*grads, None][: len(self.inputs)]
        # By the time that this pass goes on, the batch and the other weights may have changed.
        resting = {source.value for source in self._resting.sources}
        slots = self._plan.with_copies(self._slots, resting)
        self._resting.passes.append(
            (self._plan, slots, [gy if gy is None else gy.copy() for gy in gys])
        )
        number = np.full(1, len(self._resting.passes) - 1.0)
        return [*grads, computed(number) if wrap else number]

    def _unfold(self) -> None:
        """Put the eager nodes in this one's place, by making the traced calls again."""
        self._warn_of_updates()
        current = np.random.get_state(legacy=False)
        try:
            if self._stream is not None:
                np.random.set_state(self._stream)
            under({**self._settings, "in_recomputing": True}, self._replay)
        finally:
            np.random.set_state(current)
        self._slots = self._leaves = self.inputs = self.outputs = None

    def _replay(self) -> None:
        recording = self._program.recording
        held: dict[Value, Variable] = {
            source.value: Variable(peek(self._leaves[source.position]), requires_grad=False)
            for source in recording.sources
        }
        pairs = list(zip(self._sources, self.inputs, strict=False))
        if self._resting is not None:
            pairs += zip(self._resting.sources, self._resting.inputs, strict=True)
        for source, node in pairs:
            held[source.value] = node.holding(peek(held[source.value]))
        results = (result.value for result in recording.results if result.position is None)
        ours = {
            value: node
            for value, reference in zip(results, self.outputs, strict=True)
            if (node := reference()) is not None and node.creator_node is self
        }
        for call in recording.calls:
            if not call.outputs:  # static code has had its effect
                continue
            xs = [
                held[x] if x in held else Variable(x.array, requires_grad=False)
                for x in call.inputs
            ]
            for value, y in zip(call.outputs, call(xs), strict=True):
                held[value] = _grafted(y, ours[value]) if value in ours else y

    def unchain(self) -> None:
        super().unchain()
        self._slots = self._leaves = self._resting = None


def _grafted(y: Variable, node: Any) -> Variable:
    """Make `node`, which users hold, the one that stands for `y` on the tape."""
    creator = Identity()
    (twin,) = creator.apply((y,))
    creator.outputs = (weakref.ref(node),)
    node.set_creator_node(creator)
    return node.holding(peek(twin))
