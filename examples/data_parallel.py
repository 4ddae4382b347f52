"""Train a classifier on several ranks, and go on from the last checkpoint after a failure.

    mpiexec -n 4 python examples/data_parallel.py

It tells apart three spirals that it draws itself, so it needs no files.
"""

import argparse

import numpy as np

import kusari.functions as F
import kusari.links as L
from kusari import Sequential, distributed, optimizers, training
from kusari.datasets import TupleDataset
from kusari.distributed.links import MultiNodeBatchNormalization
from kusari.iterators import SerialIterator
from kusari.training import extensions


def spirals(count):
    arm, radius = np.random.randint(3, size=count, dtype=np.int32), np.random.uniform(0.1, 1, count)
    angle = 2 * np.pi * (arm / 3 + radius) + np.random.normal(0, 0.2, count)
    return TupleDataset((radius * [np.cos(angle), np.sin(angle)]).T.astype(np.float32), arm)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--out", default="result")
    args = parser.parse_args()

    comm = distributed.create_communicator()
    np.random.seed(comm.rank)
    train = distributed.scatter_dataset(spirals(4096) if comm.rank == 0 else None, comm)
    test = distributed.scatter_dataset(spirals(512) if comm.rank == 0 else None, comm)

    hidden = Sequential(L.Linear(128), MultiNodeBatchNormalization(128, comm), F.relu)
    model = L.Classifier(Sequential(hidden.repeat(2), L.Linear(3)))
    optimizer = distributed.create_multi_node_optimizer(optimizers.Adam(0.01), comm).setup(model)
    updater = training.StandardUpdater(SerialIterator(train, 64), optimizer)
    trainer = training.Trainer(updater, (args.epochs, "epoch"), args.out)

    evaluator = extensions.Evaluator(SerialIterator(test, 64, repeat=False), model)
    trainer.extend(distributed.create_multi_node_evaluator(evaluator, comm))
    if comm.rank == 0:
        print(f"ranks: {comm.size}, hosts: {comm.inter_size}")
        trainer.extend(extensions.LogReport())
        trainer.extend(extensions.PrintReport(["epoch", "main/loss", "validation/main/accuracy"]))
    checkpointer = distributed.create_multi_node_checkpointer("spirals", comm)
    trainer.extend(checkpointer, trigger=(1, "epoch"))
    checkpointer.maybe_load(trainer)
    trainer.run()


if __name__ == "__main__":
    main()
