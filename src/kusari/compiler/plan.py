"""A recording made runnable: its forward pass, and a backward pass for each set of gradients."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kusari.autograd import peek
from kusari.compiler import fusion, gradients, patterns
from kusari.compiler.jobs import VIEWS, Job, pruned, size
from kusari.compiler.lowering import Lowering
from kusari.compiler.methods import choose_methods
from kusari.compiler.places import Buffer, Order, Place, dense
from kusari.compiler.recording import Recording, Source
from kusari.compiler.schedule import Schedule, Slots, conformed, handing_out, places_in
from kusari.compiler.translation import translated
from kusari.compiler.weights import Watch
from kusari.graph import Value
from kusari.kernels import native

_MOST_BACKWARD = 8
_PACKED: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
"""Packed weights, which the plans for other shapes share."""


class Mismatch(Exception):
    """A weight is no longer of the shape or kind that was traced. Nothing has run yet."""


def _lowered(
    jobs: list[Job],
    kept: list[Value],
    places: dict[Value, Place],
    frozen: set[Value],
    orders: Any,
    winograd: bool,
) -> Lowering:
    jobs = [job.copy() for job in pruned(jobs, kept)]
    choose_methods(jobs, fusion.steady_values(jobs, frozen), winograd)
    jobs = fusion.fused(jobs, kept, frozen)
    return Lowering(jobs, kept, places, fusion.steady_values(jobs, frozen), orders, winograd)


def _buffers_of(steps: Iterable[Any]) -> dict[Buffer, None]:
    return {place.buffer: None for step in steps for place in places_in(step.arguments)}


class Plan:
    """Args:
    is_training: It keeps what the gradients of the recording's `wanted` need.
    is_frozen: It packs and folds the weights once, and again only when they change.

    Attributes:
        outputs: The recording's results that are computed.
        wanted: The sources for which `backward` gives gradients.
        saved: The values that `backward` may read.
        retained: Those, and the values that they are views of.
        taped: Likewise for the inputs of eager steps, which have tapes of their own.
        packings: How often the weights were prepared.
    """

    def __init__(
        self, recording: Recording, is_training: bool, is_frozen: bool, winograd: bool
    ) -> None:
        self.recording, self.is_frozen, self._winograd = recording, is_frozen, winograd
        self.wanted = [s for s in recording.sources if is_training and s.value in recording.wanted]
        wanted = {source.value for source in self.wanted}
        jobs, names = translated(recording.calls, recording.forms, wanted)
        self.outputs = [
            names.get(r.value, r.value) for r in recording.results if r.position is None
        ]
        self._jobs = patterns.recognized(jobs, self.outputs, is_training)
        self._flows = gradients.flowing(self._jobs, wanted)
        self.saved = self._needed_backward() if is_training else []
        self.retained = self._with_bases(self.saved)
        self.taped = self._with_bases(
            x for j in self._jobs if j.attrs.get("flows") for x in j.inputs
        )
        frozen = {s.value for s in recording.sources if s.value.kind == "parameter" and is_frozen}
        frozen -= recording.written

        self._places: dict[Value, Place] = {}
        for slot, source in enumerate(recording.sources, 1):
            x = source.value
            buffer = Buffer(size(x), slot, is_steady=x in frozen, is_fresh=False)
            self._places[x] = dense(buffer, x.shape, source.order, x.dtype)
        kept = self.outputs + self.saved
        lowering = _lowered(self._jobs, kept, self._places, frozen, {}, winograd)
        results = lowering.handed_out(self.outputs)
        lasting = [lowering[x].buffer for x in self.saved]
        self._schedule(lowering, results, lasting)
        self._give = list(map(handing_out, results))
        self._backward: dict[Any, Any] = {}
        self._lock = threading.Lock()
        self.packings = 0

    def _with_bases(self, values: Iterable[Value]) -> set[Value]:
        found = set(values)
        for job in reversed(self._jobs):
            if job.op in VIEWS and job.outputs[0] in found:
                found.add(job.inputs[0])
        return found

    def _needed_backward(self) -> list[Value]:
        seeds = [(y, Value("", y.shape, y.dtype)) for y in self.outputs]
        backward, grads = gradients.backward_of(
            self._jobs, self._flows, seeds, [s.value for s in self.wanted]
        )
        jobs = pruned(backward.list, filter(None, grads))
        made = {grad for _, grad in seeds} | backward.makers.keys()
        return list(dict.fromkeys(x for job in jobs for x in job.reads if x not in made))

    def _schedule(self, lowering: Lowering, results: list[Place], lasting: list[Buffer]) -> None:
        steps, preparing = lowering.steps
        sources, count = self.recording.sources, len(self.recording.sources) + 1
        self._template: Slots = [None] * count
        for buffer, array in lowering.constants.items():
            buffer.slot = len(self._template)
            self._template.append(array)
        used, prepared = _buffers_of(steps) | dict.fromkeys(lasting), _buffers_of(preparing)
        steady = [buffer for buffer in prepared if buffer in used and buffer.slot in (None, -1)]
        self._shared: list[tuple[int, Any, int]] = []
        for buffer in steady:
            weights, how = lowering.packed.get(buffer, (None, None))
            if weights is not None and 0 < (weights.buffer.slot or 0) < count:
                buffer.slot = len(self._template)
                self._template.append(None)
                source = sources[weights.buffer.slot - 1]  # type: ignore[operator]
                key = source.position, source.order, weights[1:], how
                self._shared.append((buffer.slot, key, buffer.size))
        own = [buffer for buffer in steady if buffer.slot in (None, -1)]
        self.preparation = Schedule(preparing, len(self._template), own, (), set())
        self._steady: list[Any] = [buffer.slot for buffer in steady]
        self._template += [None] * (self.preparation.count - len(self._template))
        own = [place.buffer for place in results]
        self.forward = Schedule(steps, self.preparation.count, own, lasting, self._flows)
        self._bound = [
            (i, s) for i, s in enumerate(sources, 1) if self._places[s.value].buffer in used
        ]
        self._frozen = [
            (i, s) for i, s in enumerate(sources, 1) if self._places[s.value].buffer in prepared
        ]
        self._is_prepared = not preparing
        self.watch: Watch | None = None

    def _bind(self, slots: Slots, sources: list[tuple[int, Source]], leaves: Sequence[Any]) -> None:
        written = self.recording.written
        for slot, (value, position, order) in sources:
            array = peek(leaves[position])
            if (
                type(array) is not np.ndarray
                or array.shape != value.shape
                or array.dtype != value.dtype
            ):
                raise Mismatch
            slots[slot] = conformed(array, order)
            if value in written and not (slots[slot] is array and array.flags.writeable):
                raise Mismatch

    def _prepare(self, leaves: Sequence[Any]) -> None:
        if self.watch is None:
            self.watch = Watch([leaves[source.position] for _, source in self._frozen])
        if not self.watch.has_changed() and self._is_prepared:
            return
        self._is_prepared, slots = False, self._template.copy()
        self._bind(slots, self._frozen, leaves)
        for slot, (position, *how), floats in self._shared:
            if slots[slot] is None:
                key = id(leaves[position]), *how
                slots[slot] = _PACKED.setdefault(key, native.module.plan_memory(floats))
        slots[0] = {}
        self.preparation.run(slots)
        template = self._template.copy()
        for slot in self._steady:
            template[slot] = slots[slot]
        self._template, self._is_prepared = template, True
        self.packings += 1

    def run(self, leaves: Sequence[Any]) -> tuple[list[Any], Slots]:
        """Return the outputs, and what `backward` needs."""
        if self.preparation.steps:
            with self._lock:
                self._prepare(leaves)
        slots = self._template.copy()
        slots[0] = {}
        self._bind(slots, self._bound, leaves)
        self.forward.run(slots)
        return [give(slots) for give in self._give], slots

    def _backward_for(
        self, given: tuple[bool, ...], wanted: tuple[Value, ...]
    ) -> tuple[Schedule, list[Any], list[Any], list[Any]]:
        seeds = [
            (y, Value("", y.shape, y.dtype)) for y, g in zip(self.outputs, given, strict=True) if g
        ]
        flows = gradients.flowing(self._jobs, wanted)
        backward, grads = gradients.backward_of(self._jobs, flows, seeds, list(wanted))
        places = {x: self._places[x] for x in self.saved}
        # Buffers of the forward pass are never handed out, nor prepared.
        places = {x: p._replace(buffer=_as_given(p.buffer)) for x, p in places.items()}
        orders: dict[Value, Order] = {
            grad: place.order
            for grad, x in backward.like.items()
            if (place := self._places.get(x)) is not None and not place.repeats
        }
        count, taken = self.forward.count, []
        for slot, (y, grad) in enumerate(seeds, count):
            order = self._places[y].order
            places[grad] = dense(Buffer(size(y), slot, is_fresh=False), y.shape, order, y.dtype)
            taken.append(order)
        found = [grad for grad in grads if grad is not None]
        lowering = _lowered(backward.list, found, places, set(), orders, self._winograd)
        results = iter(lowering.handed_out(found))
        given_out = [grad and next(results) for grad in grads]
        for slot, buffer in enumerate(lowering.constants, count + len(seeds)):
            buffer.slot = slot
        constants = list(lowering.constants.values())
        steps, own = lowering.steps[1] + lowering.steps[0], [p.buffer for p in given_out if p]
        schedule = Schedule(steps, count + len(seeds) + len(constants), own, (), set())
        return schedule, taken, constants, [place and handing_out(place) for place in given_out]

    def backward(self, slots: Slots, gys: Sequence[Any], wanted: tuple[Value, ...]) -> list[Any]:
        """Return a new array or None for each of `wanted`. `slots` stay fit for another pass."""
        given = tuple(
            gy is not None and y in self._flows for y, gy in zip(self.outputs, gys, strict=True)
        )
        with self._lock:
            if (given, wanted) not in self._backward:
                if len(self._backward) >= _MOST_BACKWARD:
                    del self._backward[next(iter(self._backward))]
                self._backward[given, wanted] = self._backward_for(given, wanted)
            schedule, orders, constants, gives = self._backward[given, wanted]
        seeds = [gy for gy, is_given in zip(gys, given, strict=True) if is_given]
        slots = [*slots, *map(conformed, seeds, orders), *constants]
        schedule.run(slots)
        return [give and give(slots) for give in gives]

    def with_copies(self, slots: Slots, kept: set[Value]) -> Slots:
        """Return `slots` with copies of the sources that `backward` reads, but for `kept`."""
        slots = slots.copy()
        for slot, source in enumerate(self.recording.sources, 1):
            if source.value in self.retained and source.value not in kept:
                slots[slot] = slots[slot].copy("K")
        return slots

    def schedules(self) -> list[tuple[str, Schedule]]:
        return [("Forward", self.forward), *(("Backward", v[0]) for v in self._backward.values())]


def _as_given(buffer: Buffer) -> Buffer:
    return Buffer(buffer.size, buffer.slot, buffer.start, is_fresh=False)
