"""Every link gives on a GPU what it gives on the host, and never waits for the GPU."""

import copy

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.backend.arrays import arrays_in
from tests.device.waiting import no_waiting

ROWS, IMAGES, STATE = (4, 6), (2, 4, 5, 5), (4, 3)
SEQUENCES = [(3, 6), (1, 6), (4, 6)]
LABELS = np.array([0, 2, 1, 2], np.int32)


def hooked(link, hook):
    link.add_hook(hook)
    return link


# What makes a link, and its arguments, in which a tuple is the shape of a random array.
LINKS = {
    "Linear(3)": [IMAGES],
    "Bilinear(6, 6, 2)": [ROWS, ROWS],
    "Bias(1, (4,))": [IMAGES],
    "Scale(1, (4,), bias_term=True)": [IMAGES],
    "Parameter(np.ones(3, 'f'))": [],
    "EmbedID(3, 2, ignore_label=1)": [LABELS],
    "Highway(6)": [ROWS],
    "Maxout(6, 2, 3)": [ROWS],
    "PReLU((4,))": [IMAGES],
    "Swish(None)": [ROWS],
    "SimplifiedDropconnect(6, 2)": [ROWS],
    "MultiHeadAttention(6, 2)": [(2, 3, 6)],
    **{
        f"{kind}{n}D(None, 2, 2, 2, 1)": [(2, 4, 5, 4, 3)[: 2 + n]]
        for kind in ("Convolution", "Deconvolution")
        for n in (1, 2, 3)
    },
    "ConvolutionND(2, 4, 2, 3, groups=2)": [IMAGES],
    "DeconvolutionND(2, None, 2, 3, dilate=2)": [IMAGES],
    "DilatedConvolution2D(4, 3, 3, pad=2, dilate=2)": [IMAGES],
    "DepthwiseConvolution2D(None, 2, 3)": [IMAGES],
    "DeformableConvolution2D(4, 2, 3)": [IMAGES],
    "LocalConvolution2D(4, 2, ksize=3)": [IMAGES],
    "MLPConvolution2D(4, (3, 2), 3)": [IMAGES],
    "Inception(4, 2, 2, 2, 2, 2, 2)": [IMAGES],
    "InceptionBN(4, 2, 2, 2, 2, 2, 'avg', 2)": [IMAGES],
    "BatchNormalization(axis=(0, 2, 3))": [IMAGES],
    "BatchNormalization(6, use_gamma=False, use_beta=False)": [ROWS],
    "BatchRenormalization(4, rmax=2, dmax=1)": [IMAGES],
    "DecorrelatedBatchNormalization(4, groups=2)": [IMAGES],
    "GroupNormalization(2)": [IMAGES],
    "LayerNormalization()": [ROWS],
    "RMSNormalization()": [ROWS],
    **{
        f"{name}(6, 3)": [ROWS]
        for name in ("GRU", "StatefulGRU", "StatefulMGU", "StatefulPeepholeLSTM")
    },
    "StatefulZoneoutLSTM(6, 3)": [ROWS],
    "LSTM(None, 3)": [ROWS],
    "StatelessLSTM(6, 3)": [None, None, ROWS],
    "StatelessGRU(6, 3)": [STATE, ROWS],
    "StatelessMGU(6, 3)": [STATE, ROWS],
    "ChildSumTreeLSTM(6, 3)": [STATE, None, STATE, None, ROWS],
    "NaryTreeLSTM(6, 3)": [STATE, None, STATE, None, ROWS],
    **{f"NStep{kind}LSTM(2, 6, 3, 0)": [None, None, SEQUENCES] for kind in ("", "Bi")},
    **{
        f"NStep{kind}{cell}(2, 6, 3, {dropout})": [None, SEQUENCES]
        for kind, dropout in (("", 0.5), ("Bi", 0))
        for cell in ("GRU", "RNNTanh", "RNNReLU")
    },
    "CRF1d(3)": [[STATE, STATE], [LABELS, LABELS]],
    "BlackOut(6, [5, 3, 2], 2)": [ROWS, LABELS],
    "NegativeSampling(6, [5, 3, 2], 2)": [ROWS, LABELS],
    "BinaryHierarchicalSoftmax(6, ((0, 1), 2))": [ROWS, LABELS],
    "Classifier(Linear(3))": [ROWS, LABELS],
    "hooked(Linear(3), kusari.link_hooks.SpectralNormalization(use_gamma=True))": [ROWS],
    "hooked(Convolution2D(3, 2), kusari.link_hooks.WeightStandardization())": [IMAGES],
}


def test_no_link_is_left_out():
    links = {name for name in dir(L) if isinstance(getattr(L, name), type)}
    links = {name for name in links if issubclass(getattr(L, name), kusari.Link)}
    assert links - {text.partition("(")[0] for text in LINKS} == {"PickableSequentialChain"}


def drawn(argument, rng, device):
    if isinstance(argument, list):
        return [drawn(part, rng, device) for part in argument]
    if isinstance(argument, tuple):
        return kusari.Variable(device.send(rng.randn(*argument).astype(np.float32)))
    return device.send(argument)


def variables(value):
    if isinstance(value, tuple | list):
        return [x for part in value for x in variables(part)]
    return [value] if isinstance(value, kusari.Variable) else []


def exercise(text, device):
    """Return outputs, gradients and stored state, and whether NumPy's stream drew the noise."""
    np.random.seed(0)
    link = eval(text, {**vars(L), **globals()}).to_device(device)
    arguments = drawn(LINKS[text], np.random.RandomState(1), device)
    link(*arguments)  # sizes what is lazy, and starts the state
    position = np.random.get_state()[2]
    with no_waiting():
        outputs = variables(link(*arguments))
        link.cleargrads()
        F.sum(F.stack([F.sum(F.sin(y)) for y in outputs])).backward()
        with kusari.using_config("train", False):
            outputs += variables(link(*arguments))
    grads = [x.grad for x in (*variables(arguments), *link.params())]
    serializer = kusari.serializers.DictionarySerializer()
    serializer.save(copy.deepcopy(link))
    return arrays_in([outputs, grads]), serializer.target, np.random.get_state()[2] != position


@pytest.mark.parametrize("text", LINKS)
def test_link(text, cupy, either_path):
    gpu = kusari.get_device(cupy.cuda.runtime.getDeviceCount() - 1)  # if it can be, not current
    wanted, wanted_state, is_random = exercise(text, kusari.get_device(-1))
    found, state, _ = exercise(text, gpu)
    assert all(map(gpu.is_array_supported, found)) and state.keys() == wanted_state.keys()
    pairs = [(x.get(), want) for x, want in zip(found, wanted, strict=True)]
    for got, want in pairs + [(state[key], wanted_state[key]) for key in state]:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if not (is_random or "Spectral" in text):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)


def test_a_link_returns_to_the_host_with_its_state(gpu):
    model = kusari.Sequential(L.LSTM(2, 3), L.BatchNormalization(3)).to_gpu()
    F.sum(model(gpu.xp.ones((4, 2), np.float32))).backward()
    model.to_cpu()
    assert model.xp is np and type(model(np.ones((4, 2), np.float32)).array) is np.ndarray
    assert all(type(param.grad) is np.ndarray for param in model.params())
