"""One chainercv2 architecture from each of many families: outputs and input gradients.

Weights are the seeded initial ones. Batch normalization first takes its statistics from a batch,
so that activations keep a sensible size through all the layers.

float64 is the exact comparison, and float32 runs the native kernels. There rounding puts a few
rectifiers on the other side of their kink and changes a few pooled maxima, which would move the
gradient by up to a quarter. So for the gradient, Kusari is held to Chainer's choices.
"""

from contextlib import nullcontext
from functools import partial

import chainer
import numpy as np
from chainercv2.model_provider import get_model

from conformance.suites import Case, flattened, numbered, projection
from conformance.suites.kinks import SameSides

# The names, by the side of their input.
ARCHITECTURES = {
    32: """
        nin_cifar10 resnet20_cifar10 preresnet20_cifar10 resnext29_32x4d_cifar10
        seresnet20_cifar10 sepreresnet20_cifar10 pyramidnet110_a48_cifar10 densenet40_k12_bc_cifar10
        xdensenet40_2_k24_bc_cifar10 wrn16_10_cifar10 wrn20_10_1bit_cifar10 ror3_56_cifar10
        rir_cifar10 shakeshakeresnet20_2x16d_cifar10 diaresnet20_cifar10 diapreresnet20_cifar10
    """,
    224: """
        alexnet zfnet vgg11 bninception resnet10 resnet26 seresnext50_32x4d senet16
        airnet50_1x64d_r16 bam_resnet18 cbam_resnet18 resattnet56 sknet50 drnc26 dpn68 darknet_tiny
        dla46c fishnet99 espnetv2_wd2 hrnet_w18_small_v1 squeezenet_v1_1 squeezeresnet_v1_0
        sqnxt23_w1 shufflenet_g3_wd4 shufflenetv2_wd2 menet108_8x1_g3 mobilenet_wd4 fdmobilenet_wd4
        mobilenetv2_wd4 mobilenetv3_small_w7d20 igcv3_wd4 mnasnet_a1 darts proxylessnas_mobile
        fbnet_cb nasnet_4a1056 spnasnet efficientnet_b0 mixnet_s ghostnet
        peleenet diracnet18v2 sparsenet121 bagnet9 hardnet39ds vovnet27s selecsls42 channelnet
    """,
    256: "darknet53",
    299: "inceptionv3 xception",
}

FLOAT32 = 5e-3  # as a share of an array's largest value

# It normalizes pooled features, of which a batch of two has two, and that magnifies rounding.
TOO_SENSITIVE_FOR_FLOAT32 = {"sknet50"}
UNLIKE_CHAINER = {"nasnet_4a1056": "Chainer's average pooling spoils a gradient that it shares"}


def run(name, side, dtype, sides_file=None):
    with chainer.using_config("dtype", np.dtype(dtype)):
        net = get_model(name)
        for link in net.links():
            if isinstance(link, chainer.links.BatchNormalization):
                link.decay = 0
        batch = np.random.RandomState(0).randn(2, 3, side, side).astype(dtype)
        with chainer.no_backprop_mode():
            yield from numbered("output in training", flattened(net(batch)))
        x = chainer.Variable(batch[:1])
        with chainer.using_config("train", False):
            yield from numbered("output", flattened(net(batch[:1])))
            with SameSides(sides_file, FLOAT32) if sides_file else nullcontext():
                outputs = flattened(net(x))
        projection(outputs).backward()
        yield "input gradient", x.grad.copy()


def cases(folder):
    for side, names in ARCHITECTURES.items():
        for name in names.split():
            excuse = UNLIKE_CHAINER.get(name, "")
            yield Case(f"{name} float64", partial(run, name, side, "float64"), 1e-7, excuse)
            if name not in TOO_SENSITIVE_FOR_FLOAT32:
                program = partial(run, name, side, "float32", folder / f"{name}.sides")
                yield Case(f"{name} float32", program, FLOAT32, excuse)
