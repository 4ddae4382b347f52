"""Optimizers' trajectories and files, and what a seed gives: initial weights, splits, shuffles."""

from functools import partial

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

from conformance.suites import Case, numbered
from conformance.suites.layers import stored

OPTIMIZERS = """
    SGD(0.1); MomentumSGD(); CorrectedMomentumSGD(); NesterovAG(); AdaGrad(0.1); AdaDelta();
    RMSprop(); RMSprop(eps_inside_sqrt=True); RMSpropGraves(0.01); SMORMS3(0.1); MSVAG(0.01);
    MSVAG(weight_decay_rate=0.1); Adam(0.05); Adam(eta=0.5, weight_decay_rate=0.1); AdamW(0.05);
    AMSGrad(0.05); AdaBound(0.05); AMSBound(0.05)
"""
HOOKS = """
    WeightDecay(0.1); Lasso(0.1); GradientClipping(0.1); GradientHardClipping(-0.1, 0.05);
    GradientNoise(0.01); GradientLARS(weight_decay=0.1)
"""
INITIALIZERS = """
    Normal(); Uniform(); LeCunNormal(); LeCunUniform(2); GlorotNormal(); GlorotUniform();
    HeNormal(); HeNormal(fan_option='fan_out'); HeUniform(dtype='d'); Orthogonal();
    Orthogonal(2, mode='projection'); Constant(2, 'e'); One(); Zero(); UpsamplingDeconvFilter();
    DownsamplingConvFilter()
"""
ITERATORS = """
    SerialIterator(range(10), 4); SerialIterator(range(10), 4, repeat=False);
    SerialIterator(range(3), 4); MultithreadIterator(range(10), 4);
    MultiprocessIterator(range(10), 4, n_processes=1, repeat=False)
"""
SPLITS = """
    split_dataset_random(range(10), 3, seed=1); split_dataset_n_random(range(10), 3, seed=1);
    get_cross_validation_datasets_random(range(10), 3, seed=1)[1]
"""


def each(expressions):
    return [expression.strip() for expression in expressions.split(";")]


def trajectory(optimizer, hook=None):
    model = chainer.Sequential(L.Linear(4), F.tanh, L.Linear(2))
    optimizer = eval(optimizer, names_in(chainer.optimizers)).setup(model)
    if hook:
        optimizer.add_hook(eval(hook, names_in(chainer.optimizer_hooks)))
    x, t = np.random.randn(8, 3).astype("f"), np.random.randn(8, 2).astype("f")
    for step in range(20):
        optimizer.update(lambda: F.mean_squared_error(model(x), t))
        yield f"weights {step}", np.concatenate([p.array.ravel() for p in model.params()])
    yield from stored(optimizer)


def names_in(module):
    return {name: getattr(module, name) for name in dir(module)}


def initial_weights(expression):
    initializer = eval(expression, names_in(chainer.initializers))
    yield "weights", chainer.Parameter(initializer, (2, 2, 3, 3)).array
    yield "next draw", np.random.rand()


def batches(expression):
    with eval(expression, names_in(chainer.iterators)) as iterator:
        for step, batch in zip(range(8), iterator, strict=False):
            yield f"batch {step}", (list(batch), iterator.epoch_detail, iterator.is_new_epoch)


def splits(expression):
    yield from numbered("part", map(list, eval(expression, names_in(chainer.datasets))))


def cases(folder):
    for program, expressions in (
        (trajectory, OPTIMIZERS),
        (partial(trajectory, "MomentumSGD()"), HOOKS),
        (initial_weights, INITIALIZERS),
        (batches, ITERATORS),
        (splits, SPLITS),
    ):
        for expression in each(expressions):
            yield Case(expression, partial(program, expression), 1e-4)
