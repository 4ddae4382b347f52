"""Has NNabla, in an environment of its own, run files."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np


def ask(python, jobs, folder):
    """Return for each job the arrays that `nnabla_side.run` gives, or NNabla's error as text."""
    # As lists, since the two sides have different releases of NumPy.
    plain = {
        name: {**job, "inputs": {key: x.tolist() for key, x in job["inputs"].items()}}
        for name, job in jobs.items()
    }
    exchange = Path(folder, "jobs.pkl")
    exchange.write_bytes(pickle.dumps(plain))
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [python, Path(__file__).with_name("nnabla_side.py"), exchange]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"NNabla ended with status {done.returncode}:\n{done.stderr[-2000:]}")

    def restored(x):
        return np.reshape(np.float32(x[0]), x[1]) if isinstance(x, tuple) else x

    return {
        name: found if isinstance(found, str) else {key: restored(x) for key, x in found.items()}
        for name, found in pickle.loads(exchange.read_bytes()).items()
    }


def fault(ours, theirs, tolerance=2e-5):
    """Describe the first of our arrays that NNabla has otherwise, or return None."""
    if isinstance(theirs, str):
        return f"NNabla fails: {theirs}"
    for key, x in ours.items():
        wanted = theirs.get(key)
        if wanted is None or x is None or x.shape != wanted.shape:
            return (
                f"{key}: the shape {np.shape(x)}, but NNabla has {getattr(wanted, 'shape', None)}"
            )
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.1)
        if not np.allclose(x, wanted, 0, tolerance * scale, equal_nan=True):
            return f"{key}: off by {np.abs(x - wanted).max():.3g} on values up to {scale:.3g}"
    return None


def report(what, faults):
    """Print the faults, and return their number."""
    found = {name: text for name, text in faults.items() if text}
    for name, text in found.items():
        print(f"  {name}: {text}")
    print(f"{what}: {len(faults) - len(found)} of {len(faults)} agree")
    return len(found)
