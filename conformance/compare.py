"""Run the suites on Chainer 7.8.1 and on Kusari, and list where their results differ.

python -m conformance.compare CHAINER_PYTHON [SUITE ...]
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
SUITES = ["operations", "layers", "pickles", "training"]
OPTIONAL_SUITES = ["architectures"]  # needs chainercv2 in both environments


def record(command, environment, suite, folder, only):
    out = Path(folder) / "results.pkl"
    arguments = ["-W", "ignore", "-m", "conformance.record", suite, out, only]
    subprocess.run([*command, *arguments], cwd=ROOT, env=environment, check=True)
    return pickle.loads(out.read_bytes())


def mismatch(theirs, ours, tolerance):
    """Describe how two values differ, or return None. Errors count relative to the largest entry."""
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
    if theirs.keys() != ours.keys():
        return [
            f"only {name}: {[f'{k} {a[k]!r:.100}' for k in a if k not in b][:4]}"
            for name, a, b in (("Chainer", theirs, ours), ("Kusari", ours, theirs))
            if a.keys() - b.keys()
        ]
    found = ((key, mismatch(theirs[key], ours[key], tolerance)) for key in theirs)
    return [f"{key}: {text}" for key, text in found if text]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chainer_python")
    parser.add_argument("suites", nargs="*", default=SUITES, help=str(SUITES + OPTIONAL_SUITES))
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    args = parser.parse_args()
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    failed = False
    for suite in args.suites:
        with tempfile.TemporaryDirectory() as folder:
            theirs = record([os.path.abspath(args.chainer_python)], plain, suite, folder, args.only)
            ours = record([sys.executable, "-m", "kusari", "run"], None, suite, folder, args.only)
        agreed = known = 0
        for name, (results, tolerance, excuse) in ours.items():
            found = differences(theirs[name][0], results, tolerance)
            agreed += not found
            known += bool(found and excuse)
            if found and not excuse:
                print(f"{suite}: {name}: {'; '.join(found[:3])}")
        print(
            f"{suite}: {agreed} of {len(ours)} cases agree, and {known} differ by design.",
            flush=True,
        )
        failed |= agreed + known < len(ours) or not ours
    return failed


if __name__ == "__main__":
    sys.exit(main())
