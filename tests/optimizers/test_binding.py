import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import optimizer_hooks, optimizers, serializers
from kusari.serializers.entries import entries_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def unit():
    return L.Linear(1, 1, nobias=True, initialW=1)


def net():
    return kusari.Chain(a=unit(), b=unit())


def pull(optimizer, *links):
    """Take a step in which each weight of `links` has the gradient 1."""
    params = [param for link in links or [optimizer.target] for param in link.params()]
    optimizer.update(lambda: sum(F.sum(param) for param in params))


def weights(model):
    return [param.item() for param in model.params()]


@pytest.mark.parametrize("make", [lambda _: unit(), lambda model: model.a.copy("copy")])
def test_a_layer_added_after_setup_trains_at_the_optimizers_rate(make):
    model = net()
    optimizer = optimizers.SGD(8).setup(model)
    model.add_link("c", make(model))
    optimizer.lr = 0.5
    pull(optimizer)
    assert weights(model) == [0.5, 0.5, 0.5]


def test_a_late_layer_that_gets_no_gradient_does_not_decay():
    model = net()
    optimizer = optimizers.AdamW(0.1, weight_decay=5).setup(model)
    model.add_link("teacher", unit())
    for _ in range(2):
        pull(optimizer, model.a)
    assert model.teacher.W.item() == 1


def test_a_late_layer_resumes_with_its_state():
    def build():
        optimizer = optimizers.MomentumSGD(1, 0.5).setup(net())
        optimizer.target.add_link("c", unit())
        return optimizer

    first, second = build(), build()
    serializers.NpzDeserializer(entries_of(first)).load(second)  # saved before it had a rule
    pull(first)
    serializers.NpzDeserializer(entries_of(first)).load(second)
    pull(second)
    assert weights(second.target) == [-0.5] * 3


def test_rules_assigned_by_hand_stay():
    model = net()
    optimizer = optimizers.SGD(1).setup(model)
    model.add_link("c", unit())
    model.a.W.update_rule = None
    model.b.W.update_rule = optimizers.SGDRule(lr=2)
    model.c.W.update_rule = optimizers.SGDRule(lr=3)
    optimizers.SGD(9).setup(model.b)
    pull(optimizer)
    assert weights(model) == [1, -1, -2]


@pytest.mark.parametrize("was_trained", [False, True])
def test_disable_update_before_setup(was_trained):
    model = net()
    if was_trained:
        pull(optimizers.SGD(0).setup(model))
    model.a.disable_update()
    optimizer = optimizers.SGD(1).setup(model)
    model.add_link("c", unit())
    model.c.disable_update()
    pull(optimizer)
    assert weights(model) == [1, 0, 1]
    model.enable_update()
    pull(optimizer)
    assert weights(model) == [0, -1, 0]


@pytest.mark.parametrize("answer, a", [(None, 0), ("enable_update", 0), ("disable_update", 1)])
def test_a_new_setup_ends_a_frozen_phase_and_says_so(answer, a):
    model = net()
    model.a.disable_update()
    pull(optimizers.SGD(1).setup(model))
    optimizer = optimizers.SGD(1).setup(model)
    if answer is None:
        with pytest.warns(UserWarning, match="/a/W did not train.*disable_update"):
            pull(optimizer)
    else:
        getattr(model.a, answer)()
        pull(optimizer)
    assert weights(model) == [a, -1]


def two_optimizers():
    model = net()
    return model, optimizers.MomentumSGD(1, 0.5).setup(model), optimizers.SGD(8).setup(model.b)


@pytest.mark.parametrize(
    "clone", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_two_optimizers_keep_their_own_rates_and_state(clone):
    model, whole, part = two_optimizers()
    pull(whole)
    pull(part)
    model, whole, part = clone((model, whole, part))
    pull(whole)
    pull(part)
    assert weights(model) == [1 - 2.5, 1 - 2.5 - 16]
    model.b.disable_update()
    pull(whole)
    assert model.b.W.item() == 1 - 2.5 - 16


def test_each_of_two_optimizers_saves_its_own_state():
    _, whole, part = two_optimizers()
    pull(whole)
    pull(part)
    model, resumed, _ = two_optimizers()
    serializers.NpzDeserializer(entries_of(whole)).load(resumed)
    pull(resumed)
    assert weights(model) == [-0.5, -0.5]


def test_a_file_that_holds_the_other_optimizers_rule_loads():
    model, whole, _ = two_optimizers()
    stored = {"t": 1, "epoch": 0, "a/W/t": 1, "a/W/v": np.float32([[-1]]), "b/W/t": 2}
    serializers.NpzDeserializer({k: np.asarray(v) for k, v in stored.items()}).load(whole)
    pull(whole)
    assert weights(model) == [-0.5, 0]


def test_a_model_does_not_keep_the_state_of_optimizers_that_are_gone():
    model = net()
    pull(optimizers.Adam().setup(model))
    rule = weakref.ref(model.a.W.update_rule)
    optimizers.SGD().setup(model)
    gc.collect()
    assert rule() is None


def own_decay(optimizer):
    for param in optimizer.target.params():
        param.grad += param.array


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("clears", ["cleargrads", "zerograds", "others"])
@pytest.mark.parametrize(
    "method, hook",
    [
        (lambda: optimizers.AdamW(0.2, weight_decay_rate=0.1), None),
        (lambda: optimizers.MSVAG(weight_decay_rate=0.1), None),
        (optimizers.SGD, optimizer_hooks.WeightDecay(0.1)),
        (optimizers.SGD, optimizer_hooks.Lasso(0.1)),
        (optimizers.SGD, optimizer_hooks.GradientNoise(0.1)),
        (optimizers.SGD, optimizer_hooks.GradientLARS(weight_decay=0.1)),
        (optimizers.SGD, own_decay),
    ],
)
def test_a_weight_that_needs_no_gradient_stays(method, hook, clears):
    model = net()
    model.a.W.requires_grad = False
    optimizer = method().setup(model)
    if hook:
        optimizer.add_hook(hook)
    for _ in range(3):
        model.b.cleargrads() if clears == "others" else getattr(model, clears)()
        F.sum(model.a.W * model.b.W).backward()
        optimizer.update()
    assert model.a.W.item() == 1 != model.b.W.item()


def test_a_fixed_weight_adds_nothing_to_the_clipped_norm():
    model = net()
    model.a.W.requires_grad = False
    optimizer = optimizers.SGD(1).setup(model)
    optimizer.add_hook(optimizer_hooks.WeightDecay(1))
    optimizer.add_hook(optimizer_hooks.GradientClipping(1))
    pull(optimizer)
    assert weights(model) == [1, 0]


def test_momentum_stops_with_requires_grad_but_a_gradient_set_by_hand_counts():
    model = unit()
    optimizer = optimizers.MomentumSGD(1, 0.5).setup(model)
    pull(optimizer)
    model.W.requires_grad = False
    model.cleargrads()
    optimizer.update()
    assert model.W.item() == 0
    model.W.grad = np.ones((1, 1), np.float32)
    optimizer.update()
    assert model.W.item() == -1.5


def test_an_optimizer_that_binds_and_steps_in_its_own_way():
    class Own(optimizers.GradientMethod):
        def setup(self, link):
            link.a.W.update_rule = optimizers.SGDRule(lr=1)
            return optimizers.Optimizer.setup(self, link)

    model = net()
    optimizer = Own().setup(model)
    pull(optimizer)
    assert weights(model) == [0, 1]
    model.a.W.array[...], model.a.W.requires_grad = 1, False
    model.a.W.grad.fill(0)
    optimizer.call_hook(optimizer_hooks.WeightDecay(1))
    model.a.W.update()
    assert weights(model) == [1, 1]
