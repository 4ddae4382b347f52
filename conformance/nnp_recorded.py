"""Check NNP files against NNabla's recorded results: loaded, saved again and converted to ONNX.

python -m conformance.nnp_recorded FOLDER ...

Beside each NAME.nnp lies NAME.npz, with the name of the ``network`` and, for batch sizes B, the
arrays ``bB/in/VARIABLE`` and ``bB/out/VARIABLE``.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnxruntime

from kusari import nnp
from kusari.cli import main as kusari_command

TOLERANCE = 1e-5


def recorded(path):
    """Return the network's name, and the inputs and outputs for each batch size."""
    runs = defaultdict(lambda: {"in": {}, "out": {}})
    with np.load(path) as data:
        for key in set(data) - {"network"}:
            batch, side, name = key.split("/", 2)
            runs[batch][side][name] = data[key]
        return str(data["network"]), list(runs.values())


def largest_error(run_model, runs):
    """Return the largest difference, relative to the largest recorded value of its output."""
    errors = []
    for run in runs:
        found = run_model(run["in"])
        for name, wanted in run["out"].items():
            if found[name].shape != wanted.shape:
                return np.inf
            errors.append(np.abs(found[name] - wanted).max() / (np.abs(wanted).max() or 1))
    return np.max(errors)


def loaded(path, name=None):
    network = nnp.NnpLoader(path).get_network(name)
    return lambda inputs: {key: y.array for key, y in network(inputs).items()}


def converted(path, name, scratch):
    target = str(scratch / "model.onnx")
    if kusari_command(["convert", str(path), target, "--network", name, "--quiet"]):
        sys.exit(f"{path} was not converted.")
    session = onnxruntime.InferenceSession(target)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def check(path, scratch):
    name, runs = recorded(path.with_suffix(".npz"))
    network = nnp.NnpLoader(path).get_network(name)
    network.save(scratch / "saved.nnp")
    nnp.export(network, runs[0]["in"], scratch / "exported.nnp", len(runs) > 1)
    models = {
        "loaded": loaded(path, name),
        "saved": loaded(scratch / "saved.nnp"),
        "exported": loaded(scratch / "exported.nnp"),
        "ONNX": converted(path, name, scratch),
    }
    errors = {way: largest_error(model, runs) for way, model in models.items()}
    print(f"{path.name:30}", *(f"{way} {error:.1e} " for way, error in errors.items()))
    return all(error <= TOLERANCE for error in errors.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    paths = [p for folder in parser.parse_args().folders for p in sorted(folder.rglob("*.nnp"))]
    with tempfile.TemporaryDirectory() as scratch:
        passed = sum(check(path, Path(scratch)) for path in paths)
    print(f"{passed} of {len(paths)} files give their recorded results.")
    return 0 if paths and passed == len(paths) else 1


if __name__ == "__main__":
    sys.exit(main())
