"""Give a network from an NNP file a new head, fine-tune it, and save it for NNabla again.

    python examples/nnp_fine_tuning.py FOLDER

It first writes FOLDER/base.nnp, a network for the digits 0 to 4, which stands in for your file. It
then adapts that to the digits 5 to 9, as FOLDER/tuned.nnp. The data are scikit-learn's 8x8 digits
(Alpaydin and Kaynak, UCI).
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import nnp, optimizers
from kusari.graph import name_value


class Base(kusari.Chain):
    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(1, 16, 3, pad=1)
            self.hidden = L.Linear(64)
            self.out = L.Linear(5)

    def forward(self, x):
        h = F.max_pooling_2d(F.relu(self.conv(x)), 2)
        return {"y": self.out(name_value(F.relu(self.hidden(h)), "features"))}


class Tuned(kusari.Chain):
    def __init__(self, body: nnp.NnpNetwork, classes: int) -> None:
        super().__init__()
        with self.init_scope():
            self.body = body
            self.head = L.Linear(classes)

    def forward(self, x):
        return {"y": self.head(self.body({"x": x})["features"])}


def train(model: kusari.Link, images: np.ndarray, labels: np.ndarray, steps: int = 150) -> None:
    optimizer = optimizers.Adam(0.003).setup(model)

    def loss(rows):
        return F.softmax_cross_entropy(model(images[rows])["y"], labels[rows])

    for _ in range(steps):
        optimizer.update(loss, np.random.randint(len(images), size=32))


def main(argv: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args(argv).folder
    folder.mkdir(parents=True, exist_ok=True)
    np.random.seed(0)
    digits = load_digits()
    images, labels = digits.images[:, None].astype(np.float32) / 16, digits.target.astype(np.int32)

    base = Base()
    train(base, images[labels < 5], labels[labels < 5])
    nnp.export(base, {"x": images[:8]}, folder / "base.nnp")

    images, labels = images[labels >= 5], labels[labels >= 5] - 5
    edits = nnp.NnpNetworkPass()
    edits.use_up_to("features")  # `kusari inspect` lists the names
    edits.fix_parameters("conv/W", "conv/b")
    model = Tuned(nnp.NnpLoader(folder / "base.nnp").get_network(callback=edits), classes=5)
    train(model, images[200:], labels[200:])
    nnp.export(model, {"x": images[:8]}, folder / "tuned.nnp")

    scores = nnp.NnpLoader(folder / "tuned.nnp").get_network()({"x": images[:200]})["y"]
    accuracy = float(F.accuracy(scores, labels[:200]).array)
    print(f"{folder / 'tuned.nnp'} gets {accuracy:.1%} of 200 unseen digits right.")
    return accuracy


if __name__ == "__main__":
    main()
