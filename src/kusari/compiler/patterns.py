"""Finds operations that models and files spell out in parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kusari.compiler.jobs import Job, Jobs, Uses, pruned, size
from kusari.graph import Value
from kusari.kernels.windows import Windows

TAKEN_ALONG = ("clip", "leaky_relu", "silu", "hard_swish")  # by batch normalization


def reshaped(j: Jobs, x: Value, shape: tuple[int, ...]) -> Value:
    """Add a reshape, which may be the end of a channel shuffle or of a linear layer on a batch."""
    if (turn := j.source(x, "transpose")) and x.ndim == len(shape) + 1 >= 4:
        batch, width, groups, *rest = x.shape
        split = j.source(turn.inputs[0], "reshape")
        is_shuffle = turn.attrs["axes"] == (0, 2, 1, *range(3, x.ndim))
        if (
            is_shuffle
            and split
            and split.inputs[0].shape == shape == (batch, width * groups, *rest)
        ):
            joined = split.inputs[0]
            parts = [j.cut(joined, 1, range(g * width, (g + 1) * width)) for g in range(groups)]
            if (job := j.source(joined, "assemble")) and job.attrs["fill"] is None:
                parts = (
                    job.inputs
                    if [p.shape for p in job.inputs] == [p.shape for p in parts]
                    else parts
                )
            return j.add("interleave", parts, shape)
    if (job := j.source(x, "matmul")) and x.ndim == 2 < len(shape) and shape[-1] == x.shape[1]:
        a, b = job.inputs
        j.covers = list(job.covers)
        return j.matmul(j.reshape(a, (*shape[:-1], a.shape[1])), b, job.named.get("shift"))
    return j.reshape(x, shape)


def without_padding(j: Jobs, x: Value, windows: Windows) -> tuple[Value, Windows]:
    """Let a convolution's windows hang over the edges, if zeros were put around its input."""
    job = j.source(x, "assemble")
    if job is None or job.attrs["fill"] != 0 or job.inputs[0].shape[:2] != x.shape[:2]:
        return x, windows
    (inner,), (region,) = job.inputs, job.attrs["regions"]
    pad = tuple(n + part.start for n, part in zip(windows.pad, region[2:], strict=True))
    return inner, windows._replace(pad=pad, in_size=inner.shape[2:])


def _is_near(found: float, wanted: float) -> bool:
    return math.isclose(found, wanted, rel_tol=2e-7)


class _Matcher(Uses):
    """Each method looks at the last job of a pattern, and returns one that replaces it, or None."""

    def __init__(self, jobs: list[Job], kept: Iterable[Value]) -> None:
        super().__init__(jobs, kept)
        self.taken: list[Job] = []

    def take(self, x: Value, op: str) -> Any:
        if job := self.private(x, op):
            self.taken.append(job)
        return job

    def linear(self, job: Job | None) -> tuple[float, float] | None:
        """Return the factor and the offset of a job that is made of those two."""
        name, p, q = job.attrs["formula"] if job and job.op == "map" else ("", 0, 0)
        return (p, q) if name == "affine" else (1 / p, 0.0) if name == "over" and p else None

    def peeled(self, x: Value) -> tuple[Value, float, float]:
        """Return u, p and q such that `x` is ``p * u + q``."""
        p, q = 1.0, 0.0
        while self.only_reader(x) and (inner := self.linear(job := self.makers.get(x))):
            assert job is not None
            self.taken.append(job)
            x, p, q = job.inputs[0], p * inner[0], p * inner[1] + q
        return x, p, q

    def _gated(self, job: Job) -> Iterator[tuple[Value, Value, float, float]]:
        """Yield the ways to see a job as ``x * (p * gate + q)``."""
        factor, product = 1.0, job
        if (outer := self.linear(job)) and outer[1] == 0:
            factor, product = outer[0], self.take(job.inputs[0], "mul")
        if product and product.formula == "mul":
            for a, b in product.inputs, product.inputs[::-1]:
                count = len(self.taken)
                (x, scale, offset), (gate, p, q) = self.peeled(a), self.peeled(b)
                if offset == 0 and x.shape == gate.shape == job.outputs[0].shape:
                    yield x, gate, p * scale * factor, q * scale * factor
                del self.taken[count:]

    def activation(self, job: Job) -> Job | None:
        for x, gate, p, q in self._gated(job):
            inner = self.take(gate, "map")
            if inner is None:
                continue
            u, slope, offset = self.peeled(inner.inputs[0])
            name, low, high = inner.attrs["formula"]
            found = ""
            if name == "sigmoid" and (p, q, slope, offset) == (1, 0, 1, 0):
                found = "silu"
            elif name == "erf" and (p, q, offset) == (0.5, 0.5, 0) and _is_near(slope, 0.5**0.5):
                found = "gelu"
            elif name == "clip" and q == low == 0 and _is_near(p * high, 1):
                is_swish = _is_near(6 * slope, high) and _is_near(2 * offset, high)
                found = "hard_swish" if is_swish and inner.attrs["passes"][0] < 0 else ""
            if found and u is x:
                return Job("map", [x], job.outputs, {"formula": (found, 0.0, 0.0)})
        return None

    def _mean(self, y: Value) -> Value | None:
        job = self.take(y, "sum")
        x = job and job.inputs[0]
        is_mean = job and job.attrs == {"axes": (y.ndim - 1,), "factor": 1 / x.shape[-1]}
        return x if is_mean else None

    def layer_norm(self, job: Job) -> Job | None:
        if job.formula != "add" or not (scaled := self.take(job.inputs[0], "mul")):
            return None
        y, beta = job.outputs[0], job.inputs[1]
        unit, gamma = sorted(scaled.inputs, key=size, reverse=True)
        if (
            not (quotient := self.take(unit, "div"))
            or not gamma.shape == beta.shape == y.shape[-1:]
        ):
            return None
        centred, deviation = quotient.inputs
        root, difference = self.take(deviation, "sqrt"), self.makers.get(centred)
        if not root or not difference or difference.formula != "sub":
            return None
        variance, factor, eps = self.peeled(root.inputs[0])
        squares = self._mean(variance)
        square = squares and self.take(squares, "mul")
        x, mean = difference.inputs
        if factor == 1 and square and square.inputs == [centred] * 2 and self._mean(mean) is x:
            return (
                Job("layer_norm", [x, gamma, beta], [y], {"eps": eps})
                if x.shape == y.shape
                else None
            )
        return None

    def attention(self, job: Job) -> Job | None:
        softmax = job.op == "matmul" and not job.named and self.take(job.inputs[0], "softmax")
        if not softmax or softmax.attrs["axis"] != softmax.inputs[0].ndim - 1:
            return None
        scores, v = softmax.inputs[0], job.inputs[1]
        ways: list[tuple[Value, Any]] = [(scores, None)]
        if masking := self.take(scores, "add"):
            ways = [tuple(masking.inputs), tuple(masking.inputs[::-1])]
        for scaled, offsets in ways:
            product, scale, shift = self.peeled(scaled)
            first = self.take(product, "matmul")
            if first and not first.named and not shift and product.shape == scores.shape:
                attrs = {"causal": False, "scale": scale, "keys_are_columns": True}
                named = {} if offsets is None else {"offsets": offsets}
                return Job("attention", [*first.inputs, v], job.outputs, attrs, named)
        return None


def _replaced(jobs: list[Job], kept: list[Value], *finders: Callable[..., Any]) -> list[Job]:
    matcher, result = _Matcher(jobs, kept), []
    for job in jobs:
        for find in finders if job.op in ("map", "matmul") else ():
            matcher.taken = []
            if found := find(matcher, job):
                covers = [name for part in reversed(matcher.taken) for name in part.covers]
                found.covers, found.path = covers + job.covers, job.path
                job = found
                break
        result.append(job)
    return pruned(result, kept)


def _with_activations(jobs: list[Job], kept: list[Value]) -> list[Job]:
    """Let each batch normalization take its activation along, through the backward pass too."""
    uses, gone = Uses(jobs, kept), set()
    for job in jobs:
        after = uses.only_reader(job.outputs[0]) if job.op == "batch_norm" else None
        if (
            after
            and after.formula in TAKEN_ALONG
            and after.outputs[0].shape == job.outputs[0].shape
        ):
            job.attrs["activation"], job.attrs["passes"] = (
                after.attrs["formula"],
                after.attrs.get("passes"),
            )
            job.outputs[0] = after.outputs[0]
            job.covers += after.covers
            gone.add(after)
    return [job for job in jobs if job not in gone]


def recognized(jobs: list[Job], kept: list[Value], is_training: bool) -> list[Job]:
    finders = [_Matcher.activation]
    if not is_training:
        finders += [_Matcher.layer_norm, _Matcher.attention]
    return _with_activations(_replaced(pruned(jobs, kept), kept, *finders), kept)
