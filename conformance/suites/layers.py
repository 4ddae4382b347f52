"""Every link: its seeded parameters, the names in its files, its outputs and its gradients."""

from functools import partial

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

from conformance.suites import Case, flattened, gradients, numbered, projection

VECTORS, IMAGES = (4, 6), (2, 4, 5, 5)
SEQUENCES = [(3, 6), (1, 6), (4, 6)]
LABELS = np.array([0, 2, 1, 2], np.int32)
COUNTS = [5, 3, 2]

# The expression that makes a link, and its arguments, in which a tuple is a random array's shape.
LINKS = {
    "L.Linear(3)": [IMAGES],
    "L.Linear(6, 3, nobias=True)": [VECTORS],
    "L.Bilinear(6, 6, 2)": [VECTORS, VECTORS],
    "L.Bias(1, (4,))": [IMAGES],
    "L.Scale(1, (4,), bias_term=True)": [IMAGES],
    "L.Parameter(np.ones(3, 'f'))": [],
    "L.EmbedID(3, 2, ignore_label=1)": [LABELS],
    "L.Highway(6)": [VECTORS],
    "L.Maxout(6, 2, 3)": [VECTORS],
    "L.PReLU((4,))": [IMAGES],
    "L.Swish(None)": [VECTORS],
    "L.SimplifiedDropconnect(6, 2)": [VECTORS],
    "L.Convolution2D(None, 6, (3, 2), 2, 1, groups=2)": [IMAGES],
    "L.Convolution2D(3, 2, dilate=2)": [IMAGES],
    "L.DilatedConvolution2D(4, 3, 3, pad=2, dilate=2)": [IMAGES],
    "L.DepthwiseConvolution2D(None, 2, 3)": [IMAGES],
    "L.Deconvolution2D(None, 2, 3, 2, 1, outsize=(10, 10))": [IMAGES],
    "L.Convolution1D(4, 2, 2, 2, cover_all=True)": [(2, 4, 5)],
    "L.Convolution3D(None, 2, 2)": [(2, 2, 3, 3, 3)],
    "L.ConvolutionND(2, 4, 2, 3, groups=2)": [IMAGES],
    "L.Deconvolution1D(4, 2, 3, 2)": [(2, 4, 5)],
    "L.Deconvolution3D(2, 2, 2)": [(2, 2, 3, 3, 3)],
    "L.DeconvolutionND(2, None, 2, 3, dilate=2)": [IMAGES],
    "L.DeformableConvolution2D(4, 2, 3)": [IMAGES],
    "L.LocalConvolution2D(4, 2, ksize=3)": [IMAGES],
    "L.MLPConvolution2D(4, (3, 2), 3)": [IMAGES],
    "L.Inception(4, 2, 2, 2, 2, 2, 2)": [IMAGES],
    "L.InceptionBN(4, 2, 2, 2, 2, 2, 'avg', 2)": [IMAGES],
    "L.BatchNormalization(4)": [IMAGES],
    "L.BatchNormalization(axis=0, use_gamma=False, decay=0.5)": [VECTORS],
    "L.BatchRenormalization(4, rmax=2, dmax=1)": [IMAGES],
    "L.DecorrelatedBatchNormalization(4, groups=2)": [IMAGES],
    "L.GroupNormalization(2)": [IMAGES],
    "L.LayerNormalization()": [VECTORS],
    "L.LSTM(None, 3)": [VECTORS],
    "L.StatelessLSTM(6, 3)": [(4, 3), (4, 3), VECTORS],
    "L.GRU(6, 3)": [VECTORS],
    "L.StatefulGRU(6, 3)": [VECTORS],
    "L.StatelessGRU(6, 3)": [(4, 3), VECTORS],
    "L.StatefulMGU(6, 3)": [VECTORS],
    "L.StatelessMGU(6, 3)": [(4, 3), VECTORS],
    "L.StatefulPeepholeLSTM(6, 3)": [VECTORS],
    "L.StatefulZoneoutLSTM(6, 3)": [VECTORS],
    "L.ChildSumTreeLSTM(6, 3)": [(4, 3), (4, 3), (4, 3), (4, 3), VECTORS],
    "L.NaryTreeLSTM(6, 3)": [(4, 3), (4, 3), (4, 3), (4, 3), VECTORS],
    **{f"L.NStep{kind}LSTM(2, 6, 3, 0)": [None, None, SEQUENCES] for kind in ("", "Bi")},
    **{
        f"L.NStep{kind}{cell}(2, 6, 3, 0)": [None, SEQUENCES]
        for kind in ("", "Bi")
        for cell in ("GRU", "RNNTanh", "RNNReLU")
    },
    "L.CRF1d(3)": [[(4, 3), (4, 3)], [LABELS, LABELS]],
    "L.BlackOut(6, COUNTS, 2)": [VECTORS, LABELS],
    "L.NegativeSampling(6, COUNTS, 2)": [VECTORS, LABELS],
    "L.BinaryHierarchicalSoftmax(6, ((0, 1), 2))": [VECTORS, LABELS],
    "L.Classifier(L.Linear(3))": [VECTORS, LABELS],
    "chainer.Sequential(L.Linear(3), F.relu, L.Linear(2)).repeat(2)": [VECTORS],
}


def build(expression):
    link = eval(expression, {"chainer": chainer, "F": F, "L": L, "np": np, "COUNTS": COUNTS})
    if isinstance(link, L.BlackOut):  # whose weights start as NaN in Chainer
        link.W.array[...] = np.random.randn(*link.W.shape)
    return link


def drawn(argument, rng):
    if isinstance(argument, list):
        return [drawn(part, rng) for part in argument]
    if isinstance(argument, tuple):
        return chainer.Variable(rng.randn(*argument).astype(np.float32))
    return argument


def stored(link):
    serializer = chainer.serializers.DictionarySerializer()
    serializer.save(link)
    return ((f"stored {name}", value) for name, value in serializer.target.items())


def exercise(link, arguments):
    """Call a link twice, as a stateful one needs; differentiate; then call it in test mode."""
    arguments = drawn(arguments, np.random.RandomState(2))
    outputs = flattened([link(*arguments), link(*arguments)])
    yield from numbered("output", outputs)
    link.cleargrads()
    projection(outputs).backward()
    inputs = [x for x in flattened(arguments) if isinstance(x, chainer.Variable)]
    yield (
        "gradients",
        np.concatenate([chainer.as_array(g).ravel() for g in gradients([*inputs, *link.params()])]),
    )
    yield "paths", [path for path, _ in link.namedparams()]
    yield from stored(link)
    with chainer.using_config("train", False):
        outputs = flattened(link(*arguments))
    yield from numbered("output in test mode", outputs)


def run(expression):
    yield from exercise(build(expression), LINKS[expression])


def cases(folder):
    return [Case(expression, partial(run, expression), 1e-4) for expression in LINKS]
