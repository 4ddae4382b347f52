"""Merges jobs, so that fewer passes go over memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from kusari.compiler.jobs import Job, Jobs, Uses, pruned, size
from kusari.compiler.patterns import TAKEN_ALONG
from kusari.graph import Value

_PACKED = ("filter", "winograd", "depthwise")
_MOST_IN_A_CHAIN = 7  # so many formulas have no more arrays than the native step takes


class _Fuser(Uses):
    """Rewrites `jobs` in one sweep each. `before` holds the small jobs that go ahead of a job."""

    def __init__(self, jobs: list[Job], kept: Iterable[Value]) -> None:
        super().__init__(jobs, kept)
        self.jobs = jobs
        self.places: dict[Job, list[Job]] = {}  # what stands where a job stood
        self.small = Jobs()

    def result(self) -> list[Job]:
        return [each for job in self.jobs for each in self.places.get(job, [job])]

    def absorb(self, job: Job, other: Job, is_earlier: bool = False) -> None:
        self.places[other] = []
        job.covers = other.covers + job.covers if is_earlier else job.covers + other.covers

    def settle(self, job: Job, where: Job) -> None:
        self.places[job] = []
        self.places[where], self.small = [*self.small.list, job], Jobs()

    def per_channel(self, x: Value, y: Value, axis: int) -> Value | None:
        """Return `x` as a vector, if it broadcasts to `y` with an element for each channel."""
        own = axis - (y.ndim - x.ndim)
        if own < 0 or not size(x) == x.shape[own] == y.shape[axis]:
            return None
        job = self.makers.get(x)
        if job is not None and job.op == "reshape" and job.inputs[0].ndim == 1:
            return job.inputs[0]
        return self.small.reshape(x, [size(x)])

    def next_map(self, y: Value) -> tuple[Job, Value | None] | None:
        """Return the only reader of `y`, if it is a map to the same shape, and its other input."""
        after = self.only_reader(y)
        if after is None or after.op != "map" or after in self.places:
            return None
        other = next((x for x in after.inputs if x is not y), None)
        return (after, other) if after.outputs[0].shape == y.shape else None

    def finish_product(self, job: Job) -> None:
        """Give a product its last step: ``activation(y * scale + shift + residual)``."""
        named, small, last = job.named, self.small, job
        axis = 1 if job.op == "conv" else job.outputs[0].ndim - 1
        while "activation" not in job.attrs and (found := self.next_map(y := job.outputs[0])):
            after, other = found
            is_open = "residual" not in named and after.formula in ("add", "mul")
            vector = self.per_channel(other, y, axis) if other and is_open else None
            if other is None:
                job.attrs["activation"] = after.attrs["formula"]
            elif vector is not None and (after.formula == "mul" or other.shape != y.shape):
                for name in ("scale", "shift") if after.formula == "mul" else ("shift",):
                    if name in named:
                        named[name] = small.map(after.formula, named[name], vector)
                    elif (name == "scale") == (after.formula == "mul"):
                        named[name] = vector
            elif is_open and after.formula == "add" and other.shape == y.shape:
                if job.attrs["method"] == "depthwise":
                    break
                named["residual"] = other
            else:
                break
            self.absorb(job, last := after)
            job.outputs = list(after.outputs)
        self.settle(job, last)

    def finish_batch_norm(self, job: Job) -> None:
        """Take in a sum that follows, and in the forward pass an activation after that."""
        found = None if "activation" in job.attrs else self.next_map(job.outputs[0])
        if (
            not found
            or found[0].formula != "add"
            or not found[1]
            or found[1].shape != job.outputs[0].shape
        ):
            return
        last, job.named["residual"] = found[0], found[1]
        self.absorb(job, last)
        found = self.next_map(last.outputs[0]) if job.op == "batch_norm" else None
        if found and found[0].formula in TAKEN_ALONG:
            self.absorb(job, last := found[0])
            job.attrs["activation"] = last.attrs["formula"]
        job.outputs[0] = last.outputs[0]
        self.settle(job, last)

    def start_convolution(self, job: Job) -> None:
        """Take in ``activation(x * scale + shift)``, or a gate for each image, before a filter."""
        x, parts, named = job.inputs[0], [], {}
        activation = self.private(x, "map")
        if activation and len(activation.inputs) == 1:
            x, parts = activation.inputs[0], [activation]
        for formula, name in ("add", "first_shift"), ("mul", "first_scale"):
            if not (part := self.private(x, formula)):
                continue
            x, other = sorted(part.inputs, key=size, reverse=True)
            is_gate = other.shape == (*x.shape[:2], *[1] * (x.ndim - 2)) and formula == "mul"
            vector = (
                self.small.reshape(other, x.shape[:2]) if is_gate else self.per_channel(other, x, 1)
            )
            if vector is None or size(other) == size(x):
                return
            named[name] = vector
            parts.append(part)
        is_whole = "first_shift" in named or len(parts) == 1
        if "first_scale" in named and is_whole and x.shape == job.inputs[0].shape:
            job.inputs[0] = x
            job.named |= named
            job.attrs["first"] = parts[0].attrs["formula"] if len(parts) == 3 else None
            for part in parts:
                self.absorb(job, part, is_earlier=True)
            self.settle(job, job)

    def widen_depthwise(self, job: Job) -> None:
        """Take in a 1x1 convolution before it, and the mean of each channel after it."""
        y, before = job.outputs[0], self.private(job.inputs[0], "conv")
        if before and before.attrs["method"] == "filter" and before.attrs["groups"] == 1:
            windows, x = before.attrs["windows"], before.inputs[0]
            is_pointwise = (
                windows.ksize == windows.stride == (1, 1) and windows.in_size == windows.out_size
            )
            # Each panel of channels reads all the input again, which must be the smaller.
            if (
                is_pointwise
                and x.shape[1] <= y.shape[1]
                and before.named.keys() <= {"scale", "shift"}
            ):
                job.named |= {f"first_{name}": vector for name, vector in before.named.items()}
                job.inputs[0], job.named["expansion"] = before.inputs
                job.attrs["first"] = before.attrs.get("activation")
                self.absorb(job, before, is_earlier=True)
        for after in self.readers[y]:
            factor = 1 / (y.shape[2] * y.shape[3])
            if after.op == "sum" and after.attrs == {"axes": (2, 3), "factor": factor}:
                job.outputs.append(after.outputs[0])
                self.absorb(job, after)
                break

    def weigh_sum(self, job: Job) -> None:
        product = self.private(job.inputs[0], "mul")
        if product and all(x.shape == job.inputs[0].shape for x in product.inputs):
            job.inputs = list(product.inputs)
            self.absorb(job, product, is_earlier=True)


def _with_last_steps(jobs: list[Job], kept: list[Value]) -> list[Job]:
    fuser = _Fuser(jobs, kept)
    moves = Counter(job.named.get("running_mean") for job in jobs)
    for job in reversed(jobs):  # of two products that are added, the later takes the sum
        if job.attrs.get("method") in _PACKED:
            fuser.finish_product(job)
        elif job.op in ("batch_norm", "batch_norm_grad"):
            # A job that waits for its residual must not overtake the readers of its other outputs.
            is_alone = not any(fuser.readers[y] for y in job.outputs[1:])
            statistics = job.named.get("running_mean")
            if is_alone and (statistics is None or moves[statistics] == 1):
                fuser.finish_batch_norm(job)
    return fuser.result()


def _with_first_steps(jobs: list[Job], kept: list[Value]) -> list[Job]:
    fuser = _Fuser(jobs, kept)
    for job in jobs:
        if job.op == "conv" and job.attrs["method"] == "filter":
            fuser.start_convolution(job)
            fuser.small = Jobs()
        elif job.op == "conv" and job.attrs["method"] == "depthwise":
            fuser.widen_depthwise(job)
    fuser = _Fuser(fuser.result(), kept)
    for job in fuser.jobs:
        if job.op == "sum":
            fuser.weigh_sum(job)
    return fuser.result()


def _chained(jobs: list[Job], kept: list[Value], steady: set[Value]) -> list[Job]:
    """Gather maps of one shape into chains. A chain runs when one of its results is first read."""
    uses, result = Uses(jobs, kept), []
    waiting: dict[Value, list[Job]] = {}

    def close(chain: list[Job]) -> None:
        made = [job.outputs[0] for job in chain]
        for y in made:
            del waiting[y]
        outputs = [y for y in made if y in uses.kept or not set(uses.readers[y]) <= set(chain)]
        inputs = list(dict.fromkeys(x for job in chain for x in job.inputs if x not in made))
        covers = [name for job in chain for name in job.covers]
        result.append(Job("chain", inputs, outputs, {"maps": chain}, {}, covers, chain[-1].path))

    for job in jobs:
        own: list[Job] = []
        for x in job.reads:
            if (chain := waiting.get(x)) is None or chain is own:
                continue
            y = job.outputs[0] if job.op == "map" else None
            is_alike = y is not None and x.shape == y.shape and (x in steady) == (y in steady)
            if is_alike and len(own) + len(chain) < _MOST_IN_A_CHAIN:
                own += chain
                waiting.update((each.outputs[0], own) for each in chain)
            else:
                close(chain)
        if job.op == "map":
            own.append(job)
            waiting[job.outputs[0]] = own
        else:
            if job.op == "call" and not job.attrs["call"].is_pure:  # it may write into a source
                while waiting:
                    close(next(iter(waiting.values())))
            result.append(job)
    while waiting:
        close(next(iter(waiting.values())))
    return result


def steady_values(jobs: list[Job], frozen: Iterable[Value]) -> set[Value]:
    """Return the values that depend on `frozen` and on constants alone."""
    steady = set(frozen)
    for job in jobs:
        steady.update(x for x in job.reads if x.kind == "constant")
        call = job.attrs.get("call")
        is_pure = (
            job.op != "call_grad" and not job.attrs.get("flows") and (not call or call.is_pure)
        )
        if is_pure and steady.issuperset(job.reads) and job.op != "batch_norm":
            steady.update(job.outputs)
    return steady


def fused(jobs: list[Job], kept: list[Value], frozen: Iterable[Value]) -> list[Job]:
    """Products must have their methods."""
    jobs = pruned(_with_first_steps(_with_last_steps(jobs, kept), kept), kept)
    return _chained(jobs, kept, steady_values(jobs, frozen))
