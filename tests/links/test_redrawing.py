import numpy as np
import pytest

import kusari
import kusari.links as L
from kusari import initializers

pytestmark = pytest.mark.filterwarnings("error")

LINKS = [
    lambda: L.LSTM(4, 4),
    lambda: L.StatelessLSTM(4, 4, bias_init=3, lateral_init=initializers.Orthogonal()),
    lambda: kusari.Sequential(L.LSTM(4, 4)),
    lambda: L.StatefulPeepholeLSTM(4, 4),
    lambda: L.StatefulZoneoutLSTM(4, 4),
    lambda: L.GRU(4, 4),
    lambda: L.StatefulMGU(4, 4),
    lambda: L.NStepBiLSTM(1, 4, 4, 0),
    lambda: L.ChildSumTreeLSTM(4, 4),
    lambda: L.NaryTreeLSTM(4, 4),
    lambda: L.Bilinear(4, 4, 4),
    lambda: L.Highway(4),
    lambda: L.Maxout(4, 4, 2),
    lambda: L.EmbedID(4, 4),
    lambda: L.Convolution2D(4, 4, 3),
    lambda: L.InceptionBN(4, 4, 4, 4, 4, 4, "max", 4),
    lambda: L.BatchNormalization(4, initial_gamma=2),
    lambda: L.CRF1d(4),
    lambda: L.PReLU(),
]


@pytest.mark.parametrize("make", LINKS)
def test_what_a_new_link_draws_is_drawn_again_and_the_rest_is_the_same(make):
    np.random.seed(0)
    first, second = make(), make()
    for a, b, c in zip(first.params(), second.params(), first.copy("init").params(), strict=True):
        assert np.array_equal(a.array == b.array, a.array == c.array)
        assert c.array.std() == pytest.approx(a.array.std(), rel=0.7)


@pytest.mark.parametrize("in_size", [4, None])
@pytest.mark.parametrize("rng", [np.random.RandomState, np.random.default_rng])
@pytest.mark.parametrize("kind, option", [(L.Linear, "initialW"), (L.LSTM, "upward_init")])
def test_copies_under_a_seeded_initializer_differ_and_repeat(kind, option, rng, in_size):
    def weights():
        model = kind(in_size, 4, **{option: initializers.Normal(rng=rng(0))}).repeat(3)
        model(np.ones((1, 4), np.float32))
        return [getattr(layer, "upward", layer).W.array.tobytes() for layer in model]

    assert weights() == weights() and len(set(weights())) == 3


def test_a_copy_keeps_its_dtype():
    with kusari.using_config("dtype", np.float64):
        link = L.LSTM(2, 2)
    assert {param.dtype for param in link.copy("init").params()} == {np.dtype(np.float64)}


def test_a_parameter_that_was_filled_by_hand_does_not_become_nan():
    link = kusari.Link(W=(2,))
    link.W.array[...] = [1, 2]
    with pytest.warns(UserWarning, match="no initializer to draw /W"):
        assert link.copy("init").W.array.tolist() == [1, 2]
