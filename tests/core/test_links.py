"""Link, Chain, ChainList and Sequential."""

import pickle

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L

X = np.ones((2, 3), np.float32)


class Net(kusari.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.second = L.Linear(2, 2)
            self.first = L.Linear(2)
            self.gain = kusari.Parameter(2, (2,))
        self.unregistered = L.Linear(1, 1)
        self.add_persistent("count", 3)
        self.add_persistent("mean", np.zeros(2, np.float32))

    def forward(self, x):
        return self.second(self.first(x)) * self.gain


def paths(link, **options):
    return [path for path, _ in link.namedparams(**options)]


def trained_once():
    net = Net()
    net.cleargrads()
    F.sum(net(X)).backward()
    return net


def test_what_init_scope_registers_is_listed_in_sorted_order():
    net = Net()
    assert paths(net) == ["/gain", "/first/W", "/first/b", "/second/W", "/second/b"]
    assert "/first/W" not in paths(net, include_uninit=False)
    assert [path for path, _ in net.namedlinks()] == ["/", "/first", "/second"]
    assert (net.first.name, net.gain.name, net["first"]) == ("first", "gain", net.first)
    del net.first, net.gain
    assert paths(net) == ["/second/W", "/second/b"]


def test_count_params_warns_until_all_have_a_shape():
    with pytest.warns(UserWarning, match="/first/W"):
        assert Net().count_params() == 10
    assert trained_once().count_params() == 16


def test_mistakes_in_registering():
    class Forgetful(kusari.Chain):
        def __init__(self):
            with self.init_scope():
                pass

    with pytest.raises(RuntimeError, match=r"super\(\).__init__"):
        Forgetful()
    with pytest.raises(AttributeError, match="already"):
        Net().add_link("count", L.Linear(1))
    with pytest.raises(TypeError, match="Only a Link"):
        kusari.ChainList(F.relu)


def test_a_sharing_copy_has_the_same_arrays_and_its_own_gradients():
    net = Net()
    twin = net.copy()
    F.sum(twin(X)).backward()
    assert twin.first.W.array is net.first.W.array and twin.first.W is not net.first.W
    assert np.isfinite(twin.gain.grad).all() and np.isnan(net.gain.grad).all()


@pytest.mark.parametrize("mode, same_values", [("copy", True), ("init", False)])
def test_other_copies_share_nothing(mode, same_values):
    net = trained_once()
    twin = net.copy(mode)
    assert not np.shares_memory(twin.first.W.array, net.first.W.array) and twin.mean is not net.mean
    assert np.array_equal(twin(X).array, net(X).array) == same_values


def test_a_pickled_model_goes_on_working():
    net = trained_once()
    twin = pickle.loads(pickle.dumps(net))
    F.sum(twin(X)).backward()
    np.testing.assert_allclose(twin.first.W.grad, 2 * net.first.W.grad)


def test_copyparams_and_addgrads_fill_lazy_parameters():
    source, target = trained_once(), Net()
    source.count, source.mean[:] = 9, 7
    target.copyparams(source)
    target.cleargrads()
    target.addgrads(source)
    assert np.array_equal(target(X).array, source(X).array)
    assert np.array_equal(target.first.W.grad, source.first.W.grad)
    assert (target.count, target.mean.tolist()) == (9, [7, 7]) and target.mean is not source.mean


def test_a_chain_list_names_its_links_by_position():
    chain = kusari.ChainList(L.Linear(1), L.Linear(2), L.Linear(3))
    chain.insert(-1, L.Linear(4))
    del chain[0]
    assert [(link.name, link.out_size) for link in chain] == [("0", 2), ("1", 4), ("2", 3)]


def test_sequential_unpacks_tuples_and_numbers_only_links():
    model = kusari.Sequential(lambda x: (x, x), F.add, L.Linear(3, 1, initialW=1), F.relu)
    assert model(X).array.tolist() == [[6], [6]]
    assert paths(model) == ["/0/W", "/0/b"]
    model.remove_by_layer_type("Linear")
    assert len(model) == 3 and paths(model) == []


@pytest.mark.parametrize(  # recorded from Chainer 7.8.1; 0 stands for a function
    "layers, stored",
    [
        ([1, 2, 0, 3], [1, 3, 2]),
        ([1, 2, 3, 4, 5], [1, 5, 4, 3, 2]),
        ([0, 1, 2, 3, 0, 4], [1, 2, 4, 3]),
    ],
)
def test_sequential_numbers_its_links_as_chainers_files_do(layers, stored):
    model = kusari.Sequential(*(L.Linear(1, n) if n else F.tanh for n in layers))
    for each in model, model.copy():
        assert [link.out_size for link in each.children()] == stored
        assert [getattr(layer, "out_size", 0) for layer in each] == layers


def test_a_copied_sequential_runs_its_own_links():
    model = kusari.Sequential(L.Linear(3, 3), F.relu).repeat(2).flatten()
    twin = model.copy()
    assert len(twin) == 4 and list(twin.children()) == [twin[0], twin[2]] != [model[0], model[2]]
    assert not np.array_equal(twin[0].W.array, twin[2].W.array)


def test_link_hooks_see_calls_from_the_outside_in():
    seen = []

    class Names(kusari.LinkHook):
        def forward_preprocess(self, call):
            seen.append(call.link.name)

        def forward_postprocess(self, call):
            seen.append(call.out.shape)

    net = Net()
    with Names():
        net(X)
    net.first.add_hook(Names())
    net(X)
    assert seen == [None, "first", (2, 2), "second", (2, 2), (2, 2), "first", (2, 2)]
