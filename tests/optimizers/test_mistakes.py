import warnings

import numpy as np
import pytest

import kusari
import kusari.links as L
from kusari import optimizers


def net():
    model = kusari.Chain(first=L.Linear(1, 1, initialW=0), second=L.Linear(1, 1))
    model.cleargrads()
    return model


def warnings_of(model):
    optimizer = optimizers.SGD(1).setup(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        optimizer.update()
        optimizer.update()
    assert all(warning.filename == __file__ for warning in caught)
    return [str(warning.message) for warning in caught]


def test_a_forgotten_cleargrads():
    (message,) = warnings_of(L.Linear(1, 1))
    assert "/W" in message and "cleargrads()" in message


def test_a_forgotten_cleargrads_without_an_optimizer():
    w = kusari.Parameter(0, (1,))
    w.update_rule = optimizers.SGDRule()
    with pytest.warns(UserWarning, match="never cleared"):
        w.update()


def test_a_tied_parameter_is_updated_twice_as_in_chainer():
    model = net()
    model.second.W = model.first.W
    model.first.W.grad = np.ones((1, 1), np.float32)
    (message,) = warnings_of(model)
    assert "/second/W is /first/W" in message
    assert model.first.W.array == -4


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: [x], lambda x: {"k": x}, lambda x: x.W, kusari.Sequential]
)
def test_a_link_outside_init_scope(wrap):
    model = net()
    model.second.stray = wrap(L.Linear(1, 1))
    (message,) = warnings_of(model)
    assert "/second/stray" in message and "init_scope" in message


def test_no_false_alarms():
    model, other = net(), net()
    optimizers.Adam().setup(other)
    model.alias, model.ordered = model.first, [model.second, model.first]
    model.tied, model.shared = model.first.W, model.first.copy("share")
    model.trained_elsewhere, model.without_parameters = other, kusari.Chain()
    model.first.owner = model
    assert warnings_of(model) == []
    model.second.cleargrads()
    part = net()
    part.first.owner = part
    assert warnings_of(part.first) == []
