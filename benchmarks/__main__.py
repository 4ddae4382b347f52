"""Print Kusari's time over PyTorch's, and what stands behind it, as Markdown tables."""

import argparse
import compileall
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import kusari
from benchmarks.cases import ENCODERS, EPOCH, PRODUCTS, WORKLOADS, layer_cases
from benchmarks.compiled import compiled, inference, published
from benchmarks.distributed import distributed
from benchmarks.harness import AVX2_ONLY, Side, compare
from benchmarks.operations import OPERATIONS
from benchmarks.tables import header, milliseconds, row
from kusari.kernels import native

BUDGET_SECONDS = 0.4  # of timed steps, for each side in each round
LAYER_BUDGET_SECONDS = 0.04


@contextmanager
def both_sides(args, **changes):
    with Side(sys.executable, "kusari", **changes) as a, Side(args.torch, "torch", **changes) as b:
        yield a, b


def fresh_comparison(args, case, **environment):
    """Compare in new processes, so that their peak memory is this case's alone."""
    with both_sides(args, **environment) as sides:
        return compare(*sides, case, args.rounds, BUDGET_SECONDS)


def workloads(args, **environment):
    header("Workload", "Ratio", "Spread", "Kusari ms", "PyTorch ms", "Kusari MiB", "PyTorch MiB")
    results = {}
    for name, case in (WORKLOADS | ENCODERS).items():
        r = results[name] = fresh_comparison(args, case, **environment)
        times = map(milliseconds, (r.seconds, r.peer_seconds))
        row(name, f"{r.ratio:.2f}", r.spread, *times, round(r.mebibytes), round(r.peer_mebibytes))
    print(f"\nGeometric mean: {statistics.geometric_mean(r.ratio for r in results.values()):.2f}")
    if args.chart and not environment:
        from benchmarks.chart import draw

        draw(results, args.chart)


def avx2(args):
    if native.instruction_set == "avx512":
        workloads(args, **AVX2_ONLY)
    else:
        print(f"\nSkipped: the other figures already use the {native.instruction_set} kernels.")


def peak_gigaflops():
    with tempfile.TemporaryDirectory() as folder:
        program, source = f"{folder}/peak", Path(__file__).with_name("peak.cpp")
        flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        return float(subprocess.check_output([program, str(native.get_num_threads())]))


def layers(args):
    peak = peak_gigaflops()
    print(f"\nMeasured peak: {peak:.0f} GFLOP/s. Winograd's saved operations count as done.")
    header("Family", "Layer", "Ratio", "Kusari ms", "Share of peak")
    families = defaultdict(list)
    with both_sides(args) as sides:
        for family, text, case, operations in layer_cases():
            if args.only.lower() in f"{family} {text}".lower():
                r = compare(*sides, case, min(args.rounds, 3), LAYER_BUDGET_SECONDS)
                share = operations / r.seconds / 1e9 / peak
                families[family].append((r.ratio, share))
                row(family, text, f"{r.ratio:.2f}", milliseconds(r.seconds), f"{share:.0%}")
    header("Family", "Cases", "Mean ratio", "Worst ratio", "Median share of peak")
    for family, found in families.items():
        ratios, shares = zip(*found, strict=True)
        mean, share = statistics.geometric_mean(ratios), statistics.median(shares)
        row(family, len(found), f"{mean:.2f}", f"{max(ratios):.2f}", f"{share:.0%}")


def products(args):
    peak = peak_gigaflops()
    print(f"\nMeasured peak: {peak:.0f} GFLOP/s.")
    header("Stack", "Rows", "Depth", "Columns", "Transposed", "Ratio", "Share of peak")
    with both_sides(args) as sides:
        for stack, rows, depth, columns, transposed in PRODUCTS:
            sizes = {"left": [stack, rows, depth], "right": [stack, depth, columns]}
            case = "product", sizes | {"transposed": transposed}
            r = compare(*sides, case, min(args.rounds, 3), LAYER_BUDGET_SECONDS)
            share = 2e-9 * stack * rows * depth * columns / r.seconds / peak
            row(stack, rows, depth, columns, transposed, f"{r.ratio:.2f}", f"{share:.0%}")


def operations(args):
    header("Operation", "Ratio", "Kusari ms", "PyTorch ms")
    ratios = {}
    with both_sides(args) as sides:
        for name in OPERATIONS:
            if args.only.lower() in name:
                case = "operation", {"name": name}
                r = compare(*sides, case, min(args.rounds, 3), LAYER_BUDGET_SECONDS / 2)
                ratios[name] = r.ratio
                row(name, f"{r.ratio:.2f}", *map(milliseconds, (r.seconds, r.peer_seconds)))
    print(f"\nGeometric mean of {len(ratios)}: {statistics.geometric_mean(ratios.values()):.2f}")
    print("Over 1.5:", ", ".join(name for name, ratio in ratios.items() if ratio > 1.5))
    timed = re.findall(r"F\.(\w+)", " ".join(ours for ours, _ in OPERATIONS.values()))
    public = [name for name in kusari.functions.__all__ if name.islower()]
    print("Without a row:", ", ".join(sorted(set(public) - set(timed))))


def speed_up(python, library, case):
    one, two = ({"OMP_NUM_THREADS": n, "KUSARI_NUM_THREADS": n} for n in "12")
    with Side(python, library, **one) as alone, Side(python, library, **two) as paired:
        return compare(alone, paired, case, 3, BUDGET_SECONDS / 2).ratio


def scaling(args):
    header("Workload", "Speed-up from 1 thread to 2", "PyTorch's", "Ratio at ten times the batch")
    for name, case in WORKLOADS.items():
        gains = speed_up(sys.executable, "kusari", case), speed_up(args.torch, "torch", case)
        builder, sizes = case
        larger = builder, {**sizes, "batch": 10 * sizes["batch"]}
        rounds = 1 if name in ("resnet", "mobile") else 3  # their steps take many seconds
        with both_sides(args) as sides:
            ratio = compare(*sides, larger, rounds, BUDGET_SECONDS / 2).ratio
        row(name, *(f"{value:.2f}" for value in (*gains, ratio)))


def import_seconds(module):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
    return time.perf_counter() - start


def others(args):
    header("Case", "Peer", "Ratio", "Spread", "Kusari ms", "Peer ms")
    r = fresh_comparison(args, EPOCH)
    times = map(milliseconds, (r.seconds, r.peer_seconds))
    row("Trainer epoch, with data loading", "torch", f"{r.ratio:.2f}", r.spread, *times)
    compileall.compile_dir(kusari.__path__[0], quiet=1)  # as pip does for all but editable installs
    pairs = [(import_seconds("kusari"), import_seconds("numpy")) for _ in range(3 * args.rounds)]
    ratios = [ours / numpy for ours, numpy in pairs]
    medians = (milliseconds(statistics.median(side)) for side in zip(*pairs, strict=True))
    spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
    row(
        "Starting Python and importing",
        "numpy",
        f"{statistics.median(ratios):.2f}",
        spread,
        *medians,
    )


SECTIONS = {
    part.__name__: part
    for part in (
        inference,
        published,
        compiled,
        workloads,
        avx2,
        layers,
        products,
        operations,
        scaling,
        distributed,
        others,
    )
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--torch", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument(
        "--runtimes", default=sys.executable, help="one with OpenVINO and onnxruntime"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="time only the cases with this text")
    parser.add_argument("--chart", type=Path, help="draw the workloads' ratios to this file")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"there is no section {sorted(unknown)}; use {', '.join(SECTIONS)}")
    print(f"{native.instruction_set} kernels on {native.get_num_threads()} threads")
    for name in args.sections or SECTIONS:
        print(f"\n## {name}")
        SECTIONS[name](args)


if __name__ == "__main__":
    main()
