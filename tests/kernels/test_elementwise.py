import math

import numpy as np
import pytest

SHAPES = [(), (1,), (17,), (3, 1, 33), (2, 5, 7, 3), (37, 70), (3, 41, 9, 130)]
UNARY = {
    "scale": (1.5,), "shift": (-2,), "subtract_from": (1,), "relu": (), "clip": (0.0, 0.5),
    "elu": (0.7,), "sigmoid": (), "tanh": (), "softplus": (2.0,), "copy": (), "erf": (),
    "hard_sigmoid": (),
}  # fmt: skip
BINARY = {
    "add": (), "subtract": (), "multiply": (), "divide": (), "relu_grad": (),
    "clip_grad": (0.0, 0.5), "leaky_relu_grad": (0.2,), "elu_grad": (0.7,), "sigmoid_grad": (),
    "tanh_grad": (), "absolute_grad": (), "inclusive_clip_grad": (0.0, 0.5),
}  # fmt: skip


@pytest.mark.parametrize("name", UNARY)
def test_unary(agree, draw, name):
    for shape in SHAPES:
        agree(name, draw(*shape), *UNARY[name])
    extremes = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e30, -1e30, 100, -100], np.float32)
    agree(name, extremes, *UNARY[name])


@pytest.mark.parametrize("name", BINARY)
def test_binary_with_broadcasting(agree, draw, rng, name):
    for shape in SHAPES:
        smaller = [n if rng.rand() < 0.5 else 1 for n in shape[rng.randint(2) :]]
        agree(name, draw(*shape), draw(*shape), *BINARY[name])
        agree(name, draw(*shape), draw(*smaller), *BINARY[name])
        agree(name, np.broadcast_to(draw(*smaller), shape), draw(*shape), *BINARY[name])


@pytest.mark.parametrize(
    "name, constants, exact",
    [
        ("sigmoid", (), lambda x: 1 / (1 + np.exp(-x))),
        ("tanh", (), np.tanh),
        ("erf", (), np.vectorize(math.erf)),
        ("softplus", (1.0,), lambda x: np.logaddexp(0, x)),
        ("elu", (1.0,), lambda x: np.where(x > 0, x, np.expm1(x))),
    ],
)
def test_small_results_keep_their_digits(build, name, constants, exact):
    x = np.geomspace(1e-30, 80, 20001).astype(np.float32)
    x = np.concatenate([x, -x])
    np.testing.assert_allclose(getattr(build, name)(x, *constants), exact(x.astype(float)), 6e-7)


@pytest.mark.parametrize("exponent", np.arange(-8, 8.5, 0.5))
def test_powers_keep_their_digits(build, draw, exponent):
    x = np.append(draw(1000) * 5, np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1]))
    with np.errstate(all="ignore"):
        exact = x.astype(float) ** float(exponent)
    np.testing.assert_allclose(build.power(x, exponent), exact, 6e-7)


@pytest.mark.parametrize("exponent", [9, 0.3, np.inf, np.nan])
def test_other_powers_are_left_to_numpy(build, draw, exponent):
    assert build.power(draw(3), exponent) is NotImplemented


def test_extremes(agree, draw, rng):
    for shape in [*SHAPES, (300, 1100)]:
        for largest in [False, True] * 3:
            x, axes = draw(*shape), tuple(axis for axis in range(len(shape)) if rng.rand() < 0.6)
            x[rng.random_sample(shape) < 0.003] = np.nan
            y = agree("extreme", x, axes, largest, tolerance=0)
            agree("extreme_grad", x, y, draw(*y.shape), tolerance=0)


def test_error_of_summed_rows_does_not_grow(build):
    ids = np.append(np.zeros(2_000_000, np.int32), np.int32([2, -1, 2]))
    total = build.sum_rows(np.full((len(ids), 3), 0.1, np.float32), ids, 3)
    np.testing.assert_allclose(total, np.repeat([[2e5], [0], [0.2]], 3, 1), 1e-6)


def test_running_sums(agree, draw):
    for shape in [*SHAPES, (300001,)]:
        for axis in range(len(shape)):
            for backwards in False, True:
                agree("running_sum", draw(*shape), axis, backwards)


def test_three_operands(agree, draw):
    agree("prelu_grad", draw(2, 19, 5), draw(2, 19, 5), draw(19, 1))


def test_result_keeps_the_memory_order(build, draw):
    x = draw(2, 4, 5, 3, plain=True).transpose(0, 3, 1, 2)
    repeated = np.broadcast_to(draw(2, 3, 1, 1), x.shape)
    assert build.relu(x).strides == build.multiply(repeated, x).strides == x.strides
    assert build.empty_like(x, (1, 7, 2, 2)).transpose(0, 2, 3, 1).flags.c_contiguous
    assert build.copy(x).flags.c_contiguous


def test_updates_in_place(agree, draw):
    for shape in SHAPES:
        a, b, c, d = (draw(*shape, plain=True) for _ in range(4))
        agree("assign", a, draw(*shape), written=[0])
        agree("add_into", a, draw(*shape), written=[0])
        agree("add_scaled", a, draw(*shape), 0.3, written=[0])
        agree("sgd_update", a, b, 0.1, written=[0])
        agree("momentum_update", a, b, c, 0.1, 0.9, written=[0, 2])
        d *= d
        agree("adam_update", a, b, c, d, 0.9, 0.99, 1e-8, 0.01, 0.999, written=[0, 2, 3])


def test_sums(agree, draw, rng):
    for shape in [*SHAPES, (2000, 1100), (300001,)]:
        for _ in range(4):
            axes = tuple(axis for axis in range(len(shape)) if rng.rand() < 0.6)
            agree("scaled_sum", draw(*shape), axes, 0.5, tolerance=2e-5)


@pytest.mark.parametrize("shape, axes", [((2_000_000, 2), (0,)), ((4_000_000,), (0,))])
def test_error_of_a_sum_does_not_grow(build, shape, axes):
    mean = build.scaled_sum(np.full(shape, 0.1, np.float32), axes, 1 / shape[0])
    np.testing.assert_allclose(mean, 0.1, rtol=1e-6)
