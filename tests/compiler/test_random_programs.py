"""Seeded random programs, compiled, against eager mode. KUSARI_TEST_PROGRAMS sets how many."""

import os

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.kernels import native
from tests.compiler.twins import check, inference

SEEDS = range(int(os.environ.get("KUSARI_TEST_PROGRAMS", 20)))
# Rounding may put a value on either side of a kink, so gradients are compared without kinks.
SMOOTH = [F.tanh, F.sigmoid, F.silu, F.gelu, lambda h: h * F.sigmoid(h), lambda h: 0.5 * h + 1]
KINKED = [F.relu, F.relu6, F.leaky_relu, F.elu, lambda h: h * F.clip(h + 3.0, 0.0, 6.0) / 6.0]


@pytest.fixture(autouse=True)
def _threads(seed):
    kusari.set_num_threads([1, 2, 3, 5, 16][seed % 5])
    yield
    kusari.set_num_threads(native.default_threads())


class Grown(kusari.ChainList):
    """A program that is drawn step by step. Each step may read any earlier value."""

    def __init__(self, rng, x, activations):
        super().__init__()
        self.rng, self.activations, self.steps, self.values = rng, activations, [], [x]
        for _ in range(rng.randint(3, 9)):
            self.pick([getattr(self, name) for name in dir(self) if name[:5] == "grow_"])()
        self.results = sorted({len(self.values) - 1, rng.randint(1, len(self.values))})
        del self.rng, self.values

    def pick(self, options):
        return options[self.rng.randint(len(options))]

    @property
    def last(self):
        return self.values[-1]

    def then(self, function, *earlier):
        if isinstance(function, kusari.Link):
            self.append(function)
        reads = len(self.values) - 1, *earlier
        self.steps.append((function, reads))
        with inference():
            self.values.append(function(*(self.values[i] for i in reads)))

    def like_last(self, fits):
        return self.pick([i for i, x in enumerate(self.values) if fits(x.shape, self.last.shape)])

    def grow_activation(self):
        self.then(self.pick(self.activations))

    def grow_sum(self):
        operation = self.pick([F.add, F.add, lambda a, b: a * b, lambda a, b: b - a])
        self.then(operation, self.like_last(tuple.__eq__))

    def forward(self, x):
        values = [x]
        for function, reads in self.steps:
            values.append(function(*(values[i] for i in reads)))
        return [values[i] for i in self.results]


class Images(Grown):
    def width(self):
        return self.pick([3, 8, 12, 16, 24, 29, 40, 64, 70])

    def finish(self):
        if self.rng.rand() < 0.7:
            self.grow_normalization()
        if self.rng.rand() < 0.3:
            self.grow_sum()
        if self.rng.rand() < 0.7:
            self.grow_activation()

    def grow_normalization(self):
        size, rng = self.last.shape[1], self.rng
        if self.last.size < 16 * size:
            return
        gamma, beta, mean, var = rng.uniform(0.5, 1.5, (4, size))
        initial = {"initial_avg_mean": mean - 1, "initial_avg_var": var, "initial_beta": beta - 1}
        self.then(L.BatchNormalization(size, initial_gamma=gamma, **initial))

    def convolution(self, outputs, ksize, groups=1, dilate=1, strides=(1, 1, 1, 2)):
        reach = (ksize - 1) * dilate + 1
        pad = self.pick([0, reach // 2, reach // 2, reach // 2 + 1])
        pad = pad if min(self.last.shape[2:]) >= reach else reach // 2
        options = {"groups": groups, "dilate": dilate, "initial_bias": 0.3}
        inputs, stride, nobias = self.last.shape[1], self.pick(strides), self.rng.rand() < 0.5
        self.then(L.Convolution2D(inputs, outputs, ksize, stride, pad, nobias, **options))
        self.finish()

    def grow_convolution(self):
        self.convolution(self.width(), self.pick([1, 2, 3, 5]), dilate=self.pick([1, 1, 2]))

    def grow_3x3(self):
        self.convolution(self.width(), 3, strides=[1])

    def grow_groups(self):
        channels = self.last.shape[1]
        groups = self.pick([n for n in (1, 2, 3, 4) if channels % n == 0])
        self.convolution(groups * self.pick([2, 6, 8, 20]), self.pick([1, 3]), groups)

    def grow_depthwise(self):
        if self.rng.rand() < 0.6:
            self.then(L.Convolution2D(self.last.shape[1], self.last.shape[1] + self.width(), 1))
            self.finish()
        self.convolution(self.last.shape[1], self.pick([3, 3, 5, 7]), self.last.shape[1])
        if self.rng.rand() < 0.4:
            self.grow_excitation()

    def grow_excitation(self):
        start, channels = len(self.values) - 1, self.last.shape[1]
        self.then(lambda h: F.average_pooling_2d(h, h.shape[2:]))
        self.then(L.Convolution2D(channels, channels, 1))
        self.then(lambda gate, h: h * F.broadcast_to(F.sigmoid(gate), h.shape), start)
        self.convolution(self.width(), 1)

    def grow_deconvolution(self):
        if self.last.size < 20000:
            self.then(L.Deconvolution2D(self.last.shape[1], self.width(), 3, self.pick([1, 2]), 1))

    def grow_concat(self):
        self.then(lambda a, b: F.concat([b, a]), self.like_last(lambda a, b: a[2:] == b[2:]))
        self.finish()

    def grow_shuffle(self):
        groups = self.pick([n for n in (1, 2, 2, 3) if self.last.shape[1] % n == 0])

        def shuffle(h):
            split = h.reshape(len(h), groups, -1, *h.shape[2:])
            return F.swapaxes(split, 1, 2).reshape(h.shape)

        self.then(shuffle)

    def grow_slice(self):
        cuts = [slice(None), slice(None, None, -1), slice(None, None, 2), slice(1, None)]
        index = [self.pick(cuts) if n > 3 else cuts[0] for n in self.last.shape]
        self.then(lambda h: h[tuple(index)])

    def grow_padding(self):
        self.then(lambda h: F.pad(h, [(0, 0), (0, 0), (0, 1), (2, 1)], "constant"))
        self.grow_convolution() if self.rng.rand() < 0.5 else self.grow_depthwise()

    def grow_pooling(self):
        pool = F.max_pooling_2d if F.relu in self.activations else F.average_pooling_2d
        stride = self.pick([1, 2])
        self.then(lambda h: pool(h, 3, stride, 1))


class Tensors(Grown):
    def grow_linear(self):
        link = L.Linear(self.last.shape[-1], self.pick([1, 5, 16, 33, 200]), initial_bias=0.2)
        self.append(link)
        self.then(lambda h: link(h, n_batch_axes=2))
        self.pick([self.grow_sum, self.grow_activation, lambda: None])()

    def grow_transpose(self):
        axes = tuple(self.rng.permutation(3))
        self.then(lambda h: F.transpose(h, axes))

    def grow_reshape(self):
        shape = tuple(self.rng.permutation(self.last.shape))
        self.then(lambda h: h.reshape(shape))

    def grow_centring(self):
        axes = tuple(self.rng.choice(3, self.rng.randint(1, 4), replace=False))
        self.then(lambda h: h + F.mean(h * h, axes, keepdims=True) / 3)

    def grow_softmax(self):
        axis = self.rng.randint(3)
        self.then(lambda h: F.softmax(h, axis))

    def grow_attention(self):
        def attend(h):
            return F.softmax(F.matmul(h, h, transb=True) / h.shape[-1], 2) @ h

        if self.last.shape[1] < 50:
            self.then(self.pick([attend, lambda h: F.scaled_dot_product_attention(h, h, h)]))

    def grow_layer_norm(self):
        if self.last.shape[-1] > 4:
            noise = self.rng.randn(self.last.shape[-1]).astype("f")
            self.then(lambda h: h + noise)
            self.then(L.LayerNormalization(self.last.shape[-1]))

    def grow_pieces(self):
        axis, turn = self.rng.randint(3), self.pick([1, -1])
        self.then(lambda h: F.stack([2 * x for x in F.separate(h, axis)[:6][::turn]], axis))

    def grow_noise(self):
        self.then(lambda h: F.dropout(h, 0.3))

    def grow_cut(self):
        self.then(lambda h: h * h.detach() + F.cast(F.cos(F.cast(h, "d")), "f"))


def drawn(seed, activations):
    rng = np.random.RandomState(seed)
    np.random.seed(seed)
    kind, shape = Tensors, tuple(rng.randint(1, 20, 3))
    if seed % 3:
        channels = rng.choice([1, 3, 8, 20, 32])
        kind, shape = Images, (rng.randint(1, 4), channels, *rng.randint(3, 24, 2))

    def arguments():
        return [kusari.Variable(rng.standard_normal(shape).astype("f"))]

    return kind(rng, arguments()[0], activations), arguments


@pytest.mark.parametrize("seed", SEEDS)
def test_inference(seed):
    model, arguments = drawn(seed, SMOOTH + 2 * KINKED)
    with inference():
        assert "are compiled" in check(model, arguments, tolerance=1e-4).explain()


@pytest.mark.parametrize("seed", SEEDS)
def test_training(seed):
    model, arguments = drawn(seed + 10000, SMOOTH)
    # Before a batch normalization, a bias has no gradient but its rounding.
    is_normalized = seed % 4 and any(isinstance(link, L.BatchNormalization) for link in model)
    params = [p for p in model.params() if not (is_normalized and p.name in ("b", "beta"))]
    with kusari.using_config("train", seed % 4 > 0):
        fast = check(model, arguments, params, tolerance=3e-4, jointly=True)
    assert "are compiled" in fast.explain()


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_layers_that_are_cut_into_many_blocks(seed):
    rng = np.random.RandomState(seed)
    ksize, stride = [(1, 1), (3, 1), (3, 2), (1, 2), (5, 1)][rng.randint(5)]
    inputs, outputs = rng.choice([3, 20, 64, 150, 256, 300], 2)
    side = int((3e7 / (inputs * outputs * ksize**2 + 2000)) ** 0.5) + 3
    shape = (rng.randint(1, 3), inputs, side, side + rng.randint(9))[: 3 if seed % 4 == 3 else 4]
    shape = shape if len(shape) == 4 else (*shape[:2], side**2)
    dense = L.ConvolutionND(len(shape) - 2, inputs, outputs, ksize, stride, ksize // 2)
    depthwise = L.ConvolutionND(
        len(shape) - 2, outputs, outputs, 3, 1 + seed % 2, 1, groups=outputs
    )
    model = kusari.Sequential(dense, F.silu, depthwise, F.tanh)

    def arguments():
        return [kusari.Variable(rng.standard_normal(shape).astype("f"))]

    check(model, arguments, list(model.params()), tolerance=1e-4)
    with inference():
        check(model, arguments, tolerance=1e-4)
