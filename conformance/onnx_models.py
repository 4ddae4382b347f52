"""Export chainercv2's architectures at batch size 1, and compare onnxruntime's results at 4.

kusari run -m conformance.onnx_models [NAME ...]
"""

import sys
import time
import warnings

import chainer
import numpy as np
import onnxruntime
from chainercv2.model_provider import get_model

import kusari.onnx
from conformance.suites import flattened
from conformance.suites.architectures import ARCHITECTURES

TOLERANCE = 1e-3  # of the largest output


def error_of(name, side):
    np.random.seed(0)
    net, x = get_model(name), np.random.randn(5, 3, side, side).astype(np.float32)
    for link in net.links():
        if isinstance(link, chainer.links.BatchNormalization):
            link.decay = 0  # statistics from one batch keep the activations at a sensible size
    with chainer.no_backprop_mode():
        net(x)
    proto = kusari.onnx.export(net, x[:1], variable_batch_size=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    with chainer.no_backprop_mode(), chainer.using_config("train", False):
        wanted = [y.array for y in flattened(net(x[1:]))]
    pairs = zip(session.run(None, {"Input_0": x[1:]}), wanted, strict=True)
    return max(np.abs(found - y).max() / np.abs(y).max() for found, y in pairs)


def main(only):
    warnings.simplefilter("error", kusari.onnx.UnverifiedWarning)
    sides = {name: side for side, names in ARCHITECTURES.items() for name in names.split()}
    names, matches = only or list(sides), 0
    for name in names:
        start = time.perf_counter()
        try:
            error = error_of(name, sides[name])
        except (ValueError, kusari.onnx.UnverifiedWarning) as failure:
            print(f"{name:32} {failure}", flush=True)
            continue
        matches += error <= TOLERANCE
        print(f"{name:32} off by {error:.1e} {time.perf_counter() - start:5.1f} s", flush=True)
    print(f"{matches} of {len(names)} architectures match.")
    return int(matches < len(names))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
