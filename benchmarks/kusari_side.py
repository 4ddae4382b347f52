"""The cases in Kusari, written as a user would, with no tuning. Each builder returns a step."""

import os
import tempfile
from functools import partial

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L
from benchmarks.cases import RESNET50_BLOCKS
from benchmarks.operations import OPERATIONS, compiled
from kusari import Chain, ChainList, Sequential, Variable, optimizers
from kusari.autograd import peek

rng = np.random.default_rng(0)
device = kusari.get_device(-1)


def normal(*shape):
    return device.send(rng.standard_normal(shape, np.float32))


def classes(count, *shape):
    return device.send(rng.integers(count, size=shape, dtype=np.int32))


def tuned(function):
    return kusari.compile(function) if os.environ.get("KUSARI_BENCHMARK_COMPILES") else function


def training_step(model, optimizer, loss):
    optimizer.setup(model.to_device(device))
    loss = tuned(loss)
    return lambda: optimizer.update(loss)


def classifier_step(model, optimizer, x, t):
    return training_step(model, optimizer, lambda: F.softmax_cross_entropy(model(x), t))


def inference_step(model, x):
    model = tuned(model)

    def step():
        with kusari.using_config("train", False), kusari.no_backprop_mode():
            model(x)

    return step


def mlp(batch, width):
    model = Sequential(L.Linear(width), F.relu, L.Linear(width), F.relu, L.Linear(10))
    return classifier_step(model, optimizers.Adam(), normal(batch, 784), classes(10, batch))


def conv_bn(channels, ksize, stride=1, groups=1):
    conv = L.Convolution2D(None, channels, ksize, stride, ksize // 2, True, groups=groups)
    return Sequential(conv, L.BatchNormalization(channels))


class WithShortcut(Chain):
    def __init__(self, body, shortcut=None):
        super().__init__()
        with self.init_scope():
            self.body, self.shortcut = body, shortcut

    def forward(self, x):
        return self.body(x) + (x if self.shortcut is None else self.shortcut(x))


def image_model(width, *blocks):
    return Sequential(conv_bn(width, 3), F.relu, *blocks, lambda h: h.mean((2, 3)), L.Linear(10))


def resnet_model(widths):
    blocks = []
    for width in widths:
        for stride in 1 if width == widths[0] else 2, 1:
            body = Sequential(conv_bn(width, 3, stride), F.relu, conv_bn(width, 3))
            blocks += [WithShortcut(body, conv_bn(width, 1, 2) if stride == 2 else None), F.relu]
    return image_model(widths[0], *blocks)


def resnet(batch, size, widths, train):
    model, x = resnet_model(widths), normal(batch, 3, size, size)
    if not train:
        return inference_step(model, x)
    return classifier_step(model, optimizers.MomentumSGD(), x, classes(10, batch))


def resnet50_parts():
    """Yield the stem, each block and the head."""
    yield Sequential(conv_bn(64, 7, 2), F.relu, lambda h: F.max_pooling_2d(h, 3, 2, 1, False))
    for width, stride, is_first in RESNET50_BLOCKS:
        layers = conv_bn(width, 1), F.relu, conv_bn(width, 3, stride), F.relu, conv_bn(4 * width, 1)
        shortcut = conv_bn(4 * width, 1, stride) if is_first else None
        yield Sequential(WithShortcut(Sequential(*layers), shortcut), F.relu)
    yield Sequential(lambda h: F.average_pooling_2d(h, h.shape[2:]), L.Linear(1000))


def resnet50(batch, size):
    x, t = normal(batch, 3, size, size), classes(1000, batch)
    return classifier_step(Sequential(*resnet50_parts()), optimizers.MomentumSGD(), x, t)


def resnet50_part(batch, size, index):
    """One part's share of a training step, which needs far less memory than the whole."""
    *before, part = list(resnet50_parts())[: index + 1]
    x = normal(batch, 3, size, size)
    if before:
        with kusari.no_backprop_mode():
            _, channels, *area = Sequential(*before)(x[:1]).shape
        x = np.moveaxis(np.maximum(normal(batch, *area, channels), 0), -1, 1)
    passes = layer_step(part, x, train=True, needs_gx=bool(before))
    optimizer = optimizers.MomentumSGD(1e-9).setup(part)
    return lambda: (passes(), optimizer.update())


def published_model(name, x):
    """An architecture as chainercv2 has it, with its lazily sized weights made."""
    kusari.compat.install()
    from chainercv2.model_provider import get_model

    model = get_model(name)
    with kusari.using_config("train", False), kusari.no_backprop_mode():
        model(x[:1])
    return model


def published(name, batch, size):
    x, optimizer = normal(batch, 3, size, size), optimizers.MomentumSGD(1e-4)
    return classifier_step(published_model(name, x), optimizer, x, classes(10, batch))


def mobile(batch, size, width, blocks):
    def block():
        wide = 6 * width
        expand, spread = conv_bn(wide, 1), conv_bn(wide, 3, groups=wide)
        return WithShortcut(Sequential(expand, F.relu6, spread, F.relu6, conv_bn(width, 1)))

    model, x = image_model(width, *(block() for _ in range(blocks))), normal(batch, 3, size, size)
    return classifier_step(model, optimizers.MomentumSGD(), x, classes(10, batch))


def lstm(batch, steps, width, vocab):
    model = ChainList(L.EmbedID(vocab, width), L.NStepLSTM(2, width, width, 0), L.Linear(vocab))
    embed, rnn, scores = model
    words, t = classes(vocab, batch, steps), classes(vocab, batch * steps)

    def loss():
        states = rnn(None, None, F.separate(embed(words)))[2]
        return F.softmax_cross_entropy(scores(F.concat(states, 0)), t)

    return training_step(model, optimizers.Adam(), loss)


def transformer(batch, steps, width, heads):
    def attend(h):
        q, k, v = F.separate(h.reshape(batch, steps, 3, heads, -1).transpose(2, 0, 3, 1, 4))
        weights = F.softmax(F.matmul(q, k, transb=True) / q.shape[-1] ** 0.5, axis=-1)
        return (weights @ v).transpose(0, 2, 1, 3).reshape(-1, width)

    model = Sequential()
    for expansion, between in [(3, attend), (4, F.relu)] * 2:
        body = L.LayerNormalization(), L.Linear(expansion * width), between, L.Linear(width)
        model.append(WithShortcut(Sequential(*body)))
    x, t = normal(batch * steps, width), classes(width, batch * steps)
    return classifier_step(model, optimizers.Adam(), x, t)


class Attending(ChainList):
    def __init__(self, attention, batch, causal):
        super().__init__(attention)
        self.batch, self.causal = batch, causal

    def forward(self, x):
        return self[0](x.reshape(self.batch, -1, x.shape[1]), causal=self.causal).reshape(x.shape)


def encoder(batch, steps, width, heads, dropout, causal):
    """Two layers of BERT."""
    model, drop = Sequential(), partial(F.dropout, ratio=dropout)
    for _ in range(2):
        attend = Attending(L.MultiHeadAttention(width, heads, dropout_ratio=dropout), batch, causal)
        feed = L.Linear(4 * width), F.gelu, L.Linear(width)
        for body in [attend], feed:
            model += Sequential(WithShortcut(Sequential(*body, drop)), L.LayerNormalization())
    x, t = normal(batch * steps, width), classes(width, batch * steps)
    return classifier_step(model, optimizers.Adam(), x, t)


def small_ops(batch, steps, width):
    gate, cell = model = ChainList(L.Linear(width), L.Linear(width))
    inputs = list(normal(steps, batch, width))

    def loss():
        h = Variable(np.zeros((batch, width), np.float32))
        for x in inputs:
            keep = F.sigmoid(gate(h) + x)
            h = keep * h + (1 - keep) * F.tanh(cell(h) + x)
        return F.sum(h * h)

    return training_step(model, optimizers.SGD(), loss)


def ctc(batch, steps, vocab, labels, as_list=True):
    scores, t = Variable(normal(steps, batch, vocab)), 1 + classes(vocab - 1, batch, labels)

    def step():
        scores.cleargrad()
        frames = F.separate(scores) if as_list else scores
        F.connectionist_temporal_classification(frames, t, 0).backward()

    return step


def epoch(examples, batch):
    """A Trainer's whole epoch over shuffled examples, with its log."""
    data = kusari.datasets.TupleDataset(normal(examples, 1, 28, 28), classes(10, examples))
    stages = [(conv_bn(n, 3), F.relu, lambda h: F.max_pooling_2d(h, 2)) for n in (32, 64)]
    model = L.Classifier(Sequential(*stages[0], *stages[1], L.Linear(10)))
    optimizer = optimizers.Adam().setup(model)

    def step():
        batches = kusari.iterators.SerialIterator(data, batch)
        with tempfile.TemporaryDirectory() as out:
            updater = kusari.training.StandardUpdater(batches, optimizer)
            log = kusari.training.extensions.LogReport()
            kusari.training.Trainer(updater, (1, "epoch"), out, [log]).run()

    return step


def layer_step(layer, x, train, needs_gx=True):
    if not train:
        return inference_step(layer, x)
    x = Variable(x, requires_grad=needs_gx)
    gy = peek(F.tanh(layer(x)))  # laid out as the next layer's gradient would be

    def step():
        layer.cleargrads()
        inner = F.identity(x)  # as inside a network, where no leaf's gradient is stored
        inner.unchain()
        y = layer(inner)
        del inner
        y.grad = gy
        y.backward()

    return step


def convolution(batch, n_in, n_out, size, ksize, stride, pad, groups, dilate, transposed, train):
    kind = L.DeconvolutionND if transposed else L.ConvolutionND
    layer = kind(len(size), n_in, n_out, ksize, stride, pad, dilate=dilate, groups=groups)
    return layer_step(layer, np.moveaxis(normal(batch, *size, n_in), -1, 1), train)


def linear(batch, n_in, n_out, train):
    return layer_step(L.Linear(n_in, n_out), normal(batch, n_in), train)


def product(left, right, transposed):
    a = normal(*left).mT.copy().mT if transposed == "left" else normal(*left)
    b = normal(*right).mT.copy().mT if transposed == "right" else normal(*right)
    return lambda: F.matmul(a, b)


def operation(name):
    """One function, with the gradients of its operands if it has any."""
    code, operands = compiled(OPERATIONS[name][0])
    scope = {"F": F} | {key: Variable(x) if has else x for key, (x, has) in operands.items()}
    leaves = [x for x in scope.values() if isinstance(x, Variable)]

    def results():
        found = eval(code, scope)
        found = found if isinstance(found, tuple | list) else [found]
        return [y for y in found if y.dtype.kind == "f" and y.requires_grad]

    slopes = [normal(y.size).reshape(y.shape).astype(y.dtype) for y in results()]

    def step():
        for x in leaves:
            x.cleargrad()
        if ys := results():
            kusari.backward(ys, [Variable(slope) for slope in slopes])

    return step
