"""One side of a comparison, in a process of its own.

It prints a line once it has started. Then it reads a JSON case from each line of its input, and
answers with a step's median time in seconds and the process's peak memory in MiB. A case that
repeats is built only once.
"""

import importlib
import json
import resource
import statistics
import sys
import time


def median_seconds(step, budget):
    times = []
    while sum(times) < budget or len(times) < 3:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    side = importlib.import_module(f"benchmarks.{sys.argv[1]}_side")
    print("started", flush=True)
    built, step = None, None
    for line in sys.stdin:
        budget, name, sizes = json.loads(line)
        if built != (name, sizes):
            built, step = (name, sizes), None  # the last model's memory goes first
            step = getattr(side, name)(**sizes)
            step()
            step()
        seconds = median_seconds(step, budget)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        mebibytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps([seconds, mebibytes]), flush=True)


if __name__ == "__main__":
    main()
