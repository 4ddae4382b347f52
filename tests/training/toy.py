"""Small training runs for the tests."""

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import training


def counter(out, stop=8, values=None, optimizer=None):
    """Return a Trainer whose weight grows by lr in each step, with 2.5 steps to an epoch."""
    model = L.Linear(1, 1, nobias=True, initialW=0)

    def loss(x):
        result = -F.sum(model(x[:1]))
        value = updater.iteration + 1 if values is None else values[updater.iteration]
        kusari.report({"value": value, "loss": result})
        return result

    updater = training.StandardUpdater(
        kusari.iterators.SerialIterator(np.ones((5, 1), np.float32), 2),
        (optimizer or kusari.optimizers.SGD(1.0)).setup(model),
        loss_func=loss,
    )
    return training.Trainer(updater, (stop, "iteration") if isinstance(stop, int) else stop, out)


def optimizer_of(trainer):
    return trainer.updater.get_optimizer("main")


def record(trainer, what=lambda trainer: trainer.updater.iteration, **options):
    """Return a list that receives ``what(trainer)`` whenever the extension runs."""
    seen = []
    trainer.extend(lambda trainer: seen.append(what(trainer)), **options)
    return seen


def entries(obj):
    serializer = kusari.serializers.DictionarySerializer()
    serializer.save(obj)
    return serializer.target
