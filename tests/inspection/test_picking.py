import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L

X = np.arange(6, dtype=np.float32).reshape(2, 3) / 5


@pytest.fixture
def chain():
    model = L.PickableSequentialChain()
    with model.init_scope():
        model.z = L.Linear(3, 4)
        model.act = F.tanh
        model.a = L.Linear(4, 2)
    return model


def test_layers_run_in_order_up_to_the_last_pick(chain):
    h = np.tanh(X @ chain.z.W.array.T)
    assert chain.layer_names == ["z", "act", "a"] and chain.pick is None
    np.testing.assert_allclose(chain(X).array, h @ chain.a.W.array.T, rtol=1e-5)
    chain.a = lambda x: 1 / 0
    chain.pick = "act"
    np.testing.assert_allclose(chain(X).array, h, rtol=1e-5)
    chain.pick = (name for name in ["act", "z"])
    assert chain.pick == ("act", "z")
    for _ in range(2):
        after, before = chain(X)
        np.testing.assert_allclose(after.array, np.tanh(before.array), rtol=1e-5)
    chain.pick = ["z"]
    assert isinstance(chain(X), tuple)


def test_picks_are_checked_and_protected(chain):
    chain.pick = "act"
    with pytest.raises(ValueError, match=r"\['z', 'act', 'a'\]"):
        chain.pick = ["z", "nope"]
    with pytest.raises(AttributeError, match="picked"):
        del chain.act
    chain.remove_unused()
    assert chain.layer_names == ["z", "act"] and not hasattr(chain, "a")
    assert [path for path, _ in chain.namedparams()] == ["/z/W", "/z/b"]


def test_a_reassigned_layer_keeps_its_place_and_runs_once(chain):
    calls = []
    with chain.init_scope():
        chain.z = lambda x: calls.append(1) or x
    chain.act = L.Linear(3, 4)
    assert chain(X).shape == (2, 2) and calls == [1]
    assert chain.layer_names == ["z", "act", "a"]
    assert [path for path, _ in chain.namedlinks(True)] == ["/a", "/act"]


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        lambda chain: chain.copy("share"),
        lambda chain: chain.copy("init"),
        lambda chain: pickle.loads(pickle.dumps(chain)),
    ],
)
def test_copies_have_their_own_layer_names(chain, duplicate):
    twin = duplicate(chain)
    twin.pick = "z"
    twin.remove_unused()
    assert chain.layer_names == ["z", "act", "a"] and chain.pick is None
    assert len(list(chain.params())) == 4 and twin(X).shape == (2, 4)


def test_link_hooks_see_the_chain_itself(chain):
    with kusari.link_hooks.VariableMonitor(chain) as monitor:
        assert chain(X) is monitor.variable


class Block(kusari.Chain):
    def __init__(self):
        super().__init__(fc=L.Linear(3, 3))

    def __call__(self, x):
        try:
            return x + self.fc(x)
        except Exception:
            return None


class Doubled(Block):
    def __call__(self, x):
        return 2 * super().__call__(x)


class Net(kusari.Chain):
    def __init__(self):
        super().__init__(first=Block(), again=Doubled(), head=L.Linear(3, 2), spare=L.Linear(1, 1))
        self.n_finished = 0

    def __call__(self, x, scale=1):
        y = self.head(self.again(self.again(self.first(x * scale))))
        self.n_finished += 1
        return y


def test_any_model_is_picked_only_as_far_as_needed_and_keeps_gradients():
    net, methods = Net(), (dict(vars(Block)), dict(vars(L.Linear)))
    again, inner, first = kusari.pick(net, ["/again", "first/fc", "first"])(X, scale=2)
    np.testing.assert_array_equal(inner.array, net.first.fc(2 * X).array)
    np.testing.assert_array_equal(again.array, net.again(first).array)
    assert isinstance(kusari.pick(net, "first/fc")(X), kusari.Variable)
    assert net.n_finished == 0 and methods == (vars(Block), vars(L.Linear))
    net.cleargrads()
    F.sum(inner).backward()
    assert (net.first.fc.b.grad == 2).all() and net.head.W.grad is None


def test_a_repeated_layer_gives_its_first_call_unless_numbered():
    net = Net()
    one, two = kusari.pick(net, ("again", "again#2"))(X)
    np.testing.assert_array_equal(two.array, net.again(one).array)
    with pytest.raises(RuntimeError, match="ran 2 time"):
        kusari.pick(net, "again#3")(X)


def test_wrong_paths_are_explained():
    with pytest.raises(ValueError, match=r"Did you mean \['/first/fc'"):
        kusari.pick(Net(), "frist/fc")
    with pytest.raises(RuntimeError, match="did not call 'spare'"):
        kusari.pick(Net(), "spare")(X)


def test_functions_in_a_pickable_chain_are_picked_too(chain):
    after, before = kusari.pick(kusari.Sequential(chain), ["0/act", "0/z"])(X)
    np.testing.assert_allclose(after.array, np.tanh(before.array), rtol=1e-5)


def test_pickers_nest_and_leave_other_threads_alone():
    net, shapes = Net(), []

    def elsewhere(x):
        thread = threading.Thread(target=lambda: shapes.append(net(X).shape))
        thread.start()
        thread.join()
        return x

    outer = kusari.Chain(net=net)
    outer.forward = lambda x: kusari.pick(net, "head")(elsewhere(x))
    assert kusari.pick(outer, "net/first")(X).shape == (2, 3) and shapes == [(2, 2)]


def test_a_picked_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        output = weakref.ref(kusari.pick(Net(), "first")(X))
        assert output() is None
    finally:
        gc.enable()


def test_a_summary_counts_shapes_parameters_and_products():
    model = L.PickableSequentialChain()
    with model.init_scope():
        model.conv = L.Convolution2D(None, 6, 3, groups=2)
        model.bn = L.BatchNormalization(6)
        model.up = L.Deconvolution2D(6, 1, 2, stride=2, nobias=True)
        model.mix = lambda x: F.matmul(x, x)
        model.fc = L.Linear(3)
        model.net = Net()
    table = kusari.summary(model, np.ones((5, 4, 6, 6), np.float32), depth=2)
    rows = {row.path: (row.output_shapes, row.parameters, row.multiply_adds) for row in table.rows}
    assert list(rows.items()) == [
        ("/conv", (((5, 6, 4, 4),), 6 * 18 + 6, 5 * 6 * 16 * 18)),
        ("/bn", (((5, 6, 4, 4),), 12, 0)),
        ("/up", (((5, 1, 8, 8),), 24, 5 * 16 * 24)),
        ("/mix", (((5, 1, 8, 8),), 0, 5 * 8**3)),
        ("/fc", (((5, 3),), 195, 5 * 192)),
        ("/net", (((5, 2),), 34, 5 * 33)),
        ("/net/first", (((5, 3),), 12, 45)),
        ("/net/again", (((5, 3),), 12, 90)),
        ("/net/head", (((5, 2),), 8, 30)),
        ("/net/spare", ((), 2, 0)),
    ]
    assert table.total.parameters == model.count_params() and table.total.seconds > 0
    assert not model.bn.avg_mean.any()
    assert "net/again (2 calls)" in str(table) and "8,640" in str(table)
    assert "&lt;lambda&gt;" in table._repr_html_()


def test_a_summary_covers_recurrent_layers_and_keeps_their_state():
    lstm = L.LSTM(3, 4)
    kusari.summary(lstm, X)
    assert lstm.h is None and lstm.c is None
    total = kusari.summary(L.NStepGRU(1, 3, 4, 0.0), None, [X, X[:1]]).total
    assert total.multiply_adds == 3 * 3 * (3 * 4 + 4 * 4)
