"""Recurrent links, embeddings and the CRF, against formulas written out on arrays."""

import copy
import itertools

import numpy as np
import pytest
from scipy.special import expit

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.initializers import Normal
from kusari.utils.type_check import InvalidType
from tests.table.recurrent import run_sequence

N_STEP = [
    getattr(L, f"NStep{both}{kind}")
    for both in ("", "Bi")
    for kind in ("LSTM", "GRU", "RNNTanh", "RNNReLU")
]


@pytest.fixture
def draw(rng):
    return lambda *shape: rng.randn(*shape).astype(np.float32)


def randomized(link, draw):
    for param in link.params():
        param.array[...] = draw(*param.shape)
    return link


def dense(layer, x):
    return x @ layer.W.array.T + (0 if layer.b is None else layer.b.array)


def close(got, wanted):
    np.testing.assert_allclose(kusari.as_array(got), kusari.as_array(wanted), 1e-4, 1e-5)


@pytest.mark.parametrize("kind", N_STEP)
def test_n_step_takes_sequences_in_any_order_and_of_any_length(kind, draw):
    link = kind(2, 3, 5, 0.0, initial_bias=Normal(0.5))
    xs = [draw(length, 3) for length in (2, 0, 4, 1, 4)]
    states = draw(link.n_cells, len(link), len(xs), 5)
    *last, ys = link(*states, xs)
    ws, bs = ([[p.array for p in layer] for layer in lists] for lists in (link.ws, link.bs))
    for b, (x, y) in enumerate(zip(xs, ys, strict=True)):
        close(y, run_sequence(link.cell, link.direction, states[:, :, b], ws, bs, x))
    close(F.stack(last), states)


@pytest.mark.parametrize("kind", N_STEP)
def test_n_step_gradient_is_the_same_by_every_route(kind, draw):
    link = kind(2, 3, 4, 0.0)
    xs = [kusari.Variable(draw(length, 3)) for length in (2, 3, 1)]
    h, *_, ys = link(*[None] * link.n_cells, xs)
    loss, inputs = F.sum(h * h) + F.sum(F.square(ys[0])), [*xs, *link.params()]
    fused = kusari.grad([loss], inputs)
    with kusari.using_config("debug", True):
        observed = kusari.grad([loss], inputs)
    recorded = kusari.grad([loss], inputs, enable_double_backprop=True)
    for wanted, *others in zip(fused, observed, recorded, strict=True):
        for other in others:
            close(other, wanted)


def test_n_step_biases_have_gradients_of_their_own(draw):
    link = L.NStepLSTM(1, 3, 4, 0.0)
    link.cleargrads()
    F.sum(link(None, None, [draw(2, 3)])[0]).backward()
    for one, other in itertools.combinations(link.params(), 2):
        assert not np.shares_memory(one.grad, other.grad)


def test_n_step_dropout_acts_between_layers_during_training_alone(draw):
    link, xs = L.NStepGRU(2, 3, 8, 0.5), [draw(6, 3)]
    noisy = link(None, xs)[0].array
    with kusari.using_config("train", False):
        clean = link(None, xs)[0].array
    close(noisy[0], clean[0])
    assert abs(noisy[1] - clean[1]).max() > 1e-2


def test_n_step_copies_use_their_own_parameters():
    link = L.NStepLSTM(1, 2, 2, 0.0)
    for twin in (link.copy(), copy.deepcopy(link)):
        assert twin.ws[0][5] is twin[0].w5 is not link[0].w5


def test_n_step_calls_an_overridden_rnn(draw):
    class Doubled(L.NStepGRU):
        def rnn(self, *args):
            h, ys = F.n_step_gru(*args)
            return h, [2 * y for y in ys]

    link, plain, xs = Doubled(1, 3, 2, 0.0), L.NStepGRU(1, 3, 2, 0.0), [draw(1, 3), draw(3, 3)]
    plain.copyparams(link)
    close(F.concat(link(None, xs)[1], 0), 2 * F.concat(plain(None, xs)[1], 0))


@pytest.mark.parametrize(
    ("state", "shapes", "message"),
    [
        (None, [], "it is empty"),
        (None, [(2, 4)], "in_size=4"),
        (None, [(3,), (3,)], r"pass \[x\]"),
        ((1, 3, 2), [(2, 3)], r"\(1, 1, units\), but has \(1, 3, 2\)"),
        ((1, 1, 7), [(2, 3)], "states of 7 units"),
    ],
)
def test_n_step_errors(state, shapes, message, draw):
    with pytest.raises(InvalidType, match=message):
        L.NStepGRU(1, 3, 2, 0.0)(state and draw(*state), [draw(*shape) for shape in shapes])


def test_lstm_keeps_the_states_of_ended_sequences(draw):
    link = randomized(L.LSTM(3, 2), draw)
    c, h = np.zeros((2, 4, 2))
    for x in (draw(4, 3), draw(2, 3), draw(3, 3)):
        n = len(x)
        a, i, f, o = (dense(link.upward, x) + dense(link.lateral, h[:n])).reshape(n, 2, 4).T
        c[:n] = (np.tanh(a) * expit(i)).T + expit(f).T * c[:n]
        h[:n] = expit(o).T * np.tanh(c[:n])
        close(link(x), h[:n])
        close(link.c, c)
        close(link.h, h)
    with pytest.raises(TypeError, match="reset_state"):
        link(draw(5, 3))
    link.reset_state()
    assert link(draw(5, 3)).shape == (5, 2)


@pytest.mark.parametrize("in_size", [3, None])
def test_lstm_draws_each_quarter_in_turn_and_opens_the_forget_gate(in_size, draw):
    link = L.StatelessLSTM(in_size, 2)
    link(None, None, draw(1, 3))
    stream = np.random.RandomState(0)
    for rows in np.arange(8).reshape(4, 2):
        close(link.lateral.W.array[rows], stream.normal(0, 2**-0.5, (2, 2)))
        close(link.upward.W.array[rows], stream.normal(0, 3**-0.5, (2, 3)))
    assert link.upward.b.array.tolist() == [0, 0, 1, 0] * 2


def test_peephole(draw):
    link = randomized(L.StatefulPeepholeLSTM(3, 2), draw)
    c, h, x = draw(4, 2), draw(4, 2), draw(4, 3)
    link.set_state(c, h)
    gates = dense(link.upward, x) + dense(link.lateral, h)
    a, i, f, o = (gates[:, k::4] for k in range(4))
    c = np.tanh(a) * expit(i + dense(link.peep_i, c)) + expit(f + dense(link.peep_f, c)) * c
    close(link(x), expit(o + dense(link.peep_o, c)) * np.tanh(c))


def test_zoneout_keeps_or_replaces_each_unit(draw):
    link, plain = L.StatefulZoneoutLSTM(3, 50, c_ratio=0, h_ratio=0.3), L.StatelessLSTM(3, 50)
    plain.copyparams(link)
    c, h, x = draw(20, 50), draw(20, 50), draw(20, 3)
    link.set_state(c, h)
    y, (new_c, new_h) = link(x).array, plain(c, h, x)
    kept = np.isclose(y, h, atol=1e-6)
    close(link.c, new_c)
    close(y[~kept], new_h.array[~kept])
    assert 0.25 < kept.mean() < 0.35


def test_gru(draw):
    link, stateless, x = randomized(L.GRU(3, 2), draw), L.StatelessGRU(3, 2), draw(4, 3)
    stateless.copyparams(link)
    h = expit(dense(link.W_z, x)) * np.tanh(dense(link.W, x))
    close(link(x), h)
    r, z = (expit(dense(link[f"W_{g}"], x) + dense(link[f"U_{g}"], h)) for g in "rz")
    close(link(x), (1 - z) * h + z * np.tanh(dense(link.W, x) + dense(link.U, r * h)))
    close(stateless(h, x), link.h)
    with pytest.raises(ValueError, match="StatelessGRU"):
        link(h, x)


def test_mgu(draw):
    link, stateless, x = randomized(L.StatefulMGU(3, 2), draw), L.StatelessMGU(3, 2), draw(4, 3)
    stateless.copyparams(link)
    h = np.zeros((4, 2), np.float32)
    for _ in range(2):
        f = expit(dense(link.W_f, np.hstack([h, x])))
        new = (1 - f) * h + f * np.tanh(dense(link.W_h, np.hstack([f * h, x])))
        close(link(x), new)
        close(stateless(h, x), new)
        h = new


def test_tree_nodes(draw):
    (c1, c2, h1, h2), x = draw(4, 5, 2), draw(5, 3)
    link = randomized(L.ChildSumTreeLSTM(3, 2), draw)
    up = dense(link.W_x, x)
    a, i, o = np.split(up[:, :6] + dense(link.W_h_aio, h1 + h2), 3, 1)
    f1, f2 = (expit(up[:, 6:] + dense(link.W_h_f, h)) for h in (h1, h2))
    c = np.tanh(a) * expit(i) + f1 * c1 + f2 * c2
    close(F.stack(link(c1, c2, h1, h2, x)), [c, expit(o) * np.tanh(c)])
    close(F.stack(link(x)), F.stack(link(None, None, x)))

    link = randomized(L.NaryTreeLSTM(3, 2), draw)
    a, i, o, _, f2 = np.split(dense(link.W_x, x) + dense(link.W_h2, h2), 5, 1)
    c = np.tanh(a) * expit(i) + expit(f2) * c2
    close(F.stack(link(None, c2, None, h2, x)), [c, expit(o) * np.tanh(c)])
    with pytest.raises(ValueError, match="takes 5 arguments"):
        link(c1, h1, x)


def test_embedding_names_an_id_out_of_range():
    link = L.EmbedID(5, 2)
    with pytest.raises(IndexError, match=r"x\[1, 0\] is 37.* 0 to 4"):
        link(np.array([[1], [37]], np.uint8))
    with kusari.using_config("debug", True), pytest.raises(ValueError, match="is -1"):
        link(np.array([-1]))


def test_embedding_gradient_sums_float16_without_stalling():
    W = kusari.Variable(np.zeros((2, 1), np.float16))
    (grad,) = kusari.grad([F.embed_id(np.ones(5000, np.int8), W)], [W])
    assert grad.array.tolist() == [[0], [5000]]


def test_crf_takes_whole_sequences_and_finds_the_best_labels(draw):
    link, xs = L.CRF1d(3, Normal(1)), [draw(length, 3) for length in (2, 4, 1)]
    paths = link.argmax(xs, transpose=True)[1]
    losses = link(xs, paths, "no", transpose=True).array
    for x, path, loss in zip(xs, paths, losses, strict=True):
        every = np.array(list(itertools.product(range(3), repeat=len(x))))
        each = link([np.tile(row, (len(every), 1)) for row in x], list(every.T), "no").array
        assert every[each.argmin()].tolist() == path.tolist()
        close(loss, each.min())
        close(np.exp(-each).sum(), 1)
    with pytest.raises(ValueError, match=r"ys\[1\]\[0\] is -1"):
        link([draw(2, 3), draw(1, 3)], [np.array([0, 1]), np.array([-1])])
