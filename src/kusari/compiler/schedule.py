"""Steps with their memory, ready to run: stretches of native ones, and Python's between them."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from kusari.autograd import Variable, peek
from kusari.autograd.engine import gradients_between
from kusari.compiler import arena
from kusari.compiler.jobs import FLOAT
from kusari.compiler.lowering import Step
from kusari.compiler.places import Buffer, Order, Place
from kusari.graph import Value
from kusari.kernels import layout, native

Slots = list[Any]  # the arrays of one run. The first is a dict, for the tapes of Python's steps.

_C_ORDERS = [tuple(range(ndim)) for ndim in range(65)]


class Misfit(Exception):
    """A step has given another shape than it did in the trace."""


def places_in(arguments: Any) -> Iterator[Place]:
    for item in arguments:
        if type(item) is Place:
            yield item
        elif type(item) is tuple:
            yield from places_in(item)


def _bound(item: Any) -> Any:
    if type(item) is Place:
        return item.as_argument()
    return tuple(map(_bound, item)) if type(item) is tuple else item


def reordered(array: Any, order: Order) -> Any:
    """Return a dense copy of `array` whose axes lie in `order`."""
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return layout.copy(array.transpose(order)).transpose(inverse)


def conformed(array: Any, order: Order) -> Any:
    flags = (array if order == _C_ORDERS[len(order)] else array.transpose(order)).flags
    return array if flags.c_contiguous and flags.aligned else reordered(array, order)


class _PythonStep:
    """Runs a job through eager mode, and leaves each result in a slot of its own."""

    def __init__(self, step: Step, flows: set[Value]) -> None:
        self.step, (self.inputs, self.outputs) = step, step.arguments
        self.orders = [place.order for place in self.outputs]
        self.attrs: Any = step.job.attrs if step.job else {}
        self.work = getattr(self, f"_{step.name}")
        self.has_tape = step.name == "call" and self.attrs["flows"]
        self.flags = [self.has_tape and x in flows for x in step.job.inputs] if step.job else []
        self.spent: list[int] = []  # slots that nothing needs afterwards
        self.seconds = 0.0

    def _call(self, slots: Slots, arrays: list[Any]) -> Iterable[Any]:
        call = self.attrs["call"]
        xs = [Variable(x, requires_grad=flag) for x, flag in zip(arrays, self.flags, strict=True)]
        ys = call(xs)
        if self.has_tape:
            slots[0][call] = [x._node for x in xs], [y._node for y in ys]
        return map(peek, ys)

    def _call_grad(self, slots: Slots, arrays: list[Any]) -> Iterable[Any]:
        inputs, outputs = slots[0][self.attrs["call"]]
        seeds = zip((outputs[i] for i in self.attrs["given"]), arrays, strict=True)
        nodes = [inputs[i] for i in self.attrs["needs"]]
        grads = gradients_between(seeds, nodes)
        return [
            np.zeros(x.shape, x.dtype) if g is None else g
            for x, g in zip(nodes, grads, strict=True)
        ]

    def _call_add(self, slots: Slots, arrays: list[Any]) -> Iterable[Any]:
        return [np.asarray(arrays[0] + arrays[1])]

    def _call_copy(self, slots: Slots, arrays: list[Any]) -> Iterable[Any]:
        return arrays

    def __call__(self, slots: Slots) -> None:
        start, arrays = time.perf_counter(), [place.view(slots) for place in self.inputs]
        results = list(self.work(slots, arrays))
        if len(results) != len(self.outputs):
            raise Misfit
        for y, place, order in zip(results, self.outputs, self.orders, strict=True):
            if y.shape != place.shape or y.dtype != place.dtype:
                raise Misfit
            # A view of an input would change when the arena's place is used again.
            is_shared = not y.flags.writeable or any(np.may_share_memory(y, x) for x in arrays)
            slots[place.buffer.slot] = (reordered if is_shared else conformed)(y, order)
        for slot in self.spent:
            slots[slot] = None
        self.seconds = time.perf_counter() - start


class Schedule:
    """Gives the steps' buffers their slots, from `count` on, and makes the steps.

    Args:
        own: Buffers that each run allocates by themselves, to hand them out.
        lasting: Buffers that are read after the last step.
    """

    has_arena = True  # without one, a sanitizer sees the ends of every buffer

    def __init__(
        self,
        steps: list[Step],
        count: int,
        own: Iterable[Buffer],
        lasting: Iterable[Buffer],
        flows: set[Value],
    ) -> None:
        own = list(own)
        pooled: list[Buffer] = []
        made: list[Any] = []
        for position, step in enumerate(steps):
            for place in places_in(step.arguments):
                buffer = place.buffer
                if buffer.first < 0 and buffer.slot in (None, -1):
                    buffer.first = position
                    (pooled if buffer.slot is None else made).append(buffer)
                if buffer.slot in (None, -1):
                    buffer.last = position
        for buffer in *own, *lasting:
            buffer.last = sys.maxsize
        apart = [buffer for buffer in own if buffer.slot is None] if self.has_arena else pooled
        for slot, buffer in enumerate(apart + made, count + 1):
            buffer.slot = slot
        pooled = [buffer for buffer in pooled if buffer.slot is None]
        self.floats = arena.lay_out(pooled)
        for buffer in pooled:
            buffer.slot = count
        self.count = count + 1 + len(apart) + len(made)
        self._fresh = [(buffer.slot, buffer.size) for buffer in apart]
        self._fresh += [(count, self.floats)] if pooled else []
        self._start, self._parts = count, []  # type: ignore[var-annotated]
        self.steps: list[tuple[Step, Any]] = [(step, self._made(step, flows)) for step in steps]
        runs = itertools.groupby((work for _, work in self.steps), lambda w: type(w) is _PythonStep)
        for is_python, works in runs:
            self._parts += works if is_python else [_natively(tuple(works))]
        later = [(i, work) for i, (_, work) in enumerate(self.steps) if type(work) is _PythonStep]
        positions = [i for i, _ in later]
        for buffer in made:
            if (at := int(np.searchsorted(positions, buffer.last))) < len(later):
                later[at][1].spent.append(buffer.slot)

    @staticmethod
    def _made(step: Step, flows: set[Value]) -> Any:
        if step.name.startswith("call"):
            return _PythonStep(step, flows)
        made = getattr(native.module, f"plan_{step.name}")(*_bound(step.arguments))
        if made is NotImplemented:
            raise NotImplementedError(f"The step {step.name} declined {_bound(step.arguments)}.")
        return made

    def run(self, slots: Slots) -> None:
        """`slots` holds the arrays that come from outside, and gains the others."""
        slots[self._start :] = [None] * (self.count - self._start)
        for slot, floats in self._fresh:
            slots[slot] = native.module.plan_memory(floats)  # type: ignore[index]
        for part in self._parts:
            part(slots)

    def timings(self) -> Iterator[tuple[Step, bool, float]]:
        """Yield each step, whether it is native, and how long its latest run took."""
        for step, work in self.steps:
            is_native = type(work) is not _PythonStep
            yield step, is_native, native.module.step_seconds(work) if is_native else work.seconds


def _natively(steps: tuple[Any, ...]) -> Callable[[Slots], None]:
    plan, run_plan = native.module.make_plan(steps), native.module.run_plan

    def run(slots: Slots) -> None:
        if run_plan(plan, slots) is NotImplemented:
            raise RuntimeError("A compiled plan was given an array that does not fit it.")

    return run


def handing_out(place: Place) -> Callable[[Slots], Any]:
    """Return what gives the array for a place that is the whole of its slot."""
    slot, order = place.buffer.slot, place.order
    if place.dtype != FLOAT or not place.buffer.size:
        return lambda slots: slots[slot]  # type: ignore[index]
    shape = tuple(place.shape[axis] for axis in order)
    inverse = sorted(range(place.ndim), key=order.__getitem__)
    return lambda slots: slots[slot].ravel("K").reshape(shape).transpose(inverse)  # type: ignore[index]
