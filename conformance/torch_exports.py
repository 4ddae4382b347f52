"""Load PyTorch's ONNX exports, and compare outputs and gradients with PyTorch's, at two sizes.

python -m conformance.torch_exports TORCH_PYTHON [NAME ...] [--keep FOLDER]

Each file is also compiled, and exported again. Where onnxruntime cannot run a file at the second
size either, the exporter has frozen a length, and only the first size counts.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import kusari
import kusari.functions as F
from kusari.graph.replay import difference

TOLERANCE = 2e-4


def group(record, key):
    return [record[name] for name in record if name.startswith(f"{key}_")]


def listed(ys):
    return ys if isinstance(ys, tuple) else [ys]


def totals(numbers, weights, gradients):
    """Sum the gradients by the weights' values, since exporters rename and rearrange weights."""
    return np.bincount(np.searchsorted(numbers, weights), gradients, len(numbers))


def compare(link, record):
    """Return the faults, and the share of PyTorch's weights whose gradients were compared."""
    xs = [kusari.Variable(x, requires_grad=x.dtype.kind == "f") for x in group(record, "x")]
    link.cleargrads()
    ys = listed(link(*xs))
    pairs = {f"output {i}": pair for i, pair in enumerate(zip(ys, group(record, "y"), strict=True))}
    sum(F.sum(y * gy) for y, gy in zip(ys, group(record, "gy"), strict=True)).backward()
    for i, (x, wanted) in enumerate(zip(xs, group(record, "gx"), strict=True)):
        if x.requires_grad:
            pairs[f"gradient of input {i}"] = x.grad, wanted
    numbers, share = np.unique(record["w_0"]), 0.0
    # Those that an exporter has merged with others, such as a convolution's, are left out.
    if kept := [p for p in link.params() if np.isin(p.array, numbers).all()]:
        weights = np.concatenate([p.array.ravel() for p in kept])
        gradients = np.concatenate(
            [(0 * p.array if p.grad is None else p.grad).ravel() for p in kept]
        )
        found, wanted = (
            totals(numbers, weights, gradients),
            totals(numbers, record["w_0"], record["gw_0"]),
        )
        seen = np.isin(numbers, weights)
        pairs["gradient of the weights"], share = (found[seen], wanted[seen]), seen.mean()
    with kusari.no_backprop_mode():
        fast = kusari.compile(link)
        for _ in range(2):
            compiled = listed(fast(*group(record, "x")))
    pairs.update(
        (f"compiled output {i}", pair)
        for i, pair in enumerate(zip(compiled, group(record, "y"), strict=True))
    )
    faults = ((what, difference(*pair, TOLERANCE)) for what, pair in pairs.items())
    return [f"{what} is {how}" for what, how in faults if how], share


def in_onnxruntime(source, record):
    session = onnxruntime.InferenceSession(source)
    try:
        ys = session.run(None, {f"x{i}": x for i, x in enumerate(group(record, "x"))})
    except Exception:
        return False
    return not any(map(difference, ys, group(record, "y")))


def check(path):
    name = path.name.split(".")[0]
    first, second = (dict(np.load(path.with_name(f"{name}.{i}.npz"))) for i in (0, 1))
    link, is_free = kusari.onnx.load(path), in_onnxruntime(path, second)
    faults, share = compare(link, first)
    again = kusari.onnx.export(link, group(first, "x")).SerializeToString()
    if is_free:
        faults += [f"at other sizes, {fault}" for fault in compare(link, second)[0]]
        faults += [] if in_onnxruntime(again, second) else ["its export differs at other sizes"]
    return faults, f"{share:4.0%} of the weights, {'two sizes' if is_free else 'one size'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--keep", type=Path, help="write the exports there, or reuse those in it")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as scratch:
        folder, failed = args.keep or Path(scratch), 0
        folder.mkdir(exist_ok=True)
        if not any(folder.glob("*.onnx")):
            script = Path(__file__).with_name("torch_side.py")
            subprocess.run([args.python, script, folder, *args.names], check=True)
        paths = sorted(folder.glob("*.onnx"))
        paths = [path for path in paths if not args.names or path.name.split(".")[0] in args.names]
        for path in paths:
            try:
                faults, extent = check(path)
            except Exception as error:
                faults, extent = [f"{type(error).__name__}: {error}"], ""
            failed += bool(faults)
            print(f"{path.stem:18} {'; '.join(faults) or 'agrees:'} {extent}", flush=True)
    print(f"{len(paths) - failed} of {len(paths)} exports agree with PyTorch.")
    return bool(failed or not paths)


if __name__ == "__main__":
    sys.exit(main())
