"""Tools see every link run, however its class came by ``__call__``, and change no class."""

import abc
import copy
import inspect
import pickle

import numpy as np
import pytest

import kusari
import kusari.links as L
from kusari.autograd.hook_table import thread_hooks
from kusari.graph import trace

X = np.ones((2, 3), np.float32)


def doubled(self, x):
    return self.g * x


class Gain(kusari.Link):
    def __init__(self):
        super().__init__()
        self.add_param("g", (), initializer=2)


class Mixin:
    __call__ = doubled


class Own(Gain):
    __call__ = doubled


class MixedBefore(Mixin, Gain):
    pass


class MixedAfter(Gain, Mixin):
    pass


class ThroughLink(Gain):
    forward = doubled

    def __call__(self, x):
        return super().__call__(x / 4) * 4


class Late(Gain):
    pass


Late.__call__ = doubled


@pytest.mark.parametrize("kind", [Own, MixedBefore, MixedAfter, ThroughLink, Late])
def test_each_call_is_seen_once(kind):
    model = pickle.loads(pickle.dumps(kusari.Sequential(kind(), L.Linear(3, 1))))
    np.testing.assert_array_equal(kusari.pick(copy.deepcopy(model), "0")(X).array, 2 * X)
    assert [row.calls for row in kusari.summary(model, X).rows] == [1, 1]


def test_an_own_call_is_handed_out_as_it_is():
    assert Own.__call__ is MixedBefore.__call__ is doubled
    assert Own().__call__.__func__ is doubled
    assert list(inspect.signature(Own()).parameters) == ["x"]


def test_an_abstract_call_stays_abstract():
    class Base(kusari.Link, abc.ABC):
        @abc.abstractmethod
        def __call__(self, x): ...

    with pytest.raises(TypeError, match="abstract"):
        Base()


def test_a_trace_finds_the_weights_of_a_link_outside_the_model():
    stray = Own()
    graph, _ = trace(lambda x: stray(x), X)
    assert [value.parameter is stray.g for value in graph.stored] == [True]


def test_an_interrupt_leaves_nothing_watching():
    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kusari.pick(kusari.Sequential(interrupt, Own()), "0")(X)
    assert not thread_hooks.watchers
