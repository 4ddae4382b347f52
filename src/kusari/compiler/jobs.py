"""The compiler's own operations: a few general ones, of float32, which fusion then enlarges.

| Operation | Inputs | Attributes |
|---|---|---|
| map | One or two, which broadcast to the output | ``formula``: see native/plans/formulas.cpp |
| reshape, broadcast, stop | x | |
| transpose, slice | x | ``axes``; ``region``, a range for each axis |
| assemble | Pieces | ``regions``, which do not overlap; ``fill`` for the rest, or None |
| interleave, deinterleave | The groups of a channel shuffle; its result | |
| sum | x, and perhaps a factor of its shape | ``axes``, which stay; ``factor`` |
| matmul, outer | a, b, for ``a @ b`` and ``a.T @ b`` | |
| conv, conv_weight_grad | x, W; x, gy | ``windows``, ``groups``, ``transposed`` |
| batch_norm, batch_norm_grad | See native/plans/batch_norm.cpp | |
| pool, softmax, layer_norm, attention | As in the graph, but without a derivative | |
| call, call_grad | Those of a `Call`; its outputs' gradients | ``call`` |
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kusari.graph import Value

FLOAT = np.dtype(np.float32)
VIEWS = {"reshape", "broadcast", "stop", "transpose", "slice"}
Formula = tuple[str, float, float]
Region = tuple[range, ...]


@dataclass(eq=False, slots=True)
class Job:
    """Attributes:
    named: Further inputs, which may be absent.
    covers: The names of the calls that it stands for.
    """

    op: str
    inputs: list[Value]
    outputs: list[Value]
    attrs: dict[str, Any] = field(default_factory=dict)
    named: dict[str, Value] = field(default_factory=dict)
    covers: list[str] = field(default_factory=list)
    path: str = ""

    @property
    def reads(self) -> list[Value]:
        return [*self.inputs, *self.named.values()] if self.named else self.inputs

    @property
    def formula(self) -> str:
        return self.attrs["formula"][0] if self.op == "map" else ""

    @property
    def has_effect(self) -> bool:
        """A call may raise, if nothing else."""
        return self.op == "call" or "running_mean" in self.named

    def copy(self) -> Job:
        parts = list(self.inputs), list(self.outputs), dict(self.attrs), dict(self.named)
        return Job(self.op, *parts, list(self.covers), self.path)


def new(shape: Iterable[int]) -> Value:
    return Value("", tuple(shape), FLOAT)


def size(x: Value) -> int:
    return math.prod(x.shape)


def whole(shape: Sequence[int]) -> Region:
    return tuple(map(range, shape))


def number(x: Value) -> float | None:
    """Return what a constant holds, if that is one number."""
    return float(x.array.flat[0]) if x.kind == "constant" and size(x) == 1 else None


class Jobs:
    """Appends jobs. What it has computed before, it does not compute again."""

    def __init__(self) -> None:
        self.list: list[Job] = []
        self.makers: dict[Value, Job] = {}
        self.covers: list[str] = []  # for the next job that is no view
        self.path = ""
        self.flows = False  # whether the next jobs will need a derivative
        self._known: dict[Any, Value] = {}

    def append(self, job: Job) -> Job:
        job.path = self.path
        if job.op not in VIEWS:
            job.covers, self.covers = [*job.covers, *self.covers], []
        self.list.append(job)
        self.makers.update(dict.fromkeys(job.outputs, job))
        return job

    def add(
        self,
        op: str,
        inputs: Sequence[Value],
        shape: Iterable[int],
        named: Any = None,
        **attrs: Any,
    ) -> Value:
        shape, named = tuple(shape), named or {}
        key = op, tuple(inputs), shape, tuple(named.items()), tuple(attrs.items())
        if key not in self._known:
            job = self.append(Job(op, list(inputs), [new(shape)], attrs, named))
            self._known[key] = job.outputs[0]
        return self._known[key]

    def source(self, x: Value, op: str) -> Job | None:
        job = self.makers.get(x)
        return job if job is not None and op in (job.op, job.formula) else None

    def map(self, name: str, *xs: Value, p: float = 0.0, q: float = 0.0, **attrs: Any) -> Value:
        shape = xs[0].shape
        if shape != xs[-1].shape:
            shape = np.broadcast_shapes(shape, xs[-1].shape)
        bare = [job.inputs[0] if (job := self.source(x, "broadcast")) else x for x in xs]
        return self.add("map", bare, shape, formula=(name, p, q), **attrs)

    def scaled(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self.map("affine", x, p=factor, q=-0.0)

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        if x.shape != shape and (job := self.source(x, "reshape")):
            x = job.inputs[0]
        return x if x.shape == shape else self.add("reshape", [x], shape)

    def broadcast(self, x: Value, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        return x if x.shape == shape else self.add("broadcast", [x], shape)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        axes = tuple(axes)
        if job := self.source(x, "transpose"):
            x, axes = job.inputs[0], tuple(job.attrs["axes"][axis] for axis in axes)
        if axes == tuple(range(x.ndim)):
            return x
        return self.add("transpose", [x], (x.shape[axis] for axis in axes), axes=axes)

    def swapped(self, x: Value) -> Value:
        return self.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))

    def slice(self, x: Value, region: Region) -> Value:
        if region == whole(x.shape):
            return x
        return self.add("slice", [x], map(len, region), region=region)

    def cut(self, x: Value, axis: int, part: range) -> Value:
        return self.slice(x, (*whole(x.shape[:axis]), part, *whole(x.shape[axis + 1 :])))

    def concat(self, xs: Sequence[Value], axis: int) -> Value:
        if len(xs) == 1:
            return xs[0]
        shape, regions, start = xs[0].shape, [], 0
        for x in xs:
            part = range(start, start := start + x.shape[axis])
            regions.append((*whole(shape[:axis]), part, *whole(shape[axis + 1 :])))
        joined = *shape[:axis], start, *shape[axis + 1 :]
        return self.add("assemble", xs, joined, regions=tuple(regions), fill=None)

    def sum(self, x: Value, axes: Iterable[int], factor: float = 1.0) -> Value:
        axes = tuple(axis for axis in axes if x.shape[axis] > 1)
        if not axes:
            return self.scaled(x, factor)
        shape = (1 if axis in axes else n for axis, n in enumerate(x.shape))
        return self.add("sum", [x], shape, axes=axes, factor=factor)

    def sum_to(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == shape:
            return x
        padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
        return self.reshape(self.sum(x, (i for i, n in enumerate(padded) if n == 1)), shape)

    def matmul(self, a: Value, b: Value, bias: Value | None = None) -> Value:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if b.ndim > 2 else a.shape[:-2]
        named = {} if bias is None else {"shift": bias}
        return self.add("matmul", [a, b], (*stack, a.shape[-2], b.shape[-1]), named)


def pruned(jobs: list[Job], outputs: Iterable[Value]) -> list[Job]:
    """Drop the jobs that nothing needs."""
    needed, kept = set(outputs), []
    for job in reversed(jobs):
        if job.has_effect or not needed.isdisjoint(job.outputs):
            kept.append(job)
            needed.update(job.reads)
    return kept[::-1]


class Uses:
    """Who makes and who reads each value. `kept` values count as read from outside."""

    def __init__(self, jobs: list[Job], kept: Iterable[Value]) -> None:
        self.kept = set(kept)
        self.makers = {y: job for job in jobs for y in job.outputs}
        self.readers: dict[Value, list[Job]] = defaultdict(list)
        for job in jobs:
            for x in job.reads:
                self.readers[x].append(job)

    def only_reader(self, x: Value) -> Job | None:
        readers = self.readers[x]
        return readers[0] if len(readers) == 1 and x not in self.kept else None

    def private(self, x: Value, op: str) -> Job | None:
        """Return the job of that operation or formula that makes `x` for one reader alone."""
        job = self.makers.get(x)
        return job if job and op in (job.op, job.formula) and self.only_reader(x) else None
