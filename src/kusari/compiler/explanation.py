"""The text of `Compiled.explain`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from kusari.compiler.jobs import FLOAT
from kusari.compiler.lowering import Step
from kusari.compiler.program import Program
from kusari.compiler.schedule import Schedule

_WORDS = {"filter": "packed product", "chain": "one pass", "convolve": "convolution"}


def _how(step: Step, is_native: bool) -> str:
    if is_native or step.job is None:
        return _WORDS.get(step.name, step.name.replace("_", " "))
    dtypes = {x.dtype.name for x in step.job.inputs + step.job.outputs if x.dtype != FLOAT}
    return f"eager: {'it has ' + ', '.join(sorted(dtypes)) if dtypes else 'no native step'}"


def _table(title: str, schedule: Schedule, most: int | None) -> Iterator[str]:
    """List the steps that are alike together, from the slowest."""
    seconds: Counter[Any] = Counter()
    counts: Counter[Any] = Counter()
    places: dict[Any, str] = {}
    eager = 0
    for step, is_native, spent in schedule.timings():
        job, eager = step.job, eager + (not is_native)
        shape = "x".join(map(str, job.outputs[0].shape)) if job and job.outputs else ""
        row = _how(step, is_native), shape, " + ".join(dict.fromkeys(job.covers)) if job else ""
        seconds[row] += spent  # type: ignore[assignment]
        counts[row] += 1
        places.setdefault(row, job.path if job else "")
    total = sum(seconds.values())
    yield (
        f"  {title}: {len(schedule.steps) - eager} native steps and {eager} eager ones, "
        f"in an arena of {schedule.floats / 2**18:.1f} MiB. "
        + (f"They took {1e3 * total:.3f} ms." if total else "")
    )
    rows = [row for row, _ in seconds.most_common()]
    shown = [row for i, row in enumerate(rows) if most is None or i < most or row[0][:5] == "eager"]
    for row in shown:
        time = f"{1e3 * seconds[row]:8.3f} ms {seconds[row] / total:4.0%}" if total else ""
        cells = f"{counts[row]:4}x {row[0]:16} {row[1]:16} {row[2]}  {places[row]}"
        yield f"    {time} {cells}".rstrip()
    if len(shown) < len(rows):
        yield f"    and {len(rows) - len(shown)} quicker kinds of step"


def about_program(program: Program, most: int | None) -> Iterator[str]:
    plan = program.plan
    yield (
        f"  {len(program.recording.calls)} traced operations, replayed {program.replays} times."
        + ("" if program.is_confirmed else " The next such call is traced too, to confirm them.")
    )
    if plan.is_frozen and plan.preparation.steps:
        yield (
            f"  {len(plan.preparation.steps)} steps fold and pack the weights when those change, "
            f"which they have done {plan.packings} times."
        )
    if plan.watch is not None and plan.watch.exposed:
        floats = sum(weight.size for weight in plan.watch.exposed)
        yield (
            f"  {len(plan.watch.exposed)} parameters ({floats / 2**18:.1f} MiB) are checksummed at "
            "each call, since something else holds their arrays."
        )
    for title, schedule in plan.schedules():
        yield from _table(title, schedule, most)
