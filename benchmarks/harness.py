"""Times two sides in alternating rounds, so that both meet the same state of the machine."""

import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass

SPIN_DOWN_SECONDS = 0.05  # idle threads of the other side keep a core busy for a while

# Each library's switches for leaving AVX-512 unused.
AVX2_ONLY = {
    "KUSARI_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Side:
    """A worker process for one library."""

    def __init__(self, python, library, **environment):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        self.process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", library],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=inherited | environment,
        )
        self.started = False

    def wait_until_started(self):
        """A worker that is still importing would take a core from the other's first round."""
        self.started = self.started or bool(self.process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()

    def measure(self, case, budget):
        """Return seconds per step and peak MiB for a case, which is (builder's name, sizes)."""
        self.wait_until_started()
        time.sleep(SPIN_DOWN_SECONDS)
        print(json.dumps([budget, *case]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise SystemExit(f"{self.process.args} stopped at {case}.")
        return json.loads(answer)


@dataclass
class Result:
    ratios: list[float]
    seconds: float
    peer_seconds: float
    mebibytes: float
    peer_mebibytes: float

    @property
    def ratio(self):
        return statistics.median(self.ratios)

    @property
    def spread(self):
        return f"{min(self.ratios):.2f}-{max(self.ratios):.2f}"


def compare(ours, peer, case, rounds, budget, peer_case=None):
    for side in ours, peer:
        side.wait_until_started()
    rows = [
        (*ours.measure(case, budget), *peer.measure(peer_case or case, budget))
        for _ in range(rounds)
    ]
    seconds, memory, peer_seconds, peer_memory = zip(*rows, strict=True)
    ratios = [a / b for a, b in zip(seconds, peer_seconds, strict=True)]
    medians = map(statistics.median, (seconds, peer_seconds))
    return Result(ratios, *medians, max(memory), max(peer_memory))
