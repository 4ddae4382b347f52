"""Have NNabla run Kusari's exports: whole models at other batch sizes, and the operation table.

python -m conformance.nnp_exports NNABLA_PYTHON [--only {models,operations}]
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L
from conformance.nnabla_oracle import ask, fault, report
from kusari import nnp
from kusari.graph import CaptureError, capture
from tests.nnp.models import MODELS, B, arguments, trained_norm
from tests.table import all_rows
from tests.table.row import make


def unit(n_in, n_out, ksize, stride):
    conv = L.Convolution2D(n_in, n_out, ksize, stride, ksize // 2, nobias=True)
    return kusari.Sequential(conv, trained_norm(n_out))


class Residual(kusari.ChainList):
    def __init__(self, n_in, n_out):
        stride = n_out // n_in
        shortcut = [unit(n_in, n_out, 1, stride)] if stride > 1 else []
        super().__init__(unit(n_in, n_out, 3, stride), unit(n_out, n_out, 3, 1), *shortcut)

    def forward(self, x):
        return F.relu(self[1](F.relu(self[0](x))) + (self[2](x) if len(self) > 2 else x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return kusari.Sequential(
        unit(3, 64, 7, 2),
        lambda x: F.max_pooling_2d(F.relu(x), 3, 2),
        *map(Residual, widths, widths[1:]),
        lambda x: F.mean(x, (2, 3)),
        L.Linear(512, 1000),
    )


def expectation(model, args, path, batch_size):
    """Return the job for NNabla, and what the model makes of the same inputs."""
    graph = capture(model, args, variable_batch_size=False)
    inputs, outputs = graph.samples[0]
    given = {x.name: array for x, array in zip(graph.inputs, inputs, strict=True)}
    wanted = {f"out/{y.name}": a.astype("f") for y, a in zip(graph.outputs, outputs, strict=True)}
    return {"path": str(path), "batch_size": batch_size, "inputs": given}, wanted


def whole_models(folder):
    models = {**MODELS, "ResNet-18": (resnet18, [(B, 3, 224, 224)], 2)}
    for name, (build, shapes, saved_at) in models.items():
        model, path = build(), folder / f"{name}.nnp"
        nnp.export(model, arguments(shapes, saved_at), path)
        for batch in {"ResNet-18": [3], "all but the last row": [2, 7]}.get(name, [1, 7]):
            yield f"{name} at {batch}", expectation(model, arguments(shapes, batch), path, batch)


def operations(folder):
    refused = set()
    for row in all_rows():
        args, path = tuple(make(row.inputs, "float32")), folder / f"row {row.name}.nnp"
        if "float32" not in row.dtypes or not args or not all(x.size for x in args):
            continue

        def model(*xs, row=row):
            return row.call(F, *(x if x.dtype.kind == "f" else x.array for x in xs))

        try:
            nnp.export(model, args, path, variable_batch_size=False)
        except CaptureError:
            refused.add(row.name)
        else:
            if not capture(model, args, variable_batch_size=False).is_random:
                yield row.name, expectation(model, args, path, None)
    print(f"{len(refused)} rows of the operation table are refused")


PARTS = {
    "models": ("Models at other batch sizes", whole_models),
    "operations": ("Operations", operations),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python")
    parser.add_argument("--only", choices=PARTS)
    args, count = parser.parse_args(), 0
    np.random.seed(0)
    warnings.simplefilter("ignore", RuntimeWarning)
    for what, collect in [PARTS[args.only]] if args.only else PARTS.values():
        with tempfile.TemporaryDirectory() as scratch:
            pairs = dict(collect(Path(scratch)))
            theirs = ask(args.python, {name: job for name, (job, _) in pairs.items()}, scratch)
        count += report(what, {n: fault(ours, theirs[n], 1e-4) for n, (_, ours) in pairs.items()})
    return int(count > 0)


if __name__ == "__main__":
    sys.exit(main())
