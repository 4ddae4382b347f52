"""`freeze`, and the backward pass that `disable_update` postpones."""

import copy
import pickle

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import optimizer_hooks, optimizers
from kusari.functions.connection.convolution import Convolution2DFunction
from kusari.graph import GraphLink, capture
from kusari.serializers import DictionarySerializer

T = np.int32([0, 1, 1, 0])


class Net(kusari.Chain):
    def __init__(self):
        np.random.seed(0)
        trunk = kusari.Sequential(L.Convolution2D(2, 3, 3), L.BatchNormalization(3), F.tanh)
        super().__init__(trunk=trunk, head=L.Linear(12, 2))

    def forward(self, x):
        return F.softmax_cross_entropy(self.head(self.trunk(x)), T)


def batch():
    return np.random.RandomState(1).randn(4, 2, 4, 4).astype("f")


def state(link):
    serializer = DictionarySerializer()
    serializer.save(link)
    return {key: value.tolist() for key, value in serializer.target.items()}


@pytest.fixture
def trunk_passes(monkeypatch):
    calls, vjp = [], Convolution2DFunction.vjp
    monkeypatch.setattr(Convolution2DFunction, "vjp", lambda *args: calls.append(1) or vjp(*args))
    return calls


@pytest.mark.parametrize("when", ["before", "after", "after a step"])
def test_a_frozen_link_stays_whatever_the_optimizer_does(when, trunk_passes):
    model = Net()
    if when == "before":
        model.trunk.freeze()
    optimizer = optimizers.AdamW(0.1, weight_decay=0.5).setup(model)
    optimizer.add_hook(optimizer_hooks.WeightDecay(0.1))
    optimizer.add_hook(optimizer_hooks.GradientClipping(1))
    if when == "after a step":
        optimizer.update(model, batch())
        trunk_passes.clear()
    if when != "before":
        model.trunk.freeze()
    trunk, head = state(model.trunk), state(model.head)
    for _ in range(2):
        optimizer.update(model, batch())
        optimizer.setup(model)
    assert state(model.trunk) == trunk and state(model.head) != head
    assert not trunk_passes and model.trunk[0].W.grad is None
    model.unfreeze()
    optimizer.update(model, batch())
    assert [key for key, value in state(model.trunk).items() if value == trunk[key]] == ["1/N"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.BatchNormalization(2),
        lambda: L.BatchRenormalization(2),
        lambda: L.DecorrelatedBatchNormalization(2, 1),
        lambda: L.Convolution2D(2, 2, 1).add_hook(kusari.link_hooks.SpectralNormalization()),
        lambda: GraphLink(capture(L.BatchNormalization(2), batch(), train=True)),
    ],
)
def test_frozen_statistics_stay_and_serve(make):
    link = make()
    link(batch())
    before = state(link.freeze())
    y = link(batch())
    np.testing.assert_allclose(link(batch()[:1]).array, y.array[:1], atol=1e-6)
    assert state(link) == before


def test_copies_stay_frozen_and_one_parameter_can_be_let_go():
    frozen = Net().freeze()
    for model in frozen.copy(), copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen)):
        before = state(model)
        model.head.b.requires_grad = True
        optimizers.SGD().setup(model).update(model, batch())
        assert [key for key, value in state(model).items() if value != before[key]] == ["head/b"]


def test_unfreeze_leaves_alone_what_never_needed_a_gradient():
    link = L.Linear(2, 2)
    link.b.requires_grad = False
    link.freeze().freeze().unfreeze()
    assert (link.W.requires_grad, link.b.requires_grad) == (True, False)


def gradients(program, postponed):
    """Run a program on a model with a disabled trunk. Debug mode postpones nothing."""
    model = Net()
    optimizer = optimizers.MomentumSGD(0.1).setup(model)
    model.trunk.disable_update()
    model.cleargrads()
    with kusari.using_config("debug", not postponed):
        program(model, optimizer)
    return [x for param in model.params() for x in (param.grad, param.array)]


def with_hooks(*hooks):
    def program(model, optimizer):
        for hook in hooks:
            optimizer.add_hook(hook)
        for _ in range(2):
            optimizer.update(model, batch())

    return program


def unchained_and_overwritten(model, optimizer):
    loss = model(x := batch())
    loss.backward()
    loss.unchain_backward()
    x[...] = 0
    optimizer.update()


def accumulated(model, optimizer):
    model(batch()).backward()
    (model(-batch()) + F.sum(model.trunk[0].W * F.sum(model.head.b + 1))).backward()


def thawed_before_the_update(model, optimizer):
    model(batch()).backward()
    model.enable_update()
    optimizer.update()


def partly_replaced(model, optimizer):
    model(batch()).backward()
    model.trunk[0].W.grad = np.ones((3, 2, 3, 3), "f")
    model.trunk[0].b.requires_grad = False


DECAY = optimizer_hooks.WeightDecay(0.5)


@pytest.mark.parametrize(
    "program",
    [
        with_hooks(),
        with_hooks(DECAY),
        with_hooks(DECAY, optimizer_hooks.GradientClipping(0.1)),
        unchained_and_overwritten,
        accumulated,
        thawed_before_the_update,
        partly_replaced,
    ],
)
def test_postponing_changes_no_gradient_and_no_weight(program):
    for got, wanted in zip(gradients(program, True), gradients(program, False), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6, strict=True)


def test_a_disabled_trunk_costs_a_backward_pass_only_once_its_gradient_is_read(trunk_passes):
    model = Net()
    model.trunk.disable_update()
    optimizer = optimizers.Adam().setup(model)
    optimizer.add_hook(DECAY)
    optimizer.update(model, batch())
    model.cleargrads()
    model(batch()).backward()
    optimizer.update()
    assert not trunk_passes
    assert model.trunk[0].W.grad.any() and model.trunk[1].beta.grad.any()
    assert len(trunk_passes) == 1
    x = kusari.Variable(batch())
    optimizer.update(model, x)
    assert len(trunk_passes) == 2 and x.grad.any()


def test_a_trunk_outside_the_optimizer_costs_one_backward_pass_at_most(trunk_passes):
    model = Net()
    optimizer = optimizers.SGD().setup(model.head)
    for _ in range(3):
        optimizer.update(model, batch())
    assert len(trunk_passes) <= 1 and np.isnan(model.trunk[0].W.grad).all()


def test_a_users_function_in_a_disabled_trunk_is_still_called():
    class Noting(kusari.Function):
        def forward(self, inputs):
            return inputs

        def backward(self, inputs, grads):
            calls.append(1)
            return grads

    calls, model = [], Net()
    model.trunk.insert(1, lambda x: Noting()(x))
    model.trunk.disable_update()
    optimizers.SGD().setup(model).update(model, batch())
    assert calls == [1]


def test_a_compiled_model_follows_a_freeze():
    model = Net()
    compiled, optimizer = kusari.compile(model), optimizers.SGD().setup(model)
    for is_frozen in False, True, False:
        before = state(model.trunk.freeze() if is_frozen else model.trunk.unfreeze())
        for _ in range(3):
            optimizer.update(compiled, batch())
        assert (state(model.trunk) == before) == is_frozen
