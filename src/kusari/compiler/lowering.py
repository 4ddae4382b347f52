"""From jobs to the steps of native/plans, with a place in memory for each value."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kusari.compiler.jobs import FLOAT, VIEWS, Job, Region, Uses, size
from kusari.compiler.methods import whole_vectors
from kusari.compiler.places import Buffer, Order, Place, channels_last, dense
from kusari.graph import Value
from kusari.kernels.windows import Windows


class Step(NamedTuple):
    """`name` is that of a native step, or the operation of a job that Python does."""

    name: str
    arguments: tuple[Any, ...]
    job: Job | None


def _c_order(ndim: int) -> Order:
    return tuple(range(ndim))


def _planar(windows: Windows) -> Windows:
    """Return windows over one axis as those over a column of pixels."""
    if len(windows.ksize) == 2:
        return windows
    return Windows(*((*part, 1) for part in windows))._replace(pad=(*windows.pad, 0))


def _pointwise(size: tuple[int, ...]) -> Windows:
    return Windows((1, 1), (1, 1), (0, 0), (1, 1), size, size)


def _as_images(place: Place) -> Place:
    return place if place.ndim == 4 else Place(*place[:2], (*place.shape, 1), (*place.strides, 1))


def _matrix_as_images(matrix: Place) -> Place:
    (rows, columns), (down, across) = matrix.shape, matrix.strides
    return Place(*matrix[:2], (1, columns, rows, 1), (0, across, down, 0))


class Lowering:
    """Each method that is named after an operation adds the steps for a job.

    Args:
        places: Of the values that come from outside. It gains those of all others.
        orders: How some values had best lie in memory.

    Attributes:
        steps: Those of each call, and those that prepare steady values.
        constants: The array of each buffer that holds one.
        packed: For each buffer of packed weights, what it was made from, and how.
    """

    def __init__(
        self,
        jobs: list[Job],
        kept: list[Value],
        places: dict[Value, Place],
        steady: set[Value],
        orders: Mapping[Value, Order],
        winograd: bool,
    ) -> None:
        self.places, self.steady, self.orders, self.winograd = places, steady, orders, winograd
        self.steps: tuple[list[Step], list[Step]] = [], []
        self.constants: dict[Buffer, Any] = {}
        self.packed: dict[Buffer, tuple[Place, Any]] = {}
        self._copies: dict[Buffer, dict[Any, Place]] = defaultdict(dict)
        self._is_steady, self._job = False, None
        self._uses = Uses(jobs, kept)
        # A piece is computed right where it belongs, so that joining it copies nothing.
        self._homes: dict[Value, tuple[Value, Region]] = {}
        self._wholes: dict[Value, Place] = {}
        for job in jobs:
            if job.op == "assemble" and job.attrs["fill"] is None:
                for x, region in zip(job.inputs, job.attrs["regions"], strict=True):
                    if (x in steady) == (job.outputs[0] in steady):
                        self._homes.setdefault(x, (job.outputs[0], region))
        for job in jobs:
            self._is_steady, self._job = bool(job.outputs) and job.outputs[0] in steady, job
            getattr(self, "_view" if job.op in VIEWS else f"_{job.op}")(job)
        self._is_steady, self._job = False, None

    # Places

    def emit(self, name: str, *arguments: Any, is_steady: bool = False) -> None:
        self.steps[is_steady or self._is_steady].append(Step(name, arguments, self._job))

    def __getitem__(self, x: Value) -> Place:
        if x not in self.places:
            self.places[x] = self.constant(x.array)
        return self.places[x]

    def constant(self, array: Any) -> Place:
        buffer = Buffer(array.size, is_steady=True, is_fresh=False)
        self.constants[buffer] = np.asarray(array, order="C")
        return dense(buffer, array.shape, _c_order(array.ndim), array.dtype)

    def temporary(self, shape: Any, order: Order, is_steady: bool = False) -> Place:
        return dense(Buffer(math.prod(shape), is_steady=is_steady or self._is_steady), shape, order)

    def _room(self, y: Value, order: Order) -> Place:
        if y not in self._wholes:
            if y in self._homes:
                outer, region = self._homes[y]
                self._wholes[y] = self._room(outer, order).sliced(region)
            else:
                self._wholes[y] = self.temporary(y.shape, order)
        return self._wholes[y]

    def make(self, y: Value, order: Order, fits: Callable[[Place], Any] | None = None) -> Place:
        """Return a place for a result: in its home if that `fits`, by default if it is dense."""
        place = self._room(y, order)
        if not (place.is_dense(order) if fits is None else fits(place)):
            place = self.temporary(y.shape, order)
        self.places[y] = place
        return place

    def overwrite(self, y: Value, x: Value | None) -> bool:
        """Let `y` take the place of `x`, whose lines the cache holds, if this job uses that up."""
        if x is None or x in self._uses.kept or x not in self._uses.makers or x.shape != y.shape:
            return False
        place, readers = self[x], self._uses.readers[x]
        is_own = self._uses.makers[x].op not in (*VIEWS, "assemble") and place.buffer.slot is None
        is_last = readers[-1] is self._job and readers.count(readers[-1]) == 1
        is_seen = any(job.op in (*VIEWS, "assemble", "call") for job in readers)
        if not is_own or not is_last or is_seen or place.buffer.is_steady or y in self._homes:
            return False
        self._wholes[y] = place
        self._copies.pop(place.buffer, None)
        return True

    def make_rows(self, y: Value, axis: int) -> Any:
        return self.make(y, channels_last(y.ndim, axis), lambda place: place.rows(axis))

    def copied(self, place: Place, order: Order) -> Place:
        copies = self._copies[place.buffer]
        if (place, order) not in copies:
            is_steady = place.buffer.is_steady
            twin = copies[place, order] = self.temporary(place.shape, order, is_steady)
            self.emit("copy", twin, place, is_steady=is_steady)
        return copies[place, order]

    def in_order(self, x: Value, order: Order | None = None) -> Place:
        place, order = self[x], _c_order(x.ndim) if order is None else order
        return place if place.is_dense(order) else self.copied(place, order)

    def with_rows(self, x: Value, axis: int) -> Place:
        place = self[x]
        return place if place.rows(axis) else self.copied(place, channels_last(x.ndim, axis))

    def rows(self, x: Value, axis: int) -> Any:
        return self.with_rows(x, axis).rows(axis)

    def vector(self, x: Value | None) -> Place | None:
        return None if x is None else self.in_order(x)

    def pack(self, name: str, weights: Place, floats: int, option: int) -> Place:
        copies = self._copies[weights.buffer]
        if (key := (weights, name, option)) not in copies:
            is_steady = weights.buffer.is_steady
            packed = copies[key] = self.temporary([floats], (0,), is_steady)
            self.emit(name, packed, weights, option, is_steady=is_steady)
            self.packed[packed.buffer] = weights, (name, option)
        return copies[key]

    def panels(self, weights: Place, groups: int = 1) -> Place:
        floats = groups * whole_vectors(weights.shape[0] // groups) * math.prod(weights.shape[1:])
        return self.pack("pack", weights, floats, groups)

    # Views and copies

    def _view(self, job: Job) -> None:
        (y,) = job.outputs
        place: Any = self[job.inputs[0]]
        if job.op == "reshape":
            place = place.reshaped(y.shape) or self.in_order(job.inputs[0]).reshaped(y.shape)
        elif job.op == "transpose":
            place = place.transposed(job.attrs["axes"])
        elif job.op == "slice":
            place = place.sliced(job.attrs["region"])
        self.places[y] = place.broadcast(y.shape)

    def _assemble(self, job: Job) -> None:
        (y,), pieces = job.outputs, [self[x] for x in job.inputs]
        order = self.orders.get(y) or max(pieces, key=lambda p: math.prod(p.shape)).order
        whole = self.make(y, order, bool)
        if (fill := job.attrs["fill"]) is not None:
            self.emit("copy", whole, self.constant(np.full((), fill, FLOAT)).broadcast(y.shape))
        for piece, region in zip(pieces, job.attrs["regions"], strict=True):
            if piece != (target := whole.sliced(region)):
                self.emit("copy", target, piece)

    def _interleave(self, job: Job) -> None:
        parts = tuple(self.rows(x, 1) for x in job.inputs)
        self.emit("interleave", self.make_rows(job.outputs[0], 1).rows(1), parts, True)

    def _deinterleave(self, job: Job) -> None:
        whole = self.rows(job.inputs[0], 1)
        parts = tuple(self.make_rows(y, 1).rows(1) for y in job.outputs)
        self.emit("interleave", whole, parts, False)

    # Elementwise work and sums

    def _chain(self, job: Job) -> None:
        shape, inputs = job.outputs[0].shape, [self[x] for x in job.inputs]
        full = [place for place in inputs if place.shape == shape and not place.repeats]
        hints = (self.orders[y] for y in job.outputs if y in self.orders)
        order = next(hints, None) or (full[-1].order if full else _c_order(len(shape)))
        inner = next((axis for axis in reversed(order) if shape[axis] > 1), None)
        for i, place in enumerate(inputs):
            # Transposing in squares is far quicker than gathering element by element.
            if place in full and inner is not None and abs(place.strides[inner]) >= 8:
                inputs[i] = self.copied(place, order)
        if job.outputs == job.attrs["maps"][-1].outputs:
            for x in job.inputs:
                if (
                    x.shape == shape
                    and self[x].is_dense(order)
                    and self.overwrite(job.outputs[0], x)
                ):
                    break
        outputs = [
            self.make(y, order, lambda p: inner is None or p.runs_along(inner)) for y in job.outputs
        ]
        numbers = {x: i for i, x in enumerate(job.outputs + job.inputs)}
        code = []
        for each in job.attrs["maps"]:
            to = numbers.setdefault(each.outputs[0], len(numbers))
            code.append(
                (each.attrs["formula"], to, numbers[each.inputs[0]], numbers[each.inputs[-1]])
            )
        arrays = *outputs, *(place.broadcast(shape) for place in inputs)
        self.emit("chain", arrays, len(outputs), tuple(code))

    def _sum(self, job: Job) -> None:
        (y,), axes, places = job.outputs, job.attrs["axes"], [self[x] for x in job.inputs]
        shape = places[0].shape
        order = tuple(axis for axis in places[0].order if shape[axis] > 1)
        start = min(map(order.index, axes))
        outer, inner = order[:start], tuple(axis for axis in order[start:] if axis not in axes)
        order = *outer, *(axis for axis in order if axis in axes), *inner
        order += tuple(axis for axis, n in enumerate(shape) if n == 1)
        sides = tuple(math.prod(shape[axis] for axis in part) for part in (outer, axes, inner))

        def folded(place: Place) -> Any:
            box = place.transposed(order).reshaped(sides)
            fits = box and box.runs_along(2 if inner else 1)
            return box if fits else self.copied(place, order).transposed(order).reshaped(sides)

        x, *weights = map(folded, places)
        target = self.make(y, order).transposed(order).reshaped(sides[::2])
        self.emit("sum", target, x, weights[0] if weights else None, job.attrs["factor"])

    def _pool(self, job: Job) -> None:
        x = self.with_rows(job.inputs[0], 1)
        y = self.make_rows(job.outputs[0], 1)
        self.emit("pool", y, x, job.attrs["windows"], job.attrs["maximum"])

    # Products

    def last(self, job: Job, residual: Any = None, prefix: str = "") -> tuple[Any, ...]:
        scale, shift = (self.vector(job.named.get(prefix + name)) for name in ("scale", "shift"))
        if scale and not shift:
            shift = self.constant(np.full(scale.shape, -0.0, FLOAT))
        return scale, shift, residual, job.attrs.get("first" if prefix else "activation")

    def _matmul(self, job: Job) -> None:
        (a, b), (y,) = job.inputs, job.outputs
        if job.attrs["method"] == "filter":
            axis = y.ndim - 1
            x = _matrix_as_images(self.rows(a, axis))
            weights = self.panels(
                Place(*self[b][:2], (*b.shape[::-1], 1, 1), (*self[b].strides[::-1], 0, 0))
            )
            residual = job.named.get("residual")
            last = self.last(job, residual and _matrix_as_images(self.rows(residual, axis)))
            self.overwrite(y, residual)
            target = _matrix_as_images(self.make_rows(y, axis).rows(axis))
            self.emit("filter", target, x, weights, _pointwise(x.shape[2:]), 1, (None,) * 3, last)
            return
        left, right, bias = self[a], self[b], self.vector(job.named.get("shift"))
        if b.ndim == 2 < a.ndim:
            left, target = self.rows(a, a.ndim - 1), self.make_rows(y, y.ndim - 1).rows(y.ndim - 1)
        else:
            left, right = (p.broadcast(y.shape[:-2] + p.shape[-2:]) for p in (left, right))
            order = self.orders.get(y, ())
            order = order if order[-1:] == (y.ndim - 1,) else _c_order(y.ndim)
            target = self.make(y, order, lambda place: place.runs_along(-1))
        self.emit("matmul", target, left, right, bias)

    def _conv(self, job: Job) -> None:
        (x, W), (y,), attrs = job.inputs, job.outputs[:1], job.attrs
        if attrs["method"] == "eager":
            weights, bias = (
                self.in_order(job.named.get("original", W)),
                self.vector(job.named.get("shift")),
            )
            windows, transposed = (
                attrs.get("adjoint", attrs["windows"]),
                attrs["transposed"] or "adjoint" in attrs,
            )
            source, target = self[x], self.make(y, channels_last(y.ndim))
            self.emit(
                "convolve",
                target,
                source,
                weights,
                bias,
                windows,
                attrs["groups"],
                self.winograd,
                transposed,
            )
            return
        windows, residual = _planar(attrs["windows"]), job.named.get("residual")
        last = self.last(job, residual and _as_images(self.with_rows(residual, 1)))
        getattr(self, f"_by_{attrs['method']}")(job, windows, last)

    def _by_filter(self, job: Job, windows: Windows, last: tuple[Any, ...]) -> None:
        (x, W), groups = job.inputs, job.attrs["groups"]
        # The step transposes a few channels by itself, as it pads them.
        source = _as_images(self[x] if x.shape[1] <= 4 else self.with_rows(x, 1))
        weights = self.panels(_as_images(self[W]), groups)
        scale, shift = (self.vector(job.named.get(name)) for name in ("first_scale", "first_shift"))
        first = scale and scale.broadcast(x.shape[:2]), shift, job.attrs.get("first")
        self.overwrite(job.outputs[0], job.named.get("residual"))
        target = _as_images(self.make_rows(job.outputs[0], 1))
        if windows == _pointwise(x.shape[2:]) and source.rows(
            1
        ):  # so that a chunk may end anywhere
            windows = _pointwise((math.prod(x.shape[2:]), 1))

            def column(place: Any) -> Any:
                return place and place.reshaped((*place.shape[:2], *windows.in_size))

            source, target, last = (
                column(source),
                column(target),
                (*last[:2], column(last[2]), last[3]),
            )
        self.emit("filter", target, source, weights, windows, groups, first, last)

    def _by_winograd(self, job: Job, windows: Windows, last: tuple[Any, ...]) -> None:
        (x, W), side = job.inputs, job.attrs["side"]
        source, weights = self.with_rows(x, 1), self.in_order(W)
        floats = (side + 2) ** 2 * W.shape[1] * whole_vectors(W.shape[0]) + 1
        packed = self.pack("pack_winograd", weights, floats, side)
        target = self.make_rows(job.outputs[0], 1)
        self.emit("winograd", target, source, packed, weights, windows, side, last)

    def _by_depthwise(self, job: Job, windows: Windows, last: tuple[Any, ...]) -> None:
        (x, W), (y, *more) = job.inputs, job.outputs
        source, weights = self.with_rows(x, 1), self.panels(self[W])
        expansion = job.named.get("expansion")
        widening = expansion and self.panels(self[expansion]), self.last(job, prefix="first_")
        means = self.make_rows(more[0], 1).rows(1) if more else None
        self.emit(
            "depthwise", self.make_rows(y, 1), means, source, *widening, weights, windows, last
        )

    def _conv_weight_grad(self, job: Job) -> None:
        (x, gy), windows, groups = job.inputs, job.attrs["windows"], job.attrs["groups"]
        gw = self.make(job.outputs[0], _c_order(x.ndim))
        if job.attrs["method"] == "eager":
            self.emit("convolve_weight_grad", gw, self[x], self[gy], windows, groups, self.winograd)
        else:
            operands = gw, self.with_rows(x, 1), self.with_rows(gy, 1)
            self.emit("outer", *map(_as_images, operands), _planar(windows))

    def _outer(self, job: Job) -> None:
        (y,), factors = job.outputs, [self.rows(x, 1) for x in job.inputs]
        order = (1, 0) if self.orders.get(y) == (1, 0) else (0, 1)
        gw = self.make(y, order).transposed(order)
        if factors[0].shape[0] <= 128 < min(y.shape):  # too few rows to pay for transposing
            self.emit("matmul", gw, factors[order[0]].transposed((1, 0)), factors[order[1]], None)
            return
        gy, x = (_matrix_as_images(factors[axis]) for axis in order)
        self.emit("outer", _as_images(_as_images(gw)), x, gy, _pointwise(x.shape[2:]))

    def _attention(self, job: Job) -> None:
        (q, k, v), (y,) = (self[x] for x in job.inputs), job.outputs
        spelled_out = job.attrs.get("keys_are_columns", False)
        if spelled_out:
            k = k.transposed((*range(k.ndim - 2), k.ndim - 1, k.ndim - 2))
        offsets = self[job.named["offsets"]] if job.named else None
        # Heads that were cut from rows are mostly joined into rows again.
        order = q.order if q.ndim == y.ndim and q.runs_along(-1) else _c_order(y.ndim)
        self.emit(
            "attention",
            self.make(y, order),
            q,
            k,
            v,
            offsets,
            job.attrs["causal"],
            job.attrs["scale"],
            not spelled_out,
        )

    # Normalizations

    def _softmax(self, job: Job) -> None:
        axis = job.attrs["axis"]
        order = channels_last(job.outputs[0].ndim, axis)
        x = self.in_order(job.inputs[0], order).rows(axis)
        self.emit("softmax", self.make(job.outputs[0], order).rows(axis), x)

    def _layer_norm(self, job: Job) -> None:
        (x, gamma, beta), (y,) = map(self.in_order, job.inputs), job.outputs
        target = self.make(y, _c_order(y.ndim)).rows(y.ndim - 1)
        self.emit("layer_norm", target, x.rows(y.ndim - 1), gamma, beta, job.attrs["eps"])

    def _batch_norm(self, job: Job) -> None:
        (x, *vectors), (y, statistics), attrs = job.inputs, job.outputs, job.attrs
        axis, residual = attrs["axis"], job.named.get("residual")
        running = tuple(self[value] for name, value in job.named.items() if name != "residual")
        operands = (
            self.rows(x, axis),
            *map(self.vector, vectors),
            residual and self.rows(residual, axis),
        )
        targets = self.make_rows(y, axis).rows(axis), self.make(statistics, (0,))
        constants = attrs["eps"], attrs["decay"], attrs.get("activation")
        self.emit("batch_norm", *targets, *operands, running, *constants)

    def _batch_norm_grad(self, job: Job) -> None:
        (x, gy, statistics), (gx, *vectors) = job.inputs, job.outputs
        axis, addend = job.attrs["axis"], job.named.get("residual")
        operands = (
            self.rows(x, axis),
            self.rows(gy, axis),
            self[statistics],
            addend and self.rows(addend, axis),
        )
        self.overwrite(gx, gy)
        targets = self.make_rows(gx, axis).rows(axis), *(self.make(v, (0,)) for v in vectors)
        self.emit("batch_norm_grad", *targets, *operands, job.attrs["derivative"])

    # What Python does

    def _in_python(self, job: Job, orders: list[Order]) -> None:
        inputs = tuple(self[x] for x in job.inputs)
        for y, order in zip(job.outputs, orders, strict=True):
            buffer = Buffer(size(y), slot=-1, is_steady=self._is_steady)
            self.places[y] = dense(buffer, y.shape, order, y.dtype)
        self.emit(job.op, inputs, tuple(self[y] for y in job.outputs))

    def _call(self, job: Job) -> None:
        self._in_python(job, job.attrs["call"].orders)

    def _call_grad(self, job: Job) -> None:
        self._in_python(job, [self.orders.get(y) or _c_order(y.ndim) for y in job.outputs])

    _call_add = _call_grad

    def handed_out(self, outputs: list[Value]) -> list[Place]:
        """Return a place for each output that is all of an array of its own."""
        places, taken = [], set()
        for y in outputs:
            place = self[y]
            is_own = place.buffer.is_fresh and not place.buffer.is_steady and place.is_whole
            if not is_own or place.buffer in taken:
                source, order = place, place.order
                if y.dtype == FLOAT and size(y):
                    place = self.temporary(y.shape, order)
                    self.emit("copy", place, source)
                else:
                    place = dense(Buffer(size(y), slot=-1), y.shape, order, y.dtype)
                    self.emit("call_copy", (source,), (place,))
            taken.add(place.buffer)
            places.append(place)
        return places
