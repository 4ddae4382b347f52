"""An update between the forward and the backward pass gives Chainer's gradient, and a warning."""

import warnings

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L

pytestmark = pytest.mark.filterwarnings("error")


def players(dtype=np.float32):
    with kusari.using_config("dtype", dtype):
        generator = L.Linear(1, 1, nobias=True, initialW=2)
        critic = kusari.Sequential(*[L.Linear(1, 1, nobias=True, initialW=1) for _ in range(2)])
    return generator, critic, kusari.optimizers.SGD(0.25).setup(critic), np.ones((1, 1), dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("recorded", [False, True])
def test_the_new_weights_count_and_it_is_said_once(dtype, recorded):
    generator, critic, optimizer, x = players(dtype)

    def step():
        score = F.sum(critic(generator(x)))
        optimizer.update(lambda: score)
        generator.cleargrads()
        score.backward(enable_double_backprop=recorded)
        return generator.W.grad.item()

    with pytest.warns(RuntimeWarning, match="W of Linear.* was updated between") as caught:
        assert step() == (1 - 0.25 * 2) ** 2
    assert [each.filename for each in caught] == [__file__]
    step()


@pytest.mark.parametrize("use", [lambda W, x: F.matmul(x, W.T), lambda W, x: W**2])
def test_views_and_powers_of_a_weight(use):
    _, critic, optimizer, x = players()
    y = F.sum(use(critic[0].W, kusari.Variable(x)))
    optimizer.update(lambda: y)
    with pytest.warns(RuntimeWarning, match="updated between"):
        y.backward()


def test_a_fresh_forward_pass_is_right():
    generator, critic, optimizer, x = players()
    other = kusari.optimizers.SGD().setup(generator)
    for _ in range(3):
        fake = generator(x)
        optimizer.update(lambda fake=fake: F.sum(critic(fake.array)))
        other.update(lambda fake=fake: F.sum(critic(fake)))


def test_a_weight_that_no_wanted_gradient_uses_is_right():
    layer, x = L.Linear(1, 1), np.ones((1, 1), np.float32)
    y = F.sum(layer(x))
    optimizer = kusari.optimizers.SGD().setup(layer)
    for _ in range(2):
        optimizer.update(lambda: y)


def test_frozen_weights_are_right():
    generator, critic, optimizer, x = players()
    critic.disable_update()
    score = F.sum(critic(generator(x)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        optimizer.update(lambda: score)
    score.backward()
