"""Run the suites on Chainer 7.8.1 and on Kusari, and list where their results differ.

python -m conformance.compare CHAINER_PYTHON [SUITE ...]
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
SUITES = ["operations", "layers", "pickles", "training", "caffe"]
OPTIONAL_SUITES = ["architectures"]  # needs chainercv2 in both environments


def record(command, environment, suite, folder, only):
    out = Path(folder) / "results.pkl"
    arguments = ["-W", "ignore", "-m", "conformance.record", suite, out, only]
    subprocess.run([*command, *arguments], cwd=ROOT, env=environment, check=True)
    return pickle.loads(out.read_bytes())


def mismatch(theirs, ours, tolerance):
    """Describe how two values differ, or return None. `tolerance` scales the largest entry."""
    if not (isinstance(theirs, np.ndarray) and isinstance(ours, np.ndarray)):
        same = type(theirs) is type(ours) and theirs == ours
        return None if same else f"Chainer {theirs!r:.150}, Kusari {ours!r:.150}"
    if (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
        return f"Chainer {theirs.dtype} {theirs.shape}, Kusari {ours.dtype} {ours.shape}"
    if theirs.dtype.kind != "f":
        return None if np.array_equal(theirs, ours) else "other values"
    theirs, ours = theirs.astype(np.float64), ours.astype(np.float64)
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    if np.allclose(
        ours, theirs, rtol=0, atol=tolerance * (scale + 1e-3 * (scale < 1e-3)), equal_nan=True
    ):
        return None
    return f"off by {np.abs(ours - theirs).max():.3g} on values up to {scale:.3g}"


def differences(theirs, ours, tolerance):
    """List the differences in what both computed, and what only Chainer did."""
    found = {key: mismatch(theirs[key], ours[key], tolerance) for key in theirs if key in ours}
    found.update({key: "only in Chainer" for key in theirs if key not in {*ours, "crash"}})
    if "crash" in ours:
        return [f"Kusari crashed with {ours['crash']}"]
    if "crash" not in theirs:
        found.update({key: "only in Kusari" for key in ours if key not in theirs})
    return [f"{key}: {text}" for key, text in found.items() if text]


def verdict(theirs, ours, tolerance, excuse):
    """Return how a case came out, and its differences if they are faults."""
    found = differences(theirs, ours, tolerance)
    if not found:
        return ("agree until Chainer fails" if "crash" in theirs else "agree"), []
    if ours.get("error") == "InvalidType" and theirs.get("error") in ("RuntimeError", "ValueError"):
        return "raise InvalidType where Chainer lets another error through", []
    return ("differ by design", []) if excuse and "crash" not in ours else ("DIFFER", found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chainer_python")
    parser.add_argument("suites", nargs="*", default=SUITES, help=str(SUITES + OPTIONAL_SUITES))
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--verbose", action="store_true", help="list the excused cases too")
    args = parser.parse_args()
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    failed = False
    for suite in args.suites:
        with tempfile.TemporaryDirectory() as folder:
            theirs = record([os.path.abspath(args.chainer_python)], plain, suite, folder, args.only)
            ours = record([sys.executable, "-m", "kusari", "run"], None, suite, folder, args.only)
        counts = Counter()
        for name, (results, tolerance, excuse) in ours.items():
            outcome, faults = verdict(theirs[name][0], results, tolerance, excuse)
            counts[outcome] += 1
            if faults or (args.verbose and outcome != "agree"):
                details = "; ".join(faults[:3]) or theirs[name][0].get("crash", excuse)
                print(f"{suite}: {name}: {outcome}: {details:.300}")
        summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
        print(f"{suite}: of {len(ours)} cases, {summary}.", flush=True)
        failed |= "DIFFER" in counts or not ours
    return failed


if __name__ == "__main__":
    sys.exit(main())
