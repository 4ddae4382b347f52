"""The backward pass of a list of jobs, as more jobs."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kusari.compiler.jobs import FLOAT, Job, Jobs, Region, new, size
from kusari.graph import Value

_FEW_ROWS = 256  # products with no more are joined, where a weight is used again and again


def flowing(jobs: list[Job], wanted: Iterable[Value]) -> set[Value]:
    """Return the values that depend on `wanted` differentiably."""
    flows = set(wanted)
    for job in jobs:
        if job.op != "stop" and job.attrs.get("flows", True) and not flows.isdisjoint(job.reads):
            flows.update(y for y in job.outputs if y.dtype.kind == "f")
    return flows


def _are_apart(a: Region, b: Region) -> bool:
    def ends(part: range) -> tuple[int, int]:
        return min(part[0], part[-1]), max(part[0], part[-1])

    pairs = zip(map(ends, a), map(ends, b), strict=True)
    return any(p[1] < q[0] or q[1] < p[0] for p, q in pairs)


class Backward(Jobs):
    """Each method that is named after an operation gives the gradients of a job's inputs.

    Attributes:
        like: For a gradient, the value whose order in memory it had best have.
    """

    def __init__(self, flows: set[Value]) -> None:
        super().__init__()
        self.flowing = flows
        self.like: dict[Value, Value] = {}
        self._totals: dict[Value, Value] = {}
        self._pieces: dict[Value, list[tuple[Region, Value]]] = defaultdict(list)
        self._products: dict[Value, list[tuple[Value | None, Value]]] = defaultdict(list)

    def give(self, x: Value, grad: Any) -> None:
        """Add to the gradient of `x` a value, or what a function makes if that is needed."""
        if x not in self.flowing:
            return
        grad = grad if isinstance(grad, Value) else grad()
        self.like.setdefault(grad, x)
        if (total := self._totals.get(x)) is not None:
            grad = self._added(total, grad)
            self.like.setdefault(grad, x)
        self._totals[x] = grad

    def _added(self, a: Value, b: Value) -> Value:
        if a.dtype == FLOAT and size(a) and a.ndim <= 6:
            return self.map("add", a, b)
        return self.append(Job("call_add", [a, b], [Value("", a.shape, a.dtype)])).outputs[0]

    def total(self, x: Value) -> Value | None:
        """Return the whole gradient of `x`, once all its readers have given theirs."""
        pieces = self._pieces.pop(x, [])
        while pieces:
            apart: list[tuple[Region, Value]] = []
            rest: list[tuple[Region, Value]] = []
            for piece in pieces:
                fits = all(_are_apart(piece[0], other) for other, _ in apart)
                (apart if fits else rest).append(piece)
            regions, parts = zip(*apart, strict=True)
            fill = None if sum(map(size, parts)) == size(x) else 0.0
            self.give(x, self.add("assemble", parts, x.shape, regions=regions, fill=fill))
            pieces = rest
        if products := self._products.pop(x, []):
            self.give(x, self._product(products, x))
        return self._totals.pop(x, None)

    def _product(self, pairs: list[tuple[Any, Value]], x: Value) -> Value:
        """Return the sum of ``a.T @ g`` over the pairs; without `a`, of g's rows."""
        g = self.concat([g for _, g in pairs], 0)
        if pairs[0][0] is None:
            return self.reshape(self.sum(g, [0]), x.shape)
        return self.add("outer", [self.concat([a for a, _ in pairs], 0), g], x.shape)

    def _give_product(self, x: Value, a: Value | None, g: Value) -> None:
        if x in self.flowing:
            rows = math.prod(g.shape[:-1])
            pair = a and self.reshape(a, (rows, a.shape[-1])), self.reshape(g, (rows, g.shape[-1]))
            if rows <= _FEW_ROWS:
                self._products[x].append(pair)
            else:
                self.give(x, self._product([pair], x))

    def through(self, job: Job) -> None:
        self.path = job.path
        grads = [self.total(y) for y in job.outputs]
        if any(g is not None for g in grads):
            self.covers = [f"{name} backward" for name in job.covers]
            getattr(self, f"_{job.op}")(job, *grads)

    def _map(self, job: Job, g: Value) -> None:
        a, b, (y,) = job.inputs[0], job.inputs[-1], job.outputs
        name, p, _ = job.attrs["formula"]

        def give(x: Value, make: Any) -> None:
            self.give(x, lambda: self.sum_to(make(), x.shape))

        if name in ("add", "sub"):
            give(a, lambda: g)
            self.give(b, lambda: self.scaled(self.sum_to(g, b.shape), 1 if name == "add" else -1))
        elif name == "mul":
            give(b, lambda: self.map("mul", a, g))
            give(a, lambda: self.map("mul", b, g))
        elif name == "div":
            give(a, lambda: self.map("div", g, b))
            give(b, lambda: self.scaled(self.map("mul", y, self.map("div", g, b)), -1))
        elif name == "affine":
            give(a, lambda: self.scaled(g, p))
        elif name == "over":
            give(a, lambda: self.map("over", g, p=p))
        elif name == "under":
            give(a, lambda: self.scaled(self.map("mul", y, self.map("div", g, a)), -1))
        elif name == "exp":
            give(a, lambda: self.map("mul", y, g))
        elif name == "sqrt":
            give(a, lambda: self.map("div", g, self.scaled(y, 2)))
        elif name == "erf":
            bell = self.map("exp", self.scaled(self.map("mul", a, a), -1))
            give(a, lambda: self.map("mul", self.scaled(bell, 2 / math.sqrt(math.pi)), g))
        elif name == "clip":
            low, high = job.attrs["passes"]
            kept = y if low == p and (high == math.inf or high < job.attrs["formula"][2]) else a
            give(a, lambda: self.map("clip_grad", kept, g, p=low, q=high))
        else:
            kept = y if name in ("sigmoid", "tanh") or (name == "leaky_relu" and p >= 0) else a
            give(a, lambda: self.map(f"{name}_grad", kept, g, p=p))

    def _reshape(self, job: Job, g: Value) -> None:
        self.give(job.inputs[0], self.reshape(g, job.inputs[0].shape))

    def _broadcast(self, job: Job, g: Value) -> None:
        self.give(job.inputs[0], self.sum_to(g, job.inputs[0].shape))

    def _transpose(self, job: Job, g: Value) -> None:
        axes = job.attrs["axes"]
        self.give(job.inputs[0], self.transpose(g, [axes.index(i) for i in range(len(axes))]))

    def _slice(self, job: Job, g: Value) -> None:
        self._pieces[job.inputs[0]].append((job.attrs["region"], g))

    def _assemble(self, job: Job, g: Value) -> None:
        for x, region in zip(job.inputs, job.attrs["regions"], strict=True):
            self.give(x, functools.partial(self.slice, g, region))

    def _interleave(self, job: Job, g: Value) -> None:
        parts = self.append(Job("deinterleave", [g], [new(x.shape) for x in job.inputs])).outputs
        for x, part in zip(job.inputs, parts, strict=True):
            self.give(x, part)

    def _sum(self, job: Job, g: Value) -> None:
        (x,) = job.inputs
        self.give(x, self.broadcast(self.scaled(g, job.attrs["factor"]), x.shape))

    def _matmul(self, job: Job, g: Value) -> None:
        a, b = job.inputs
        if "shift" in job.named:
            self._give_product(job.named["shift"], None, g)
        if b.ndim == 2:
            self._give_product(b, a, g)
        else:
            self.give(b, lambda: self.sum_to(self.matmul(self.swapped(a), g), b.shape))
        self.give(a, lambda: self.sum_to(self.matmul(g, self.swapped(b)), a.shape))

    def _conv(self, job: Job, g: Value) -> None:
        (x, W), attrs = job.inputs, job.attrs
        if (bias := job.named.get("shift")) is not None:
            self.give(bias, lambda: self.reshape(self.sum(g, (0, *range(2, g.ndim))), bias.shape))
        operands = [g, x] if attrs["transposed"] else [x, g]
        self.give(W, lambda: self.add("conv_weight_grad", operands, W.shape, **attrs))
        self.give(x, lambda: self._adjoint(job, g))

    def _adjoint(self, job: Job, g: Value) -> Value:
        """At stride 1 it is a plain convolution with turned filters, which can be fused."""
        (x, W), windows, groups = job.inputs, job.attrs["windows"], job.attrs["groups"]
        axes = zip(windows.ksize, windows.dilate, windows.pad, strict=True)
        pad = tuple((k - 1) * dilate - before for k, dilate, before in axes)
        is_plain = groups == 1 or W.shape[:2] == (groups, 1)
        if job.attrs["transposed"] or max(windows.stride) > 1 or min(pad) < 0 or not is_plain:
            turned = {**job.attrs, "transposed": not job.attrs["transposed"]}
            return self.add("conv", [g, W], x.shape, **turned)
        flipped = self.slice(W, (*map(range, W.shape[:2]), *(range(k)[::-1] for k in W.shape[2:])))
        if groups == 1:
            flipped = self.transpose(flipped, (1, 0, *range(2, W.ndim)))
        back = windows._replace(pad=pad, in_size=windows.out_size, out_size=windows.in_size)
        attrs = {"windows": back, "groups": groups, "transposed": False, "adjoint": windows}
        return self.add("conv", [g, flipped], x.shape, {"original": W}, **attrs)

    def _batch_norm(self, job: Job, g: Value, _: None) -> None:
        activation = job.attrs.get("activation")
        if activation and activation[0] == "clip":
            activation = "clip", *job.attrs["passes"]
        attrs = {"axis": job.attrs["axis"], "derivative": activation}
        outputs = [new(x.shape) for x in job.inputs]
        self.append(Job("batch_norm_grad", [job.inputs[0], g, job.outputs[1]], outputs, attrs))
        for x, grad in zip(job.inputs, outputs, strict=True):
            self.give(x, grad)

    def _call(self, job: Job, *grads: Value | None) -> None:
        needs = [i for i, x in enumerate(job.inputs) if x in self.flowing]
        outputs = [Value("", job.inputs[i].shape, job.inputs[i].dtype) for i in needs]
        given = [i for i, g in enumerate(grads) if g is not None]
        attrs = {"call": job.attrs["call"], "needs": needs, "given": given}
        # The call's own tape may hold any of its inputs, so they must outlast the forward pass.
        held = {str(i): x for i, x in enumerate(job.inputs)}
        self.append(Job("call_grad", [g for g in grads if g is not None], outputs, attrs, held))
        for i, grad in zip(needs, outputs, strict=True):
            self.give(job.inputs[i], grad)


def backward_of(
    jobs: list[Job], flows: set[Value], seeds: list[tuple[Value, Value]], wanted: list[Value]
) -> tuple[Backward, list[Value | None]]:
    """Return the jobs that lead from the `seeds`, pairs of an output and its gradient, to the
    gradients of `wanted`, and those. There is none for a value that no seed reaches."""
    backward = Backward(flows)
    for y, grad in seeds:
        backward.give(y, grad)
    for job in reversed(jobs):
        backward.through(job)
    return backward, [backward.total(x) for x in wanted]
