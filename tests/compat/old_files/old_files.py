"""Run under an old Chainer, this writes the file of that version beside it."""

import io
import pickle
import tempfile
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer.training import extensions

X = np.random.RandomState(0).rand(4, 1, 4, 4).astype(np.float32)
T = np.array([0, 1, 2, 1], np.int32)


class Net(chainer.Chain):
    def __init__(self):
        super().__init__(
            conv=L.Convolution2D(1, 2, 3, nobias=True),
            norm=L.BatchNormalization(2),
            back=L.Deconvolution2D(2, 1, 2),
            cell=L.LSTM(9, 2),
            steps=L.NStepGRU(1, 2, 3, 0.0),
        )

    def __call__(self, x):
        self.cell.reset_state()
        h = self.cell(self.back(F.tanh(self.norm(self.conv(x)))))
        return self.steps(None, [h])[1][0]


def make_optimizer():
    optimizer = chainer.optimizers.Adam(0.02)
    optimizer.setup(L.Classifier(Net()))
    optimizer.add_hook(chainer.optimizer.WeightDecay(0.1))
    return optimizer


def make_trainer(folder):
    batches = chainer.iterators.SerialIterator(list(zip(X, T, strict=True)), 4, shuffle=False)
    updater = chainer.training.StandardUpdater(batches, make_optimizer())
    trainer = chainer.training.Trainer(updater, (4, "iteration"), out=str(folder))
    trainer.extend(extensions.ExponentialShift("alpha", 0.5))
    trainer.extend(extensions.LogReport(trigger=(1, "iteration")))
    return trainer


def record():
    """Return a pickled optimizer and a snapshot after two steps, and the loss of each step."""
    files = {}

    @chainer.training.make_extension(trigger=(1, "iteration"), priority=0)
    def save(trainer):
        if trainer.updater.iteration == 2:
            files["optimizer"] = pickle.dumps(trainer.updater.get_optimizer("main"), 2)
            chainer.serializers.save_npz(f"{trainer.out}/snapshot", trainer)
            files["snapshot"] = Path(trainer.out, "snapshot").read_bytes()

    np.random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(folder)
        trainer.extend(save)
        trainer.run()
    return files, [entry["main/loss"] for entry in trainer.get_extension("LogReport").log]


def resumed_losses(path, folder):
    """Return the losses of steps 3 and 4: as recorded, from the pickle and from the snapshot."""
    with np.load(path) as stored:
        expected = stored["losses"][2:]
        optimizer = pickle.loads(stored["optimizer"].tobytes())
        snapshot = io.BytesIO(stored["snapshot"].tobytes())
    optimizer.update(optimizer.target, X, T)
    unpickled = [optimizer.target.loss.item(), optimizer.target(X, T).item()]
    trainer = make_trainer(folder)
    chainer.serializers.load_npz(snapshot, trainer)
    trainer.run()
    log = trainer.get_extension("LogReport").log
    return expected, unpickled, [entry["main/loss"] for entry in log[2:]]


if __name__ == "__main__":
    import old_files  # so that the pickles name this module

    files, losses = old_files.record()
    arrays = {name: np.frombuffer(data, np.uint8) for name, data in files.items()}
    np.savez_compressed(
        Path(__file__).with_name(f"{chainer.__version__}.npz"), losses=losses, **arrays
    )
