"""How a step divides over cores: an estimate for many, and a measurement on those that there are.

The estimate cuts each kernel into tasks as for that many threads, runs them one by one, and counts
only the time of the busiest thread. It knows nothing of memory bandwidth or of shared caches.
"""

import argparse
import functools
import importlib.util
import operator
import statistics
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import kusari_side
from benchmarks.cases import ENCODERS, RESNET50_BLOCKS, WORKLOADS
from benchmarks.kernel_times import clock, kernel_times
from benchmarks.tables import header, milliseconds, row
from kusari.kernels import native

ESTIMATED_THREADS = 1, 8, 16, 32, 64
ROUND_SECONDS = 0.2
STEP = "whole step"


def built(side, case):
    builder, sizes = case
    step = getattr(side, builder)(**sizes)
    step()
    return step


def median_seconds(step):
    times = []
    while sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def profiled(step, by_shape, rounds=1, budget=ROUND_SECONDS):
    """Return the least seconds that each kernel took in some steps, and their sum."""
    runs, end = [], time.perf_counter() + budget
    while time.perf_counter() < end or len(runs) < rounds:
        with kernel_times(by_shape) as seconds:
            start = clock()
            step()
            whole = clock() - start
        seconds["Python and NumPy"] = whole - seconds.total()
        runs.append(seconds)
    least = functools.reduce(operator.and_, runs)
    return least + Counter({STEP: least.total()})


def in_parts(case):
    """Yield cases that add up to this one, each with how often it occurs."""
    builder, sizes = case
    if builder != "resnet50":
        yield case, 1
        return
    parts = ["stem", *RESNET50_BLOCKS, "head"]
    for part, count in Counter(parts).items():
        yield ("resnet50_part", sizes | {"index": parts.index(part)}), count


def rehearsed(case, counts, args):
    cores, found = native.get_num_threads(), {threads: Counter() for threads in counts}
    for part, count in in_parts(case):
        native.set_num_threads(cores)
        step = built(kusari_side, part)
        with clock.rehearsing():
            for threads in counts:
                native.set_num_threads(threads)
                seconds = profiled(step, args.shapes, args.rounds, 0)
                found[threads].update({name: count * each for name, each in seconds.items()})
        del step
    return found


def print_kernels(title, found, rows):
    """Print milliseconds and speed-ups, for what takes longest on the most threads."""
    counts = sorted(found)
    header(title, *(f"{threads} threads" for threads in counts))
    for name, _ in found[counts[-1]].most_common(rows + 1):
        times = [found[threads][name] for threads in counts]
        row(name, *(f"{milliseconds(t)} ({times[0] / max(t, 1e-9):.1f}x)" for t in times))


def estimate(cases, args, cores):
    # With cores to spare, the counts are rehearsed side by side.
    groups = [[n] for n in args.threads] if cores >= 3 * len(args.threads) else [args.threads]
    for name, case in cases.items():
        with ProcessPoolExecutor(
            len(groups), get_context("spawn"), native.set_num_threads, (cores // len(groups),)
        ) as processes:
            jobs = [processes.submit(rehearsed, case, group, args) for group in groups]
            found = {threads: times for job in jobs for threads, times in job.result().items()}
        print_kernels(f"Estimate: {name}, ms", found, args.rows)


def measure(name, case, counts, args, deadline):
    """Go from the most threads to the fewest, and leave out what would pass the deadline."""
    native.set_num_threads(counts[0])
    step, ours, theirs = built(kusari_side, case), {}, {}
    peer_step = None
    if importlib.util.find_spec("torch"):
        from benchmarks import torch_side

        torch_side.torch.set_num_threads(counts[0])
        peer_step = built(torch_side, case)
    latest = latest_peer = 0
    for threads in counts:
        if time.perf_counter() + 2 * latest > deadline:
            break
        time.sleep(0.05)  # until the other side's threads stop spinning
        native.set_num_threads(threads)
        ours[threads] = profiled(step, args.shapes)
        latest = ours[threads][STEP]
        if latest < ROUND_SECONDS:  # timed as the peer is
            latest = ours[threads][STEP] = median_seconds(step)
        # Our own figure for one thread comes before the peer's.
        if (
            peer_step
            and time.perf_counter() + 2 * latest_peer + latest * (threads - 1) * 2 < deadline
        ):
            torch_side.torch.set_num_threads(threads)
            theirs[threads] = latest_peer = median_seconds(peer_step)
    if not ours:
        return
    print_kernels(f"Measured: {name}, ms", ours, args.rows)
    if theirs:
        row("PyTorch", *(milliseconds(theirs[n]) if n in theirs else "" for n in sorted(ours)))
        row(
            "ratio",
            *(f"{ours[n][STEP] / theirs[n]:.2f}" if n in theirs else "" for n in sorted(ours)),
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads; by default a few, and resnet-50")
    parser.add_argument("--batch", type=int, default=64, help="of resnet-50")
    parser.add_argument("--threads", type=int, nargs="+", default=ESTIMATED_THREADS)
    parser.add_argument("--only", choices=["estimate", "measure"])
    parser.add_argument("--seconds", type=float, default=85, help="after which none is measured")
    parser.add_argument("--rounds", type=int, default=2, help="of each estimate; the best counts")
    parser.add_argument("--rows", type=int, default=8, help="how many kernels to list")
    parser.add_argument("--shapes", action="store_true", help="list each shape of a kernel")
    args = parser.parse_args(arguments)
    deadline, cores = time.perf_counter() + args.seconds, native.get_num_threads()
    known = WORKLOADS | ENCODERS | {"resnet-50": ("resnet50", {"batch": args.batch, "size": 224})}
    if unknown := set(args.names) - set(known):
        parser.error(f"there is no workload {sorted(unknown)}; use {', '.join(known)}")
    print(f"{native.instruction_set} kernels on {cores} cores")
    if args.only != "measure":
        estimate({name: known[name] for name in args.names or ["resnet-50"]}, args, cores)
    if args.only == "measure" or (args.only is None and cores > 2):
        counts = sorted({min(2**i, cores) for i in range(cores.bit_length() + 1)}, reverse=True)
        for name in args.names or ["mlp", "resnet-eval", "lstm", "bert", "resnet-50"]:
            measure(name, known[name], counts, args, deadline)


if __name__ == "__main__":
    main()
