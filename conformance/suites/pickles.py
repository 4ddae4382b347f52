"""Every link, pickled whole by Chainer when new and in mid-training, goes on in the same way."""

import pickle
from functools import partial

import chainer
import numpy as np

from conformance.suites import Case
from conformance.suites.layers import LINKS, build, exercise, stored


def prepared(expression, trained):
    link = build(expression)
    if trained:
        optimizer = chainer.optimizers.MomentumSGD().setup(link)
        optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(0.1))
        list(exercise(link, LINKS[expression]))
        optimizer.update()
        return link, optimizer
    return link, None


def run(expression, trained, path):
    if not path.exists():  # Chainer runs first
        path.write_bytes(pickle.dumps(prepared(expression, trained)))
    link, optimizer = pickle.loads(path.read_bytes())
    np.random.seed(1)
    yield from exercise(link.copy("copy"), LINKS[expression])
    if optimizer:
        list(exercise(link, LINKS[expression]))
        optimizer.update()
        yield from ((f"updated {name}", value) for name, value in stored(link))
    yield "class in print", str(link).partition("(")[0]


def cases(folder):
    return [
        Case(
            f"{expression} {trained=}",
            partial(run, expression, trained, folder / f"{i}-{trained}"),
            1e-4,
        )
        for i, expression in enumerate(LINKS)
        for trained in (False, True)
    ]
