"""Chainer 1's API. These run under ``kusari run --chainer 1``."""

import copy
import importlib
import pickle
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest
from chainer import Variable, optimizers, training
from chainer.training import extensions
from chainer.utils import type_check
from numpy.testing import assert_allclose

X = np.array([[1, -2], [3, 6]], np.float32)
OLD_FILES = Path(__file__).with_name("old_files")


@pytest.mark.parametrize(
    "flag, result, has_graph, has_graph_in_block",
    [(True, "on", False, False), ("off", "off", True, True), ("auto", "auto", True, False)],
)
def test_the_flag_decides_on_the_graph(flag, result, has_graph, has_graph_in_block):
    y = L.LSTM(2, 2)(Variable(X, flag))
    assert y.volatile == result and (y.creator is not None) == has_graph
    with chainer.no_backprop_mode():
        assert (F.tanh(Variable(X, volatile=flag)).creator is not None) == has_graph_in_block


def test_variables():
    x = Variable(X)
    assert len(x) == 4 and {x: 1}[x] == 1 and x.volatile is chainer.OFF and not x.volatile
    with pytest.raises(ValueError, match="cannot be mixed"):
        x + Variable(X, "on")
    y = F.sum(F.exp(x * 2))
    y.backward(retain_grad=True)
    doubled = y.creator.inputs[0].creator.inputs[0]
    assert isinstance(y.creator, chainer.Function)
    assert_allclose([doubled.data, doubled.grad], [2 * X, np.exp(2 * X)], rtol=1e-6)


def test_arguments_come_in_the_old_order():
    link = F.Linear(2, 2, 4, 0.5, initialW=X)
    assert_allclose([link.W.data[0], link.b.data], [2 * X[0], [0.5, 0.5]])
    assert L.Convolution2D(1, 1, 1, 1, 0, 9, 0, True, False, 1).W.data == 3
    assert L.ConvolutionND(1, 1, 1, 1).b is None and not L.LSTM(1, 1).upward.b.data.any()
    assert L.GRU(3, 2)(np.ones((2, 3), "f"), X).shape == (2, 3)
    t = np.array([0, -1], np.int32)
    mean, halved = (F.softmax_cross_entropy(X, t, False, flag).data for flag in (True, False))
    assert mean == pytest.approx(np.log1p(np.exp(-3)), 1e-5) == 2 * halved
    assert F.matmul(X[0], X[1], transb=True).data.tolist() == np.outer(*X).tolist()
    assert isinstance(F.split_axis(X, 1, 0), Variable)


def test_each_call_says_whether_it_trains():
    ones = np.ones(100, np.float32)
    assert F.dropout(ones, train=False).data.all() and not F.dropout(ones, 0.5, True).data.all()
    norm = L.BatchNormalization(2, decay=0.5, eps=1)
    assert_allclose(norm(X).data, (X - X.mean(0)) / np.sqrt(X.var(0) + 1), rtol=1e-5)
    assert_allclose(norm.avg_var, X.var(0) + 1)  # from 0; half of the unbiased one, with eps
    expected = (X - X.mean(0) / 2) / np.sqrt(X.var(0) + 2)
    assert_allclose(norm(X, test=True).data, expected, atol=1e-6)
    rnn = L.NStepGRU(2, 2, 9, 0.5, use_cudnn=False)
    first, second, dropped = (rnn(None, [X], train=t)[0].data for t in (False, False, True))
    assert np.array_equal(first, second) and not np.array_equal(first, dropped)


def test_a_pretrained_model_and_its_blocks_are_in_test_mode_by_default():
    model, x = L.ResNet50Layers(None), np.random.rand(2, 3, 16, 16).astype("f")
    mean = model.res2.a.bn1.avg_mean
    model(x, ["res2"])
    model.res2(np.ones((2, 64, 2, 2), "f"))
    assert not mean.any()
    model(x, ["res2"], test=False)
    assert mean.any()


def test_a_function_set_registers_in_order_and_pickles():
    model = chainer.FunctionSet(z=F.Linear(2, 3))
    model.a = F.EmbedID(4, 5)
    model.loss = F.softmax_cross_entropy
    twin = pickle.loads(pickle.dumps(model))
    assert [p.shape for p in twin.parameters] == [(3, 2), (3,), (4, 5)]
    twin.copy_parameters_from([p + 1 for p in model.parameters])
    assert_allclose(twin.a.W.data, model.a.W.data + 1)


def test_a_chain_lists_its_children_and_trains_a_plain_variable():
    names = list("zyxwvu")
    model = chainer.Chain(**{name: L.Linear(1, 1) for name in names})
    assert model._children == model.copy()._children == copy.deepcopy(model)._children == names
    model.z.W = Variable(np.ones((1, 1), "f"))
    optimizer = optimizers.SGD(0.25)
    optimizer.setup(model)
    optimizer.update(model.z, np.ones((1, 1), "f"))
    assert model.z.W.data == 0.75


def test_a_link_sizes_its_own_parameter():
    link = chainer.Link()
    link.add_uninitialized_param("W")
    assert link.has_uninitialized_params
    link.add_param("W", (2,))
    chainer.initializers.init_weight(link.W.data, 3, scale=2)
    assert not link.has_uninitialized_params and link.W.data.tolist() == [6, 6]


def test_an_optimizer_works_on_gradients():
    link, optimizer = L.Parameter(np.array([6.0, 8.0])), optimizers.SGD(1)
    optimizer.setup(link)
    optimizer.zero_grads()
    optimizer.weight_decay(0.25)
    optimizer.accumulate_grads([link.W.grad])
    assert optimizer.compute_grads_norm() == 5
    optimizer.clip_grads(1)
    optimizer.update()
    assert_allclose(link.W.data, [5.4, 7.2])


class Summing(chainer.optimizer.GradientMethod):
    def __init__(self):
        pass

    def init_state(self, param, state):
        state["v"] = np.zeros_like(param.data)

    def update_one_cpu(self, param, state):
        state["v"] -= param.grad
        param.data += state["v"]


class Doubling(optimizers.MomentumSGD):
    def __init__(self):
        self.lr, self.momentum = 0.5, 1

    def update_one_cpu(self, param, state):
        param.grad *= 2
        super().update_one_cpu(param, state)


@pytest.mark.parametrize("cls", [Summing, Doubling])
def test_an_optimizer_of_ones_own(cls):
    optimizer = cls()
    optimizer.setup(L.Parameter(np.zeros(1)))
    for _ in range(3):
        optimizer = copy.deepcopy(optimizer)
        optimizer.update(optimizer.target)
    assert optimizer.target.W.data == -6 and optimizer._states["/W"]["v"] == -3


def test_type_checks_are_expressions_and_a_built_in_can_be_subclassed():
    class Guided(F.ReLU):
        def check_type_forward(self, in_types):
            last = in_types[0].ndim.eval() - 1
            type_check.expect(in_types.size() == 1, in_types[0].shape[last] == 2)

        def backward_cpu(self, x, gy):
            return (np.maximum(super().backward_cpu(x, gy)[0], 0),)

    x = Variable(X)
    F.sum(Guided()(x) * np.array([[1, 1], [-1, 2]], "f")).backward()
    assert x.grad.tolist() == [[1, 0], [0, 2]]
    with pytest.raises(type_check.InvalidType, match="3 != 2"):
        Guided()(np.ones(3))


def test_a_subclass_chooses_the_inputs_of_each_pass():
    class Binary(F.connection.linear.LinearFunction):
        def forward(self, inputs):
            return super().forward((inputs[0], np.sign(inputs[1])))

    x = Variable(np.ones((1, 2), "f"))
    y = F.sum(Binary()(x, X))
    y.backward()
    assert y.data == 2 and x.grad.tolist() == [[4, 4]]
    convolve = F.connection.convolution_2d.Convolution2DFunction(2, 0, True)
    assert convolve(np.ones((1, 1, 3, 3)), np.ones((1, 1, 2, 2))).shape == (1, 1, 1, 1)
    assert (convolve.sy, convolve.pw, convolve.cover_all) == (2, 0, False)


def test_a_trainer_hands_out_variables_and_has_no_test_mode(tmp_path):
    seen, iterations = set(), []

    class Model(L.Linear):
        def __call__(self, x):
            seen.add((x.volatile, F.dropout(np.ones(50)).data.all()))
            return F.sum(super().__call__(x))

    optimizer = optimizers.SGD()
    optimizer.setup(Model(2, 1))
    updater = training.StandardUpdater(chainer.iterators.SerialIterator(X, 1), optimizer, device=-1)
    trainer = training.Trainer(updater, (2, "epoch"), out=tmp_path)
    once = chainer.iterators.SerialIterator(X, 1, repeat=False)
    trainer.extend(extensions.Evaluator(once, optimizer.target, device=-1))
    trainer.extend(extensions.snapshot(trigger=(3, "iteration")))

    @training.make_extension((1, "epoch"), invoke_before_training=True)
    def note(trainer):
        iterations.append(updater.iteration)
        optimizer.new_epoch()

    trainer.extend(note)
    trainer.run()
    assert seen == {(chainer.OFF, False), (chainer.ON, False)} and updater.device < 0
    assert iterations == [0, 2, 4] and [f.name for f in tmp_path.iterdir()] == ["snapshot_iter_3"]


def test_a_seeded_run_and_its_files_give_chainer_1s_losses(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(OLD_FILES)
    job = importlib.import_module("old_files")
    expected, *resumed = job.resumed_losses(OLD_FILES / "1.24.0.npz", tmp_path)
    assert_allclose([*resumed, job.record()[1][2:]], [expected] * 3, rtol=2e-5)
