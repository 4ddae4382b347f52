"""A whole traced call: what it took from where, what it computed, and what it left behind."""

from __future__ import annotations

import functools
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kusari import reporter
from kusari.autograd import Variable, peek
from kusari.compiler.description import Unreplayable, described, is_value
from kusari.compiler.expectation import Expectation
from kusari.compiler.surroundings import ABSENT, Slot, Surroundings, are_equal
from kusari.compiler.tracing import Call, Tracer, is_traced, memory_order, state_of, stop
from kusari.compiler.translation import forms_of
from kusari.compiler.watched import Template, Watched, mapped, replace_within, unwatched
from kusari.configuration import config, global_config
from kusari.graph import Node, Value

_REFUSED_STAND_IN = re.compile("Watched|not a numpy array")


class Source(NamedTuple):
    """An array or Variable from outside, by its position among a call's leaves."""

    value: Value
    position: int
    order: tuple[int, ...]


class Result(NamedTuple):
    """An array or Variable that leaves the call. With a `position`, it is that leaf as it came."""

    value: Value
    is_variable: bool
    requires_grad: bool
    position: int | None


@dataclass(eq=False)
class Recording:
    """A call's leaves are those of its arguments, then of its data slots, and then `weights`.

    Attributes:
        forms: The graph nodes that each call amounts to, if any do.
        same: Pairs of positions that held one and the same Variable.
        distinct: How many different objects the leaves before the weights were.
        wanted: The sources whose gradient is asked for.
        flows: The values that gradients pass through.
        written: The sources that nodes may write into.
        template: Of the return value, the new contents of `slots`, and what each of `observers`
            reported. It is filled with the results, in the order of `uses`.
        outside: Weak references to arrays that were taken for constants.
        rank: No path through the call's tape is longer.
    """

    calls: list[Call]
    forms: dict[Call, tuple[list[Node], list[Value]]]
    expectation: Expectation
    weights: list[Any]
    sources: list[Source]
    same: list[tuple[int, int]]
    distinct: int
    wanted: set[Value]
    flows: set[Value]
    written: set[Value]
    results: list[Result]
    uses: list[int]
    template: Template
    slots: list[Slot]
    observers: list[Any]
    outside: list[Any]
    rank: int

    def summary(self) -> list[Any]:
        """Return what is equal for two recordings if they compute the same."""
        numbers: dict[Value, Any] = {source.value: source.position for source in self.sources}

        def name(x: Value) -> Any:
            if x.kind == "constant":
                return x.shape, x.dtype, x.array.tobytes()
            return numbers.setdefault(x, (len(numbers), x.shape, x.dtype))

        def plain(tree: Any) -> str:
            return repr(mapped(tree, lambda item: item if is_value(item) else None))

        steps = [(c.name, plain(c.details), *map(name, c.inputs + c.outputs)) for c in self.calls]
        return [*steps, [name(result.value) for result in self.results], plain(self.template.tree)]


class _Listener:
    """Stands for the current reporter, and notes what it is told."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._real = tracer, reporter.get_current_reporter()
        self._reports: list[tuple[dict[str, Any], Any]] = []

    def report(self, values: Any, observer: Any = None) -> None:
        self._reports.append((dict(values), observer))
        if not self._tracer.is_active:
            self.flush()

    def flush(self) -> None:
        for values, observer in self._reports:
            self._real.report(mapped(values, _released), observer)
        self._reports = []

    def leave(self) -> None:
        reporters = reporter._active.reporters
        reporters[:] = [self._real if each is self else each for each in reporters]

    def __getattr__(self, name: str) -> Any:
        self._tracer.give_up("it uses the current reporter")
        self.flush()
        return getattr(self._real, name)


def _released(item: Any) -> Any:
    if isinstance(item, Variable) and type(item._data[0]) is Watched:
        item._data[0] = item._data[0].plain
    return item.plain if type(item) is Watched else item


def _stamp(x: Any) -> tuple[int, ...]:
    """Return what no replay would change in a Variable from outside."""
    if not isinstance(x, Variable):
        return ()
    return id(x._grad), id(x._node.creator_node), x._node.requires_grad, x._data[0] is None


class Session:
    """One traced call. Afterwards it has a `recording`, or else a `refusal`."""

    def __init__(self, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.function, self.arguments = function, [args, kwargs]
        self.recording: Recording | None = None
        self.refusal = ""
        self.leaves: list[Any] = []
        others: list[Any] = []
        described(self.arguments, self.leaves, others)
        self.n_arguments = len(self.leaves)
        self.surroundings = Surroundings([function, *others])
        self.contents = self.surroundings.read()
        self.spans = {}
        for position in self.surroundings.data:
            first = len(self.leaves)
            described(self.contents[position], self.leaves, [])
            self.spans[position] = range(first, len(self.leaves))
        self.first_weight = len(self.leaves)
        self.leaves += self.surroundings.weights
        self.tracer = Tracer(self.surroundings.paths)
        self.values: dict[int, Value] = {}  # by position
        self.same: list[tuple[int, int]] = []

    def _watch_all(self) -> None:
        tracer, surroundings = self.tracer, self.surroundings
        stand_ins: dict[int, Any] = {}
        positions: dict[int, int] = {}
        for position, x in enumerate(self.leaves):
            if id(x) in positions:
                self.same.append((positions[id(x)], position))
            elif type(array := peek(x)) is np.ndarray:
                kind: Any = "input" if position < self.first_weight else "parameter"
                value = self.values[position] = Value("", array.shape, array.dtype, kind)
                positions[id(x)], stand_ins[id(x)] = position, tracer.watch(x, value)
            elif array is not None:
                raise Unreplayable("its weights are not NumPy arrays")

        def exchange(slot: Slot, old: Any) -> None:
            new = replace_within(old, lambda x: stand_ins.get(id(x), x))
            tracer.on_end.append(functools.partial(put_back, slot, old, new))
            if new is not old:
                slot.set(new)

        def put_back(slot: Slot, old: Any, new: Any) -> None:
            replace_within(old, unwatched)
            holder, key = slot.holder, slot.key
            now = holder[key] if isinstance(holder, dict | list) else getattr(holder, key)
            if now is new and new is not old:
                slot.set(old)

        exchange(Slot(self.arguments, 0, ""), self.arguments[0])
        exchange(Slot(self.arguments, 1, ""), self.arguments[1])
        for position in surroundings.data:
            exchange(surroundings.slots[position], self.contents[position])
        for buffer in surroundings.weights:
            for slot in surroundings.homes.get(id(buffer), ()):
                exchange(slot, buffer)

    def _state(self) -> list[Any]:
        """Return what a call may not change, with the words for a change."""
        generators = [
            each for each in self.surroundings.generators if each is not np.random.mtrand._rand
        ]
        data = [self.arguments, *(self.contents[position] for position in self.surroundings.data)]
        leaves: list[Any] = []
        return [
            ("it changes a gradient, a graph or a Parameter", list(map(_stamp, self.leaves))),
            ("it draws random numbers of its own", list(map(state_of, [random, *generators]))),
            ("it changes the configuration", repr({**vars(global_config), **vars(config)})),
            (
                "it changes a list or dict of arrays",
                (described(data, leaves, []), [*map(id, leaves)]),
            ),
        ]

    def run(self) -> Any:
        """Make the call, and return its result."""
        tracer = self.tracer
        if self.surroundings.obstacle:
            self.refusal = self.surroundings.obstacle
            return self._eagerly()
        before, stream = self._state(), np.random.get_state(legacy=False)
        listener = _Listener(tracer) if reporter._active.reporters else None
        try:
            try:
                self._watch_all()
            except Unreplayable as reason:
                tracer.refusal = str(reason)
                tracer.end()
            else:
                tracer.begin()
            if listener:
                reporter._active.reporters[-1] = listener  # type: ignore[call-overload]
                tracer.on_end.append(listener.leave)
                tracer.on_end.append(lambda: tracer.refusal and listener.flush())  # type: ignore[arg-type,func-returns-value]
            try:
                out = self._eagerly()
            except Exception as error:
                if not _REFUSED_STAND_IN.search(str(error)):
                    raise
                # A compiled library has refused a stand-in for an array.
                tracer.give_up(f"a library needs the array itself ({error})")
                self._take_back(stream)
                out = self._eagerly()
            if tracer.is_active:
                self._finish(out, listener._reports if listener else [], before)
        finally:
            tracer.close()
            self.refusal = self.refusal or tracer.refusal
            self._release()
            if listener:
                listener.leave()
                listener.flush()
        return replace_within(out, _released)

    def _eagerly(self) -> Any:
        args, kwargs = self.arguments
        return self.function(*args, **kwargs)

    def _take_back(self, stream: Any) -> None:
        np.random.set_state(stream)
        for undo in reversed(self.tracer.undo):
            undo()
        for slot, old, _ in self._changes():
            slot.set(old)

    def _changes(self) -> Iterator[tuple[Slot, Any, Any]]:
        now = self.surroundings.read()
        if len(now) == len(self.contents):
            for slot, old, new in zip(self.surroundings.slots, self.contents, now, strict=True):
                if not are_equal(old, new):
                    yield slot, old, new

    def _release(self) -> None:
        """Put the arrays themselves where the call has stored their stand-ins."""
        now = self.surroundings.read()
        if len(now) == len(self.contents) and all(
            a is b for a, b in zip(now, self.contents, strict=True)
        ):
            return
        for holder in self.surroundings.holders():
            replace_within(holder, _released, depth=2)
        for slot, _, new in self._changes():
            if (plain := replace_within(new, _released)) is not new:
                slot.set(plain)

    def _finish(self, out: Any, reports: list[Any], before: list[Any]) -> None:
        tracer = self.tracer
        stand_ins = {id(x._node): x._data[0] for x in tracer.variables()}
        has_drawn = tracer.has_drawn()
        tracer.close()
        try:
            if tracer.refusal:
                raise Unreplayable(tracer.refusal)
            if has_drawn:
                raise Unreplayable("it draws from numpy.random outside Kusari's functions")
            if (
                len(self.surroundings.read()) != len(self.contents)
                or self.surroundings.has_another_outline()
            ):
                raise Unreplayable("it adds to a list or an object, or takes from one")
            for (words, old), (_, new) in zip(before, self._state(), strict=True):
                if old != new:
                    raise Unreplayable(words)
            self.recording = self._recording(out, reports, stand_ins)
        except Unreplayable as reason:
            self.refusal = str(reason)

    def _results(
        self, items: list[Any], stand_ins: dict[int, Any]
    ) -> tuple[list[Result], list[int]]:
        tracer, numbers = self.tracer, {}
        results: list[Result] = []
        positions = {value: position for position, value in self.values.items()}
        for item in items:
            if id(item) in numbers:
                continue
            numbers[id(item)], is_variable = len(results), isinstance(item, Variable)
            own = stand_ins.get(id(item._node)) if is_variable else None
            value = tracer.value_of(peek(item)) if own is None else own.value
            is_leaf = is_variable and item.requires_grad and item.creator_node is None
            if is_leaf and value not in positions and item._node in tracer.leaves_used:
                raise Unreplayable("it hands out a new Variable that awaits a gradient")
            position = positions.get(value) if own is not None or not is_variable else None
            results.append(Result(value, is_variable, is_variable and item.requires_grad, position))
        return results, [numbers[id(item)] for item in items]

    def _recording(self, out: Any, reports: list[Any], stand_ins: dict[int, Any]) -> Recording:
        tracer, changes = self.tracer, list(self._changes())
        for slot, _, _ in changes:
            if slot.key is ABSENT:
                raise Unreplayable(f"it changes {slot.label}")
        items: list[Any] = []
        leaving = out, [new for _, _, new in changes], [values for values, _ in reports]
        template = Template(leaving, items, is_traced)
        mapped(template.tree, _require_value)
        results, uses = self._results(items, stand_ins)
        wanted = {
            value
            for value in self.values.values()
            if value in tracer.nodes
            and tracer.nodes[value].requires_grad
            and value.dtype.kind == "f"
        }
        calls, flows = _with_stops(tracer, wanted, [result.value for result in results])
        arrays = [y for call in calls for y in call.outputs]
        if arrays and not any(y.dtype == np.float32 for y in arrays):
            raise Unreplayable("it computes nothing in float32")
        used = {x for call in calls for x in call.inputs} | {result.value for result in results}
        written = {x for c in calls if c.held for x in c.inputs[-c.held :] if x.kind == "parameter"}
        if any(x in written for call in calls for x in call.inputs[: len(call.inputs) - call.held]):
            raise Unreplayable("it reads running statistics that it also moves")

        # What the call overwrites without a look may be of any shape, and is no leaf.
        aliased = {position for pair in self.same for position in pair}
        overwritten = {id(slot) for slot, _, _ in changes}
        firsts = {second: first for first, second in self.same}
        loose = {
            position
            for position, span in self.spans.items()
            if id(self.surroundings.slots[position]) in overwritten
            and not any(self.values[firsts.get(i, i)] in used for i in span)
        }
        dropped = {i for position in loose for i in self.spans[position]}
        dropped |= {
            i
            for i in range(self.first_weight, len(self.leaves))
            if self.values.get(i) not in used and i not in aliased
        }
        kept = [i for i in range(len(self.leaves)) if i not in dropped]
        moved = {old: new for new, old in enumerate(kept)}
        return Recording(
            calls=calls,
            forms=forms_of(calls),
            expectation=Expectation(self.surroundings, self.contents, loose),
            weights=[self.leaves[i] for i in kept if i >= self.first_weight],
            sources=[
                Source(value, moved[i], memory_order(peek(self.leaves[i])))
                for i, value in self.values.items()
                if value in used
            ],
            same=[(moved[a], moved[b]) for a, b in self.same if self.values[a] in used],
            distinct=len({id(self.leaves[i]) for i in kept if i < self.first_weight}),
            wanted=wanted & used,
            flows=flows,
            written=written,
            results=[r._replace(position=moved.get(r.position)) for r in results],  # type: ignore[arg-type]
            uses=uses,
            template=template,
            slots=[slot for slot, _, _ in changes],
            observers=[observer for _, observer in reports],
            outside=tracer.outside,
            rank=len(calls) + max((node.rank for node in tracer.nodes.values()), default=0),
        )


def _require_value(item: Any) -> Any:
    if item is not Template and not is_value(item):
        raise Unreplayable(f"it returns, stores or reports a {type(item).__name__}")
    return item


def _with_stops(
    tracer: Tracer, wanted: set[Value], results: list[Value]
) -> tuple[list[Call], set[Value]]:
    """Return the calls, with a stop after each output that has been cut off from its gradient,
    and the values that have not.

    If no gradient reaches any result, there is no need of stops, and `wanted` is emptied.
    """
    flows, cut = set(wanted), set[Value]()
    for call in tracer.calls:
        if call.name != "stop" and not flows.isdisjoint(call.inputs):
            for y in (y for y in call.outputs if y.dtype.kind == "f"):
                node = tracer.nodes.get(y)
                is_chained = node is not None and node.creator_node and node.requires_grad
                (flows if is_chained else cut).add(y)
    if flows.isdisjoint(y for y in results if y not in wanted):
        wanted.clear()
        return tracer.calls, set()
    calls = []
    for call in tracer.calls:
        calls.append(call)
        for i, y in enumerate(call.outputs):
            if y in cut:
                call.outputs[i] = Value("", y.shape, y.dtype)
                calls.append(stop(call.outputs[i], y))
    return calls, flows
