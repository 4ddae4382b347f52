import io
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import function_hooks, link_hooks, serializers
from kusari.autograd.hook_table import thread_hooks
from kusari.link_hooks import SpectralNormalization, WeightStandardization

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Log(kusari.LinkHook):
    def __init__(self, name="log", **actions):
        self.name, self.actions, self.events = name, actions, []

    def note(self, event, detail):
        self.events.append(event)
        self.actions.get(event, lambda _: None)(detail)

    def added(self, link):
        self.note("added", link)

    def deleted(self, link):
        self.note("deleted", link)

    def forward_preprocess(self, args):
        self.note("pre", args)

    def forward_postprocess(self, args):
        self.note("post", args)


def fail(_):
    raise RuntimeError("on purpose")


@pytest.fixture(autouse=True)
def _no_hook_remains():
    yield
    assert not thread_hooks.links


def test_hooks_see_the_call_in_their_own_thread_only():
    link, seen = L.Linear(3, 2), []
    with Log(post=seen.append):
        other = threading.Thread(target=link, args=(X,))
        other.start()
        other.join()
        y = link(X, n_batch_axes=1)
        with pytest.raises(KeyError), Log():
            pass
    (call,) = seen
    assert call.link is link and call.args[0] is X and call.out is y
    assert (call.forward_name, call.kwargs) == ("forward", {"n_batch_axes": 1})


def test_a_mixins_call_takes_precedence_and_is_hooked():
    class Mixin:
        def __call__(self, x):
            return "mixin"

    class Mixed(kusari.Link, Mixin):
        forward = fail

    hook = Log()
    assert Mixed()(1) == Mixed().add_hook(hook)(1) == "mixin"
    assert hook.events == ["added", "pre", "post"]


def test_a_hook_that_could_never_run_is_warned_of():
    class Direct(kusari.Link):
        def __call__(self, x):
            return x

    with pytest.warns(UserWarning, match="Direct defines __call__"):
        Direct().add_hook(Log())


def test_registration_replaces_and_only_warns(caplog):
    first, second = Log(), Log()
    assert link_hooks.add_linkhook(first, "my/") is first
    link_hooks.add_linkhook(second, "my/")
    assert thread_hooks.links == {"my/log": second} and first.events == ["added", "deleted"]
    link_hooks.delete_linkhook(second, logger=logging.getLogger("mine"))
    link_hooks.delete_linkhook(second, "my/")
    assert [record.name for record in caplog.records] == ["kusari.link_hooks", "mine"]
    assert second.events == ["added", "deleted"]


def test_hooks_may_add_and_remove_hooks():
    link, late = L.Linear(3, 2), Log("late")
    link.add_hook(Log("once", pre=lambda _: (link.delete_hook("once"), link.add_hook(late))))
    with Log(post=lambda _: link_hooks.delete_linkhook(outer)) as outer:
        link(X)
        link(X)
    assert late.events == ["added", "pre", "post"]
    assert outer.events == ["added", "pre", "post", "deleted"]


def test_a_failing_added_or_deleted_leaves_no_entry():
    link = L.Linear(3, 2).add_hook(Log(deleted=fail))
    for attempt in (
        lambda: link.delete_hook("log"),
        lambda: link.add_hook(Log(added=fail)),
        lambda: link_hooks.add_linkhook(Log(added=fail)),
        lambda: link_hooks.delete_linkhook(link_hooks.add_linkhook(Log(deleted=fail))),
    ):
        with pytest.raises(RuntimeError, match="on purpose"):
            attempt()
        assert not link.local_link_hooks and not thread_hooks.links


@pytest.mark.parametrize("where", ["pre", "forward", "post"])
def test_stacked_weight_hooks_give_the_parameter_back_after_an_error(where):
    link = L.Linear(3, 2).add_hook(SpectralNormalization()).add_hook(WeightStandardization())
    weight, u = link.W, link.W_u.copy()
    with pytest.raises((RuntimeError, kusari.utils.type_check.InvalidType)):
        link.add_hook(Log(**{where: fail}))(X[:, :2] if where == "forward" else X)
    assert link.W is weight
    assert (link.W_u == u).all() == (where != "post")


@pytest.mark.parametrize("in_size", [3, None])
def test_spectral_normalization_gives_chainers_numbers(in_size):
    link = L.Linear(in_size, 2).add_hook(SpectralNormalization(use_gamma=True))
    np.testing.assert_allclose(link(X).array[1], [9.75565, 7.703], rtol=1e-5)
    with kusari.using_config("train", False):
        np.testing.assert_allclose(link(X).array[1], [6.99386, 5.52231], rtol=1e-5)
    np.testing.assert_allclose(link.W_u, [0.85165, 0.52411], rtol=1e-5)
    link.delete_hook("SpectralNormalization")
    assert not hasattr(link, "W_u") and [name for name, _ in link.namedparams()] == ["/W", "/b"]


def test_spectral_normalization_converges_to_the_largest_singular_value(rng):
    W = rng.randn(3, 4, 1, 1).astype("f")
    link = L.Deconvolution2D(3, 4, 1, initialW=W).add_hook(SpectralNormalization(99, factor=2))
    y = link(np.eye(3, dtype="f")[..., None, None])
    link.cleargrads()
    F.sum(y).backward()
    left, values, right = np.linalg.svd(W[..., 0, 0])
    wanted = 2 / values[0] - 2 * W.sum() / values[0] ** 2 * np.outer(left[:, 0], right[0])
    assert link.W_u.shape == (4,)
    np.testing.assert_allclose(y.array, 2 * W / values[0], atol=1e-4)
    np.testing.assert_allclose(link.W.grad[..., 0, 0], wanted, atol=1e-4)


def test_spectral_normalization_of_zeros_is_zero_and_recovers():
    link = L.Linear(3, 2, initialW=0).add_hook(SpectralNormalization())
    assert not link(X).array.any()
    link.W.array[...] = 1
    np.testing.assert_allclose(link(X).array[0], 3 / 6**0.5, rtol=1e-4)


def test_a_lazy_normalized_layer_resumes(tmp_path):
    first, second = (L.Linear(2).add_hook(SpectralNormalization(use_gamma=True)) for _ in "12")
    first(X)
    serializers.save_npz(tmp_path / "link", first)
    serializers.load_npz(tmp_path / "link", second)
    np.testing.assert_array_equal(first(X).array, second(X).array)


def test_threads_can_share_a_link_with_a_weight_hook():
    link = L.Linear(3, 2).add_hook(WeightStandardization(eps=0.1))
    weight, W = link.W, link.W.array
    wanted = X @ ((W - W.mean(1, keepdims=True)) / np.sqrt(W.var(1, keepdims=True) + 0.1)).T
    link.add_hook(Log(pre=lambda _: threading.Event().wait(0.001)))
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(link, [X] * 20):
            np.testing.assert_allclose(y.array, wanted, rtol=1e-5)
    assert link.W is weight


@pytest.mark.parametrize("timing", ["pre", "post"])
def test_a_monitor_keeps_or_replaces(timing):
    model = kusari.Sequential(L.Linear(3, 3, initialW=np.eye(3)), L.Linear(3, 1, initialW=2))
    with link_hooks.VariableMonitor(model[0], timing) as monitor:
        (slope,) = kusari.grad([model(X)], [monitor.variable])
    assert (monitor.variable.array == X).all() and (slope.array == 2).all()
    model[0].add_hook(link_hooks.VariableMonitor(timing=timing, replace=lambda h: h * 0 + 1))
    assert (model(X).array == 6).all()


def test_the_first_nan_is_traced_to_its_layer():
    model = kusari.Sequential(*(L.Linear(3, 3) for _ in range(3)))
    model[1].b.array[0] = np.nan
    with link_hooks.NaNFinder() as finder:
        with pytest.raises(FloatingPointError, match=r"output of /2 \(Linear\).*'/b'"):
            model(X)
        assert finder.link is model[1]
        with pytest.raises(FloatingPointError, match="input of Sequential"):
            model(X * np.nan)


def test_timers_count_nested_calls_once_and_survive_errors():
    model = kusari.Sequential(L.Linear(3, 2), L.Linear(2, 2))
    with link_hooks.TimerHook() as links, function_hooks.TimerHook() as functions:
        with pytest.raises(kusari.utils.type_check.InvalidType):
            model(X[:, :1])
        F.sum(model(X)).backward()
    assert [name for name, _ in links.call_history] == ["Linear", "Linear", "Sequential"]
    assert links.total_time() == links.summary()["Sequential"]["elapsed_time"]
    assert functions.summary()["LinearFunction"]["occurrence"] == 4
    assert 0 < functions.total_time() < sum(seconds for _, seconds in functions.call_history)
    links.print_report("ms", text := io.StringIO())
    assert text.getvalue().split()[:4] == ["LinkName", "ElapsedTime", "Occurrence", "Linear"]


def test_the_print_hook_shows_both_passes(capsys):
    with function_hooks.PrintHook():
        F.sum(F.relu(kusari.Variable(X))).backward()
    text = capsys.readouterr().out
    assert text.count("function\tReLU\n") == 2 and "output gradient" in text and "(2, 3)" in text
