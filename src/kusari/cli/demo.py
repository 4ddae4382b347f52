"""Train a small convolutional network to read handwritten digits.

The images are scikit-learn's copy of the UCI set "Optical Recognition of Handwritten Digits",
by E. Alpaydin and C. Kaynak.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import datasets, iterators, onnx, optimizers, serializers, training
from kusari.kernels import native
from kusari.training import extensions
from kusari.utils.extras import require

EPOCHS = 15


class DigitNet(kusari.Chain):
    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():  # links assigned here are trained and saved
            self.conv1 = L.Convolution2D(1, 32, ksize=3, pad=1)
            self.norm1 = L.BatchNormalization(32)
            self.conv2 = L.Convolution2D(32, 64, ksize=3, pad=1)
            self.norm2 = L.BatchNormalization(64)
            self.conv3 = L.Convolution2D(64, 128, ksize=3, pad=1)
            self.norm3 = L.BatchNormalization(128)
            self.scores = L.Linear(None, 10)  # None: the first batch tells the input's size

    def forward(self, x: kusari.Variable) -> kusari.Variable:
        h = F.relu(self.norm1(self.conv1(x)))
        h = F.max_pooling_2d(F.relu(self.norm2(self.conv2(h))), 2)
        h = F.max_pooling_2d(F.relu(self.norm3(self.conv3(h))), 2)
        return self.scores(F.dropout(h, 0.3))


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="kusari demo", description=__doc__)
    parser.add_argument("--out", type=Path, default="kusari-demo", help="the folder for results")
    out = parser.parse_args(argv).out
    digits = require("sklearn.datasets", "demo", "kusari demo").load_digits()
    for module in "matplotlib", "onnx":
        require(module, "demo", "kusari demo")

    np.random.seed(0)
    images = (digits.images[:, None] / 16).astype(np.float32)  # (1797, 1, 8, 8)
    examples = datasets.TupleDataset(images, digits.target)
    train, held_out = datasets.split_dataset_random(examples, 1347)

    model = L.Classifier(DigitNet())  # adds the loss, and reports it with the accuracy
    optimizer = optimizers.Adam(alpha=0.003).setup(model)
    updater = training.StandardUpdater(iterators.SerialIterator(train, 32), optimizer)
    trainer = training.Trainer(updater, (EPOCHS, "epoch"), out=str(out))

    once_over = iterators.SerialIterator(held_out, 150, repeat=False, shuffle=False)
    curves = ["main/accuracy", "validation/main/accuracy"]
    log = extensions.LogReport()
    trainer.extend(extensions.Evaluator(once_over, model))
    trainer.extend(extensions.ExponentialShift("alpha", 0.8), trigger=(1, "epoch"))
    trainer.extend(log)
    trainer.extend(extensions.PrintReport(["epoch", "main/loss", *curves, "elapsed_time"]))
    trainer.extend(extensions.PlotReport(curves, "epoch", filename="accuracy.png"))
    print(f"Training on {len(train)} digits, with the {native.instruction_set} kernels.")
    trainer.run()

    serializers.save_npz(out / "weights.npz", model.predictor)
    onnx.export(
        model.predictor, images[:1], out / "model.onnx", input_names="images", output_names="scores"
    )
    print(f"Accuracy on {len(held_out)} held-out digits: {log.log[-1][curves[1]]:.1%}")
    print(f"Wrote {out / 'weights.npz'}, {out / 'model.onnx'} and {out / 'accuracy.png'}.")
    return 0
