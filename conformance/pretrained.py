"""Compare `from_pretrained` with timm and Transformers: inputs, outputs and all gradients.

python -m conformance.pretrained MAKERS_PYTHON [--only PATTERN] [--record]
"""

import argparse
import json
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import kusari
import kusari.functions as F
from kusari.models import Wav2Vec2, from_pretrained
from kusari.models.timm_resnet import ARCHITECTURES
from tests.pretrained import small

ROOT = Path(__file__).parents[1]
PUBLISHED = [
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "facebook/wav2vec2-base-960h",
    "sentence-transformers/all-MiniLM-L6-v2",
]
CASES = {
    **dict.fromkeys(PUBLISHED),
    **{name: {"architecture": name, "num_classes": 4} for name in ARCHITECTURES},
    **small.CONFIGS,
}
# In float32, rounding flips a few ReLUs, which moves a gradient much more than an output.
TOLERANCES = {"input": 1e-5, "output": 2e-4, "gradients": 5e-2, "float64 gradients": 1e-9}
OURS = {"weight": ("W", "gamma"), "bias": ("b", "beta")}


def largest_error(ours, theirs):
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def gradient_error(model, theirs):
    """Return the worst error of a parameter's gradient, by norm."""
    ours = {path[1:].replace("/", "."): p.grad for path, p in named_as_in_pytorch(model)}
    errors = []
    for name, grad in theirs.items():
        stem, _, last = getattr(model, "_rename", str)(name).rpartition(".")
        key = next(key for end in OURS.get(last, [last]) if (key := f"{stem}.{end}") in ours)
        error = np.linalg.norm(ours.pop(key) - grad)
        if not key.endswith("key.b"):  # the softmax cancels it, so that both have only rounding
            errors.append(error / np.linalg.norm(grad))
    assert not ours, f"The makers have no gradient for {list(ours)}."
    return float(max(errors))


def named_as_in_pytorch(link):
    """Like `namedparams`, but a Sequential's parts are numbered in the order that they run."""
    yield from ((f"/{name}", param) for name, param in link._own_params())
    is_list = isinstance(link, kusari.ChainList)
    for name, child in enumerate(link) if is_list else link._named_children():
        yield from ((f"/{name}{path}", param) for path, param in named_as_in_pytorch(child))


def errors_of(model, theirs):
    errors = {}
    if "raw" in theirs:
        prepared = np.stack([model.prepare(*raw) for raw in theirs["raw"]])
        errors["input"] = largest_error(prepared, theirs["args"][0])
    with kusari.using_config("train", False):
        y = model(*theirs["args"])
    y = F.swapaxes(y, 0, 1) if isinstance(model, Wav2Vec2) else y
    model.cleargrads()
    F.sum(y * theirs["projection"]).backward()
    errors["output"] = largest_error(y.array, theirs["output"])
    return errors | {"gradients": gradient_error(model, theirs["grads"])}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="a Python that has timm and transformers")
    parser.add_argument("--only", default="", help="a pattern for the models' names")
    parser.add_argument("--record", action="store_true", help="renew the tests' expected values")
    args = parser.parse_args()
    cases = (
        small.CONFIGS if args.record else {n: CASES[n] for n in CASES if re.search(args.only, n)}
    )
    failed, recorded, pipe = False, {}, subprocess.PIPE
    with tempfile.TemporaryDirectory() as scratch:
        command = args.python, "-m", "conformance.pretrained_makers", scratch
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as makers:
            for name, config in cases.items():
                print(json.dumps([name, config]), file=makers.stdin, flush=True)
                if "done\n" not in makers.stdout:
                    sys.exit(f"The makers' side failed on {name}.")
                theirs = pickle.loads(Path(scratch, "results.pkl").read_bytes())
                source = Path(scratch, "model") if config else name
                errors = errors_of(from_pretrained(source), theirs)
                with kusari.using_config("dtype", np.dtype(np.float64)):
                    exact = errors_of(from_pretrained(source), theirs["float64"])
                errors["float64 gradients"] = exact["gradients"]
                passes = all(error <= TOLERANCES[key] for key, error in errors.items())
                figures = ", ".join(f"{key} {error:.1e}" for key, error in errors.items())
                print(f"{'ok' if passes else 'DIFFERS':8}{name}: {figures}", flush=True)
                failed |= not passes
                if args.record:
                    output = theirs["output"].astype(float).round(6).tolist()
                    recorded[name] = {"shapes": theirs["shapes"], "output": output}
    if args.record:
        lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in recorded.items())
        (ROOT / "tests/pretrained/recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
