"""A compiled function gives what eager mode would, whatever has changed around it."""

import collections
import contextvars
import copy
import functools
import gc
import os
import pickle
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.compiler.compiled import MOST_PROGRAMS
from tests.compiler.twins import assert_close, inference, replays

SCALE = 1.0


@pytest.fixture
def x(rng):
    return rng.standard_normal((2, 8, 9, 9)).astype("f")


class Net(kusari.Chain):
    gain = 1.0

    def __init__(self):
        super().__init__()
        self.options, self.offset = {"flip": False}, np.zeros(4, "f")
        self.settings = types.SimpleNamespace(slope=0.1)
        with self.init_scope():
            self.conv, self.bn = L.Convolution2D(8, 16, 3, pad=1), L.BatchNormalization(16)
            self.head = kusari.Sequential(L.Linear(16, 4))

    def forward(self, x):
        h = F.leaky_relu(self.bn(self.conv(x)), self.settings.slope)
        y = self.head(F.mean(h, (2, 3))) * self.gain * SCALE + self.offset
        return -y if self.options["flip"] else y


class Doubling(kusari.LinkHook):
    def forward_postprocess(self, args):
        args.out.array[...] *= 2


def warmed(model, *args):
    fast = kusari.compile(model)
    for _ in range(3):
        fast(*args)
    assert replays(fast) == 1, fast.explain()
    return fast


def update(net, x):
    with kusari.force_backprop_mode():
        kusari.optimizers.Adam(0.1).setup(net).update(lambda: F.sum(net(x)))


def replace_layer(net, x):
    del net.conv
    with net.init_scope():
        net.conv = L.Convolution2D(8, 16, 1)


class Negated(L.Convolution2D):
    def forward(self, x):
        return -super().forward(x)


CHANGES = {
    "update": update,
    "one element": lambda net, x: net.conv.W.array.__setitem__((3, 2, 1, 1), 5),
    "new array": lambda net, x: setattr(net.conv.W, "array", net.conv.W.array * 2),
    "array of another shape": lambda net, x: setattr(
        net.conv.W, "array", np.ones((16, 8, 1, 1), "f")
    ),
    "through a view": lambda net, x: net.head[0].W.T.array.fill(1),
    "through a shared copy": lambda net, x: net.copy().conv.W.array.fill(0.1),
    "copyparams": lambda net, x: net.copyparams(Net()),
    "statistics": lambda net, x: net.bn.avg_var.__setitem__(3, 0.01),
    "new statistics": lambda net, x: setattr(net.bn, "avg_mean", np.ones(16, "f")),
    "built-in attribute": lambda net, x: setattr(net.conv, "stride", (2, 2)),
    "attribute": lambda net, x: setattr(net, "gain", 3.0),
    "dict": lambda net, x: net.options.update(flip=True),
    "namespace": lambda net, x: setattr(net.settings, "slope", 0.9),
    "plain array": lambda net, x: net.offset.fill(2),
    "new plain array": lambda net, x: setattr(net, "offset", np.ones((2, 4), "f")),
    "replaced layer": replace_layer,
    "class of a layer": lambda net, x: setattr(net.conv, "__class__", Negated),
    "appended layer": lambda net, x: net.head.append(F.tanh),
    "hook": lambda net, x: net.conv.add_hook(Doubling()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_follows(change, x):
    net = Net()
    with inference():
        fast = warmed(net, x)
        before = fast(x).array
        CHANGES[change](net, x)
        results = [fast(x) for _ in range(4)]
        wanted = net(x)
    assert np.abs(before - wanted.array).max() > 1e-3
    for got in results:
        assert_close(got, wanted)


def test_it_follows_globals_and_classes(x, monkeypatch):
    net = Net()
    with inference():
        fast = warmed(net, x)
        monkeypatch.setitem(globals(), "SCALE", 2.0)
        assert_close(fast(x), net(x))
        monkeypatch.setattr(Net, "gain", -1.0)
        assert_close(fast(x), net(x))


class Holder:
    def __init__(self):
        self.k = 1


def hidden_factors():
    """Yield a name, what reads a factor, and what changes it."""
    ordered, renamed, data = collections.OrderedDict(a=1, b=2), {"a": 1}, bytearray([1])
    yield "order", lambda: next(iter(ordered.values())), lambda: ordered.move_to_end("a")
    yield "key", lambda: renamed.get("a", 2), lambda: renamed.update(b=renamed.pop("a"))
    yield "bytes", lambda: data[0], lambda: data.reverse() or data.insert(0, 2)

    def function():
        return function.k

    function.k = 1
    yield "function", function, lambda: setattr(function, "k", 2)
    optimizer, masked = kusari.optimizers.SGD(1), np.ma.ones(1)
    yield "rate", lambda: optimizer.lr, lambda: setattr(optimizer, "lr", 2)
    yield "subclass", lambda: float(masked[0]), lambda: masked.fill(2)
    held, named, context = Holder(), Holder(), contextvars.ContextVar("k", default=1)
    reference, get = weakref.ref(held), renamed.copy().get
    yield "weak", lambda: reference().k, lambda: setattr(held, "k", 2)
    yield "made name", lambda: getattr(named, chr(107)), lambda: setattr(named, "k", 2)
    yield "context", lambda: context.get(), lambda: context.set(2)
    yield "method", lambda: get("z", 1), lambda: get.__self__.update(z=2)
    yield "environment", lambda: int(os.getenv("K_", 1)), lambda: os.environ.update(K_="2")

    def reloaded(k=1):
        return k

    yield "default", reloaded, lambda: setattr(reloaded, "__defaults__", (2,))
    yield "code", reloaded, lambda: setattr(reloaded, "__code__", (lambda k: k + 1).__code__)
    heir = type("Heir", (type("Base", (), {"j": 1}),), {})()
    yield "override", lambda: heir.j, lambda: setattr(type(heir), "j", 2)
    yield "class", lambda: heir.j, lambda: setattr(heir, "__class__", type("Other", (), {"j": 2}))

    def importing():
        from tests.compiler import twins

        return twins.FACTOR

    yield "import", importing, lambda: setattr(sys.modules["tests.compiler.twins"], "FACTOR", 2)


@pytest.mark.parametrize("name", [name for name, *_ in hidden_factors()])
def test_it_follows_hidden_state_or_runs_eagerly(name, monkeypatch):
    monkeypatch.setenv("K_", "1")
    monkeypatch.setattr("tests.compiler.twins.FACTOR", 1, raising=False)
    read, change = next(pair for found, *pair in hidden_factors() if found == name)
    fast, x = kusari.compile(lambda x: F.relu(x) * read()), np.ones((), "f")
    assert [fast(x).item() for _ in range(4)] == [1] * 4
    change()
    assert fast(x).item() == 2


def test_an_array_that_was_taken_long_ago_is_followed(x):
    net = Net()
    filters = net.conv.W.array[3:5]
    with inference():
        fast = warmed(net, x)
        assert "checksummed" in fast.explain()
        filters *= 3
        del filters
        assert_close(fast(x), net(x))
    assert "checksummed" not in fast.explain()


def test_weights_that_change_at_every_call_are_not_packed_beforehand(x):
    net = Net()
    with inference():
        fast = warmed(net, x)
        for _ in range(8):
            net.conv.W.array[...] *= 1.1
            assert_close(fast(x), net(x))
    assert "fold and pack" not in fast.explain()


def test_what_it_closes_over_is_read_at_each_call(rng):
    link, state = L.Linear(3, 2), {"mask": np.ones((4, 2), "f")}
    xs, t = np.zeros((2, 4, 3), "f"), np.zeros(4, np.int32)

    def loss():
        y = sum(link(x / 2) for x in xs) * state["mask"]
        return F.softmax_cross_entropy(y, t % 2) * (xs > 0).mean((0, 1, 2), keepdims=True)

    fast = warmed(loss)
    for _ in range(3):
        xs[...], t = rng.randn(2, 4, 3), rng.randint(9, size=4).astype(np.int32)
        state["mask"] = rng.rand(4, 2).astype("f")
        assert_close(fast(), loss())
    assert replays(fast) == 4


class Own(kusari.FunctionNode):
    def forward(self, inputs):
        return (inputs[0] * 2,)


def written(x):
    y = np.zeros(3, "f")
    y[...] = x
    return F.tanh(y)


def counted(x, calls=[]):  # noqa: B006
    calls.append(None)
    return F.tanh(x) * (len(calls) > 0)


READS = {
    "array": lambda x: F.tanh(x) * float(F.tanh(x).array.sum() > 0),
    "item": lambda x: F.tanh(x) * F.sum(x).item(),
    "branch": lambda x: F.tanh(x) if x.sum() > 0 else F.sigmoid(x),
    "element": lambda x: F.tanh(x) * (x[0] > 0),
    "asarray": lambda x: F.tanh(x) * (np.asarray(x).sum() > 0),
    "list": lambda x: F.tanh(x) * (max(x.tolist()) > 0),
    "mask": lambda x: F.tanh(x)[x > 0],
    "buffer": lambda x: F.tanh(np.frombuffer(x, "f")),
    "assignment": written,
    "buffer after a read": lambda x: F.tanh(x) * x.max() + np.frombuffer(x, "f"),
    "own function": lambda x: Own().apply((x,))[0],
    "noise": lambda x: F.tanh(x) + np.random.rand(),
    "python's noise": lambda x: F.tanh(x) + random.random(),
    "mask of a dropout": lambda x: F.dropout(x, return_mask=True)[1],
    "indices": lambda x: F.max_pooling_1d(x[None, None], 3, return_indices=True)[1],
    "backward": lambda x: kusari.grad([F.tanh(v := kusari.Variable(x))], [v])[0],
    "side effect": counted,
}


@pytest.mark.parametrize("read", READS)
def test_what_cannot_be_replayed_runs_eagerly(read):
    function = READS[read]
    fast = kusari.compile(function)
    for call, values in enumerate([[1, 2, 3]] * 4 + [[-1, -2, -3], [-3, 5, 1]]):
        results = []
        for each in fast, function:
            np.random.seed(call), random.seed(call)
            results.append(each(np.array(values, "f")))
        assert_close(*results)
        assert type(kusari.as_array(results[0])) is np.ndarray
    assert "run eagerly, because" in fast.explain()


def test_a_generator_of_its_own_draws_at_each_call():
    generator = np.random.default_rng(0)
    fast = kusari.compile(lambda x: F.tanh(x) * (generator.random() < 2) + generator.random())
    assert len({fast(np.zeros((), "f")).item() for _ in range(6)}) == 6


def test_the_shape_of_an_array_may_be_read(x):
    warmed(lambda x: F.reshape(h := F.tanh(x), (h.data.shape[0], -1)), x)


def test_an_array_from_a_long_list_is_followed():
    arrays = [np.zeros(3, "f") for _ in range(2000)]
    fast = warmed(lambda: F.tanh(arrays[5]))
    arrays[5] = np.ones(3, "f")
    assert_close(fast(), F.tanh(arrays[5]))


def test_an_attribute_may_change_at_every_epoch(x):
    net = Net()
    fast = kusari.compile(net)
    with inference():
        for epoch in range(12):
            net.gain = epoch
            for _ in range(30):
                y = fast(x[:1])
    assert "eagerly" not in fast.explain() and y.array.any()


def test_a_counter_counts():
    class Counting(kusari.Link):
        count = 0

        def forward(self, x):
            self.count += 1
            return F.identity(x) * (2 if self.count > 6 else 1)

    fast = kusari.compile(Counting())
    assert [fast(np.ones((), "f")).item() for _ in range(9)] == [1] * 6 + [2] * 3
    assert fast.count == 9


def test_other_arguments_and_settings_are_keys(x):
    def function(x, factor, *, scales):
        return {"y": [F.dropout(x * factor, 0) * scales["a"], kusari.config.train], "x": x}

    fast, v = kusari.compile(function), kusari.Variable(x)
    for factor, train in [(2, True)] * 3 + [(3, True), (2, False), (2.5, True), (2, True)]:
        with kusari.using_config("train", train):
            out = fast(v, factor, scales={"a": x})
        assert out["x"] is v and out["y"][1] is train
        assert_close(out["y"][0].array, x * x * factor)
    assert replays(fast) == 2


def test_one_variable_given_twice_is_not_taken_for_two(x):
    a, b = kusari.Variable(x), kusari.Variable(x + 1)
    fast = warmed(lambda p, q: p * 2 - q, a, a)
    assert_close(fast(a, b).array, x - 1)


def test_layers_can_be_picked_from_it_and_inside_it(x):
    net = Net()
    with inference():
        fast, wanted = warmed(net, x), net.conv(x)
        for _ in range(4):
            assert_close(kusari.pick(fast, "conv")(x), wanted)
        assert_close(warmed(kusari.pick(net, "conv"), x)(x), wanted)


def test_a_partial_and_a_method(x):
    net = Net()
    with inference():
        fast = warmed(functools.partial(net.forward), x)
        net.gain = 4
        assert_close(fast(x), net(x))


def test_results_belong_to_the_caller(x):
    fast = warmed(lambda x: (h := F.relu(x), h.reshape(-1), F.identity(x), np.ones(2)), x)
    first = fast(x)
    wanted = [kusari.as_array(y).copy() for y in first]
    for y in fast(x + 1):
        kusari.as_array(y)[...] = 7
    for y, again, before in zip(first, fast(x), wanted, strict=True):
        assert_close(kusari.as_array(y), before)
        assert_close(kusari.as_array(again), before)


def test_bad_labels_and_ids_still_raise():
    model = L.Classifier(L.EmbedID(5, 3))
    ids, t = np.zeros(2, np.int32), np.zeros(2, np.int32)
    fast = warmed(model, ids, t)
    with pytest.raises(ValueError, match="label 3 is out of range"):
        fast(ids, t + 3)
    with pytest.raises(IndexError):
        fast(ids + 5, t)


def test_an_error_during_a_trace_leaves_the_model_as_it_was(x):
    net = Net()
    with pytest.raises(kusari.utils.type_check.InvalidType):
        kusari.compile(net)(x[:, :3])
    arrays = [net.offset, net.bn.avg_mean, *(p._data[0] for p in net.params())]
    assert {type(array) for array in arrays} == {np.ndarray}


def test_changing_lengths_are_seldom_traced_and_the_cache_is_bounded(rng, monkeypatch):
    fast, traces = kusari.compile(lambda x: F.tanh(x) + 1), []
    trace = fast._trace
    monkeypatch.setattr(fast, "_trace", lambda *args: traces.append(1) or trace(*args))
    for length in rng.randint(1, 1500, 2000):
        fast(np.ones(length, "f"))
    assert len(traces) < 20 and len(fast._sites) <= 512
    for length in np.repeat(np.arange(2000, 2040), 30):
        fast(np.ones(length, "f"))
    assert len(fast._programs) == MOST_PROGRAMS


def test_threads_share_it(rng):
    net, xs = Net(), rng.standard_normal((4, 2, 8, 9, 9)).astype("f")
    with inference():
        wanted = [net(x).array for x in xs]
    fast, errors = kusari.compile(net), []

    def serve(i):
        with inference():
            for rows in [2, 1] * 20:
                errors.append(abs(fast(xs[i][:rows]).array - wanted[i][:rows]).max())

    threads = [threading.Thread(target=serve, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 160 and max(errors) < 1e-5 and replays(fast) > 100


def test_a_compiled_link_is_that_link(x):
    net = Net()
    with inference():
        fast = warmed(net, x)
        assert isinstance(fast, Net) and kusari.compile(fast) is fast
        assert [name for name, _ in fast.namedparams()] == [name for name, _ in net.namedparams()]
        for twin in pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast), fast.copy("copy"):
            twin.conv.W.array[...] = 0
            assert_close(fast(x), net(x))
            assert np.abs(twin(x).array - net(x).array).max() > 1e-3
        outer = kusari.Sequential(fast, F.tanh)
        assert_close(warmed(outer, x)(x), F.tanh(net(x)))


class Static(kusari.Chain):
    def __init__(self, seen):
        super().__init__()
        self.note = kusari.static_code(lambda h: seen.append(h.array.sum()))
        with self.init_scope():
            self.fc = L.Linear(2)

    @kusari.static_graph
    def forward(self, x):
        self.note(h := self.fc(x))
        return F.relu(h)


def test_static_graph_compiles_and_static_code_always_runs(rng):
    seen, wanted = [], []
    model = Static(seen)
    for x in rng.standard_normal((6, 3, 5)).astype("f"):
        assert_close(model(x), F.relu(model.fc(x)))
        wanted.append(model.fc(x).array.sum())
    np.testing.assert_allclose(seen, wanted, atol=1e-5)
    assert replays(model.forward) >= 2
    twin = model.copy("copy")
    twin.fc.W.array[...] = 0
    assert not twin(x).array.any()
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_only_callables_compile():
    with pytest.raises(TypeError, match="takes a link, a method or a function"):
        kusari.compile(Net)
