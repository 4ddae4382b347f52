"""Hold each supported function against NNabla: values, gradients, and after saving or converting.

python -m conformance.nnp_functions NNABLA_PYTHON [--record]
"""

import argparse
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from conformance.nnabla_oracle import ask, fault, report
from conformance.nnp_recorded import converted
from kusari.nnp import NnpLoader
from kusari.nnp.functions import FUNCTIONS
from tests.nnp import files
from tests.nnp.cases import BATCH, CASES, RECORDED, results, text

STILL = {"shape": (2, 5, 5), "pad": (0, 0), "min_scale": 1, "max_scale": 1, "aspect_ratio": 1}
RANDOM = {
    "Dropout": ("Dropout", "dropout_param { p: 0.3 seed: 1 }"),
    "Randn": ("Randn", "randn_param { mu: 1 sigma: 2 shape { dim: -1 dim: 2 dim: 5 dim: 5 } }"),
    **{
        f"ImageAugmentation {change}": (
            "ImageAugmentation",
            f"image_augmentation_param {{ {text({'contrast': 1, **STILL, **change})} }}",
        )
        for change in (
            {"shape": (2, 3, 4)},
            {"pad": (1, 2)},
            {"min_scale": 0.7, "max_scale": 2},
            {"aspect_ratio": 3},
            {"angle": 0.8},
            {"distortion": 0.4},
            {"flip_lr": True},
            {"flip_ud": True},
            {"brightness": 2, "brightness_each": True},
            {"contrast": 2, "contrast_center": 1},
            {"noise": 2},
        )
    },
}


def outputs(found):
    return {key: x for key, x in found.items() if key.startswith("out/")}


def in_onnx(case, path, folder):
    inputs = NnpLoader(path).get_network().inputs
    feeds = {name: x.astype(inputs[name].dtype) for name, x in case.inputs().items()}
    return {f"out/{name}": y for name, y in converted(path, "net", folder)(feeds).items()}


def from_binary(case, graph):
    with zipfile.ZipFile(case.file()) as archive:
        members = {"net.protobuf": graph, "parameter.h5": archive.read("parameter.h5")}
    return results(case, NnpLoader(files.zipped(members)).get_network())


def exact(python, folder, record):
    jobs, ours = {}, {}
    for name, case in CASES.items():
        path, saved = folder / f"{name}.nnp", folder / f"{name} saved.nnp"
        path.write_bytes(case.file().getvalue())
        network = NnpLoader(path).get_network()
        network.save(saved)
        ours[name] = results(case, network)
        after = [key.removeprefix("after/") for key in ours[name] if key.startswith("after/")]
        job = {"batch_size": BATCH, "inputs": case.inputs()}
        jobs[name, "saved"] = {**job, "path": str(saved)}
        more = {"differentiated": case.differentiated(), "after": after, "binary": True}
        jobs[name] = {**job, "path": str(path), **more}
    theirs = ask(python, jobs, folder)
    count = report("Values and gradients", {n: fault(ours[n], theirs[n]) for n in CASES})
    ran = {name: case for name, case in CASES.items() if not isinstance(theirs[name], str)}
    if record:
        arrays = {f"{name}/{key}": theirs[name][key] for name in ran for key in ours[name]}
        np.savez_compressed(RECORDED, **arrays)
    checks = {
        "As binary graphs": lambda n, case: fault(
            from_binary(case, theirs[n]["binary"]), theirs[n]
        ),
        "Saved again, in NNabla": lambda n, case: fault(outputs(ours[n]), theirs[n, "saved"]),
    }
    for what, check in checks.items():
        count += report(what, {name: check(name, case) for name, case in ran.items()})
    onnx = {
        n: in_onnx(case, folder / f"{n}.nnp", folder) for n, case in ran.items() if case.inputs()
    }
    return count + report("As ONNX", {name: fault(onnx[name], theirs[name]) for name in onnx})


def statistical(python, folder, draws=4000):
    """Compare the mean and the deviation of each element over many draws."""
    x = np.tile(np.indices((5, 5), np.float32), (draws, 1, 1, 1))
    jobs, ours = {}, {}
    for place, (name, (kind, arguments)) in enumerate(RANDOM.items()):
        inputs = {} if kind == "Randn" else {"x": x}
        parts = files.buffer("x", -1, 2, 5, 5), files.layer(kind, " ".join(inputs), "y", arguments)
        path = folder / f"random{place}.nnp"
        path.write_bytes(files.archive(files.network(*parts)).getvalue())
        ours[name] = NnpLoader(path).get_network(batch_size=draws)(inputs)["y"].array
        jobs[name] = {"path": str(path), "batch_size": draws, "inputs": inputs, "binary": True}

    def moments(y):
        return {"moments": np.stack([y.mean(0), y.std(0)]) / 4}

    faults = {
        name: fault(moments(ours[name]), y if isinstance(y, str) else moments(y["out/y"]), 0.08)
        for name, y in ask(python, jobs, folder).items()
    }
    return report("Random functions, by their moments", faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python")
    parser.add_argument("--record", action="store_true", help=f"write {RECORDED.name} anew")
    args = parser.parse_args()
    np.random.seed(0)
    covered = {kind for case in CASES.values() for kind in case.kinds}
    print(f"{len(CASES)} cases of {len(covered)} functions and loop controls")
    if missing := set(FUNCTIONS) - covered:
        sys.exit(f"There is no case for {sorted(missing)}.")
    with tempfile.TemporaryDirectory() as scratch:
        faults = exact(args.python, Path(scratch), args.record)
        return int(faults + statistical(args.python, Path(scratch)) > 0)


if __name__ == "__main__":
    sys.exit(main())
