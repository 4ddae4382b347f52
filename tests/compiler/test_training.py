"""Compiled training takes the steps of eager mode."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import training
from tests.compiler.twins import assert_close, check, replays, steps_of


def classifier():
    np.random.seed(0)
    layers = L.Convolution2D(2, 8, 3), L.BatchNormalization(8), F.tanh, F.dropout, L.Linear(200, 3)
    return L.Classifier(kusari.Sequential(*layers))


def batch(rows=6):
    x = np.random.randn(rows, 2, 7, 7).astype("f")
    return x, np.random.randint(3, size=rows).astype(np.int32)


def both_ways(work):
    """Run ``work(wrap)`` compiled and eagerly, and compare the lists that it returns."""
    made = []
    got = work(lambda model: made.append(kusari.compile(model)) or made[-1])
    for pair in zip(got, work(lambda model: model), strict=True):
        assert_close(*pair, tolerance=2e-4)
    assert replays(made[0]) > 0, made[0].explain()


def test_a_trainer_reports_and_learns_the_same(tmp_path):
    def work(wrap):
        model = wrap(classifier())
        data = list(zip(*batch(22), strict=True))
        optimizer = kusari.optimizers.MomentumSGD(0.01).setup(model)
        updater = training.StandardUpdater(kusari.iterators.SerialIterator(data, 6), optimizer)
        trainer = training.Trainer(updater, (3, "epoch"), out=tmp_path)
        examples = kusari.iterators.SerialIterator(data, 6, repeat=False, shuffle=False)
        trainer.extend(training.extensions.Evaluator(examples, model))
        trainer.extend(log := training.extensions.LogReport(log_name=None))
        trainer.run()
        keys = "main/loss", "main/accuracy", "validation/main/loss"
        figures = np.array([[row[key] for key in keys] for row in log.log])
        return [figures, model.y, model.predictor[0].W, model.predictor[1].avg_var]

    both_ways(work)


def test_calls_keep_their_own_activations_and_pass_twice():
    def work(wrap):
        model = classifier()
        fast = wrap(model)
        total = sum(fast(*batch()) * (i + 1) for i in range(5))
        model.cleargrads()
        total.backward()
        total.backward()
        return [model.predictor[0].W.grad, model.predictor[4].W.grad, model.predictor[1].avg_mean]

    both_ways(work)


def test_a_call_is_one_node():
    fast = kusari.compile(classifier())
    for _ in range(3):
        loss = fast(*batch())
    assert all(node.creator is None for node in loss.creator.inputs)
    loss.backward()
    assert {"batch_norm", "batch_norm_grad", "outer"} <= set(steps_of(fast))


def test_a_gradient_penalty_sees_the_same_noise():
    def work(wrap):
        model = classifier()
        fast = wrap(model.predictor)
        for _ in range(4):
            x = kusari.Variable(batch()[0])
            (slope,) = kusari.grad([F.sum(fast(x * 2) ** 2)], [x], enable_double_backprop=True)
            model.cleargrads()
            F.sum(slope**2).backward()
        return [slope, model.predictor[0].W.grad, model.predictor[1].avg_var, np.random.rand(2)]

    both_ways(work)


def test_gradients_of_results_that_other_results_came_from():
    def work(wrap):
        model = classifier()
        fast = wrap(model)
        for _ in range(3):
            fast(*batch()).backward(retain_grad=True)
        return [model.y.grad, *kusari.grad([fast(*batch())], [model.y])]

    both_ways(work)


def test_an_unused_result_adds_no_nan():
    def function(x):
        return F.tanh(x), F.sqrt(x * 0)

    fast, x = kusari.compile(function), kusari.Variable(np.ones(3, "f"))
    for _ in range(3):
        (slope,) = kusari.grad([fast(x)[0]], [x])
    assert_close(slope.array, 1 - np.tanh(x.array) ** 2)


def test_gradients_stop_where_they_did(rng):
    link = L.Linear(3, 3)

    def function(x):
        with kusari.no_backprop_mode():
            frozen = link(x)
        cut, later = link(x), F.tanh(link(x))
        cut.unchain()
        y = link(frozen * cut * later + x.detach()) * x
        later.unchain_backward()
        return y

    fast = check(function, lambda: [kusari.Variable(rng.rand(2, 3).astype("f"))], [link.W])
    assert replays(fast) == 1


def test_a_stateful_link_carries_its_state_and_gradients():
    def work(wrap):
        np.random.seed(0)
        model = kusari.Sequential(L.Linear(3, 4), F.relu, L.LSTM(4, 5))
        fast, optimizer = wrap(model), kusari.optimizers.Adam(0.01).setup(model)
        for window in range(6):
            if window % 2 == 0:
                model[2].reset_state()
            loss = sum(F.sum(fast(x) ** 2) for x in np.random.randn(4, 2, 3).astype("f"))
            optimizer.update(lambda loss=loss: loss)
            loss.unchain_backward()
        return [model[2].h, model[2].c, *model.params()]

    both_ways(work)


def test_evaluation_packs_its_weights_until_a_backward_pass_comes():
    model, (x, t) = classifier(), batch()
    with kusari.using_config("train", False):
        fast = kusari.compile(model)
        for _ in range(4):
            loss = fast(x, t)
        assert "fold and pack" in fast.explain() and "checksummed" not in fast.explain()
        for pair in zip(
            *(kusari.grad([y], list(model.params())) for y in (loss, model(x, t))), strict=True
        ):
            assert_close(*pair)
    assert "Backward" in fast.explain()


def test_weights_that_change_before_the_backward_pass_warn():
    model = classifier()
    fast, optimizer = kusari.compile(model), kusari.optimizers.SGD().setup(model)
    for _ in range(3):
        optimizer.update(fast, *batch())
    loss = fast(*batch())
    optimizer.update(fast, *batch())
    with pytest.warns(Warning, match="update"):
        loss.backward()


def test_a_rate_that_follows_the_optimizer_is_followed():
    def work(wrap):
        model = classifier()
        optimizer = kusari.optimizers.SGD().setup(model)
        loss = wrap(lambda x, t: model(x, t) * (1 if optimizer.t < 6 else 5))
        for _ in range(8):
            loss(*batch())
        for _ in range(9):
            optimizer.update(loss, *batch())
        return [model.predictor[0].W]

    both_ways(work)


def test_disabled_weights_get_their_gradients_only_when_those_are_read():
    passes = []

    def work(wrap):
        model = classifier()
        fast, optimizer = wrap(model), kusari.optimizers.SGD(0.5).setup(model)
        model.predictor[0].disable_update()
        for _ in range(4):
            optimizer.update(fast, *(last := batch()))
        last[0].fill(0)
        passes.append(fast.explain().count("Backward:") if fast is not model else None)
        return [model.predictor[0].W.grad, *model.params()]

    both_ways(work)
    assert passes[0] == 1
