"""The run from which the stored files come. They must open in every later release.

To add a set for a new format version, run ``python -m tests.serializers.stored FOLDER``.
Never regenerate an existing set.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import training
from tests.serializers.formats import FORMATS

X = np.sin(np.arange(30, dtype=np.float32)).reshape(10, 3)
LABELS = np.arange(10, dtype=np.int32) % 2


class Net(kusari.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.layers = kusari.Sequential(
                L.Linear(None, 2, nobias=True), L.BatchNormalization(2), F.dropout, L.Linear(2, 2)
            )
            self.unused = L.Linear(None, 1)

    def forward(self, x):
        return self.layers(x)


def make_trainer(out):
    optimizer = kusari.optimizers.Adam(0.05).setup(L.Classifier(Net()))
    iterator = kusari.iterators.SerialIterator(kusari.datasets.TupleDataset(X, LABELS), 4)
    trainer = training.Trainer(training.StandardUpdater(iterator, optimizer), (4, "epoch"), out)
    trainer.extend(training.extensions.LogReport())
    trainer.extend(training.extensions.ExponentialShift("alpha", 0.8), trigger=(1, "epoch"))
    return trainer, optimizer


def predict(optimizer):
    with kusari.using_config("train", False):
        return optimizer.target.predictor(X[:2]).array.tolist()


def logged_losses(trainer):
    return [entry["main/loss"] for entry in trainer.get_extension("LogReport").log]


def write(folder, out):
    trainer, optimizer = make_trainer(out)
    results = {}

    def retune(_):
        optimizer.beta1 = 0.5

    def store(_):
        results["prediction"] = predict(optimizer)
        results["mean"] = optimizer.target.predictor.layers[3].b.update_rule.state["m"].tolist()
        parts = {"weights": optimizer.target, "optimizer": optimizer, "snapshot": trainer}
        for extension, (save, _) in FORMATS.items():
            for name, part in parts.items():
                save(folder / f"{name}.{extension}", part)

    trainer.extend(retune, trigger=training.triggers.ManualScheduleTrigger(2, "iteration"))
    trainer.extend(
        store, trigger=training.triggers.ManualScheduleTrigger(4, "iteration"), priority=-100
    )
    trainer.run()
    results |= {"losses": logged_losses(trainer), "final prediction": predict(optimizer)}
    (folder / "results.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    np.random.seed(1)
    Path(sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[1]), scratch)
