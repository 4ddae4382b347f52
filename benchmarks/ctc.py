"""Time the CTC family, loss and gradient, beside PyTorch's if it is installed; show how it scales.

python benchmarks/ctc.py
"""

from __future__ import annotations

import argparse
import importlib.util
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

import kusari
import kusari.functions as F

# frames, batch, symbols, label length
SHAPES = [(400, 32, 64, 80), (50, 64, 37, 10), (1000, 1, 32, 200), (150, 16, 5000, 30)]
GROWING = [(1000, 2, 64, 200), (2000, 2, 64, 400), (4000, 2, 64, 400), (4000, 2, 64, 800)]


def make_steps(frames: int, batch: int, symbols: int, length: int) -> dict[str, Callable]:
    rng = np.random.default_rng(0)
    x = kusari.Variable(rng.standard_normal((frames, batch, symbols), np.float32))
    labels = rng.integers(1, symbols // 2, (batch, length))
    bigrams = rng.integers(symbols // 2, symbols, (batch, length))

    def theirs() -> None:
        import torch

        logits = torch.from_numpy(x.array).requires_grad_()
        lengths = [frames] * batch, [length] * batch
        loss = torch.nn.functional.ctc_loss(logits.log_softmax(2), torch.tensor(labels), *lengths)
        loss.backward()

    return {
        "ctc": lambda: kusari.grad([F.connectionist_temporal_classification(x, labels, 0)], [x]),
        "bigram": lambda: kusari.grad([F.gram_ctc(x, labels, bigrams, 0)], [x]),
        **({"torch": theirs} if importlib.util.find_spec("torch") else {}),
    }


def seconds(step: Callable) -> float:
    time.sleep(0.05)  # lets the other side's threads go to sleep
    times: list[float] = []
    while sum(times) < 0.1:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(shape: tuple[int, ...]) -> None:
    steps = make_steps(*shape)
    rounds = [{name: seconds(step) for name, step in steps.items()} for _ in range(6)][1:]

    def ratio(a: str, b: str) -> str:
        return f"{statistics.median(r[a] / r[b] for r in rounds):.2f}" if b in steps else "absent"

    ours = statistics.median(r["ctc"] for r in rounds)
    print(f"{shape!s:22}{ours * 1e3:9.2f}{ratio('ctc', 'torch'):>14}{ratio('bigram', 'ctc'):>14}")


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure_growth(shape: tuple[int, ...]) -> None:
    step, before = make_steps(*shape)["ctc"], peak_bytes()
    best = min(seconds(step) for _ in range(3))
    added, cells = peak_bytes() - before, shape[0] * shape[1] * shape[3]
    print(
        f"{shape!s:22}{best * 1e3:9.2f}{best / cells * 1e9:14.2f}"
        f"{added / 2**20:14.1f}{added / cells:14.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--growth", type=int, nargs=4, help="measure this one shape's cost")
    if shape := parser.parse_args().growth:
        return measure_growth(tuple(shape))
    print(f"{'T, B, V, L':22}{'CTC ms':>9}{'ns / (TBL)':>14}{'added MiB':>14}{'bytes / (TBL)':>14}")
    sys.stdout.flush()
    for shape in GROWING:  # each in a process of its own, since a peak never falls
        subprocess.run([sys.executable, __file__, "--growth", *map(str, shape)], check=True)
    print(f"\n{'T, B, V, L':22}{'CTC ms':>9}{'CTC / torch':>14}{'bigram / CTC':>14}")
    for shape in SHAPES:
        compare(shape)


if __name__ == "__main__":
    main()
