"""Export chainercv2's architectures, a transformer and a BiLSTM tagger at batch size 1, and
compare onnxruntime's results at 4.

kusari run -m conformance.onnx_models [NAME ...]
"""

import sys
import warnings

import chainer
import numpy as np
import onnxruntime
from chainercv2.model_provider import get_model

import kusari.onnx
from conformance.suites import flattened
from conformance.suites.architectures import ARCHITECTURES
from tests.graph.models import MODELS

TOLERANCE = 1e-3  # of the largest output
SIDES = {name: side for side, names in ARCHITECTURES.items() for name in names.split()}
# What the export must say about those that cannot match.
EXPECTED = {
    "wrn20_10_1bit_cifar10": "no ONNX converter for Binarize",
    "shakeshakeresnet20_2x16d_cifar10": "no ONNX converter for ShakeShake",
    "sknet50": "magnifies rounding",  # untrained, one ulp in its input moves the output by 1e-3
}


def prepared(name):
    """Return a model, and arguments for five examples."""
    np.random.seed(0)
    if name in MODELS:
        make, arguments, _ = MODELS[name]
        return make(), arguments(5)
    net, x = get_model(name), np.random.randn(5, 3, SIDES[name], SIDES[name]).astype(np.float32)
    for link in net.links():
        if isinstance(link, chainer.links.BatchNormalization):
            link.decay = 0  # statistics from one batch keep the activations at a sensible size
    with chainer.no_backprop_mode():
        net(x)
    return net, (x,)


def error_of(name):
    net, xs = prepared(name)
    proto = kusari.onnx.export(net, [x[:1] for x in xs], variable_batch_size=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    found = session.run(None, {f"Input_{i}": x[1:] for i, x in enumerate(xs)})
    with chainer.no_backprop_mode(), chainer.using_config("train", False):
        wanted = [y.array for y in flattened(net(*(x[1:] for x in xs)))]
    return max(abs(a - b).max() / abs(b).max() for a, b in zip(found, wanted, strict=True))


def main(only):
    warnings.simplefilter("error", kusari.onnx.UnverifiedWarning)
    names, matches, expected = only or ["transformer", "tagger", *SIDES], 0, 0
    for name in names:
        try:
            error = error_of(name)
        except (ValueError, kusari.onnx.UnverifiedWarning) as failure:
            expected += name in EXPECTED and EXPECTED[name] in str(failure)
            print(f"{name:32} {failure}", flush=True)
        else:
            matches += error <= TOLERANCE
            print(f"{name:32} off by {error:.1e}", flush=True)
    print(f"Of {len(names)} models, {matches} match and {expected} say why not, as expected.")
    return int(matches + expected < len(names))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
