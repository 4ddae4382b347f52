"""Train a convolutional network on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research).

    python examples/fashion_mnist.py /usr/share/datasets/fashion-mnist

The folder holds the data set's four IDX files, gzipped or not. Debian's package
dataset-fashion-mnist puts them in the one above.
"""

import argparse
from pathlib import Path

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import datasets, iterators, optimizers, serializers, training
from kusari.training import extensions

BATCH = 100
PEAK_RATE = 0.004


def read_split(folder: Path, prefix: str) -> datasets.TupleDataset:
    def read(suffix: str) -> np.ndarray:
        for name in f"{prefix}-{suffix}", f"{prefix}-{suffix}.gz":
            if (folder / name).exists():
                return datasets.read_idx(folder / name)
        raise SystemExit(f"{folder} has no {prefix}-{suffix}, gzipped or not.")

    images = read("images-idx3-ubyte")[:, None].astype(np.float32) / 255
    return datasets.TupleDataset(images, read("labels-idx1-ubyte").astype(np.int32))


class Block(kusari.Chain):
    def __init__(self, channels: int) -> None:
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(None, channels, 3, pad=1, nobias=True)
            self.norm = L.BatchNormalization(channels)

    def forward(self, x: kusari.Variable) -> kusari.Variable:
        return F.relu(self.norm(self.conv(x)))


class Net(kusari.Chain):
    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.stages = kusari.ChainList(
                kusari.Sequential(Block(32)),
                kusari.Sequential(Block(64), Block(64)),
                kusari.Sequential(Block(128)),
            )
            self.scores = L.Linear(None, 10)

    def forward(self, x: kusari.Variable) -> kusari.Variable:
        for stage in self.stages:
            x = F.max_pooling_2d(stage(x), 2)
        return self.scores(F.dropout(x, 0.25))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--out", type=Path, default="result")
    args = parser.parse_args()

    np.random.seed(0)
    train, test = read_split(args.folder, "train"), read_split(args.folder, "t10k")
    model = L.Classifier(Net())
    optimizer = optimizers.Adam(alpha=PEAK_RATE / 20).setup(model)
    updater = training.StandardUpdater(iterators.SerialIterator(train, BATCH), optimizer)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), out=args.out)

    def one_cycle(_: training.Trainer) -> None:
        progress = updater.epoch_detail / args.epochs
        optimizer.alpha = PEAK_RATE * float(np.interp(progress, [0, 0.15, 1], [0.05, 1, 0]))

    once_over = iterators.SerialIterator(test, BATCH, repeat=False, shuffle=False)
    columns = ["epoch", "main/loss", "main/accuracy", "test/main/accuracy", "elapsed_time"]
    trainer.extend(one_cycle)
    trainer.extend(extensions.Evaluator(once_over, model), name="test")
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(columns))
    trainer.run()
    serializers.save_npz(args.out / "fashion_mnist.npz", model.predictor)


if __name__ == "__main__":
    main()
