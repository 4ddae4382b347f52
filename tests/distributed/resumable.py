"""usage: resumable.py FOLDER [ITERATION]

Trains with Chainer's names, and saves the weights in FOLDER. The last rank is killed at ITERATION.
"""

import os
import signal
import sys

import numpy as np


def main(folder, fatal=None):
    import chainer
    import chainer.functions as F
    import chainer.links as L
    import chainermn

    comm = chainermn.create_communicator("naive")
    np.random.seed(comm.rank)
    examples = [(np.random.randn(4).astype("f"), np.int32(i % 3)) for i in range(22)]
    share = chainermn.scatter_dataset(examples, comm, shuffle=True, seed=0)
    norm = chainermn.links.MultiNodeBatchNormalization(8, comm)
    model = L.Classifier(chainer.Sequential(L.Linear(8), norm, F.relu, F.dropout, L.Linear(3)))
    optimizer = chainermn.create_multi_node_optimizer(chainer.optimizers.Adam(0.01), comm)
    optimizer.setup(model)
    updater = chainer.training.StandardUpdater(
        chainer.iterators.SerialIterator(share, 4), optimizer
    )
    trainer = chainer.training.Trainer(updater, (16, "iteration"), folder)
    trainer.extend(chainer.training.extensions.ExponentialShift("alpha", 0.8), trigger=(1, "epoch"))

    @chainer.training.make_extension(priority=1000)
    def sabotage(trainer):
        if str(updater.iteration) == fatal and comm.rank == comm.size - 1:
            os.kill(os.getpid(), signal.SIGKILL)

    trainer.extend(sabotage)
    checkpointer = chainermn.create_multi_node_checkpointer("job", comm)
    trainer.extend(checkpointer, trigger=(4, "iteration"))
    sys.stdout.write(f"resumed from {checkpointer.maybe_load(trainer, optimizer)}\n")
    trainer.run()
    chainer.serializers.save_npz(f"{folder}/weights{comm.rank}", model)


if __name__ == "__main__":
    main(*sys.argv[1:])
