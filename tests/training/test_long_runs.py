import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import training
from kusari.training import extensions
from tests.training.kill_and_resume import kill_and_resume
from tests.training.toy import counter, record


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_killed_runs_end_as_the_unbroken_one(tmp_path):
    signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT]
    kill_and_resume(tmp_path, signals, workers=1)


@pytest.mark.parametrize("presses, saved", [(1, ["snapshot_iter_2"]), (2, [])])
def test_ctrl_c_waits_for_the_snapshot_unless_it_is_pressed_again(tmp_path, presses, saved):
    def press(trainer):
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)

    trainer = counter(tmp_path)
    trainer.extend(press, trigger=(2, "iteration"))
    trainer.extend(extensions.snapshot(snapshot_on_signal=True))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer.run()
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert os.listdir(tmp_path) == saved


class Net(kusari.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(3, 8, 3)
            self.norm = L.BatchNormalization(8)
            self.head = L.Linear(8, 4)

    def forward(self, x):
        return self.head(F.mean(F.relu(self.norm(self.conv(x))), axis=(2, 3)))


def images(rng):
    return rng.rand(rng.randint(2, 9), 3, *rng.randint(4, 25, 2)).astype(np.float32)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
def test_memory_is_flat_with_varying_shapes(tmp_path, rng):
    def batch_of_any_shape(batch, device):
        x = images(rng)
        return x, rng.randint(0, 4, len(x)).astype(np.int32)

    def usage(trainer):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE"), sys.getallocatedblocks()

    updater = training.StandardUpdater(
        kusari.iterators.SerialIterator(range(1000), 1),
        kusari.optimizers.Adam().setup(L.Classifier(Net())),
        batch_of_any_shape,
    )
    trainer = training.Trainer(updater, (10_000, "iteration"), tmp_path, [extensions.LogReport()])
    samples = record(trainer, usage, trigger=(2000, "iteration"))
    gc.disable()  # a step must leave no cycles behind
    try:
        trainer.run()
    finally:
        gc.enable()
    size, objects = np.subtract(samples[-1], samples[1])  # Python's free lists fill up at first
    assert size < 4 * 2**20 and objects < 4000, samples


def test_threads_share_one_model_for_inference(rng):
    def predict(x):
        with kusari.using_config("train", False), kusari.no_backprop_mode():
            return model(x).array

    model, batches = Net(), [images(rng) for _ in range(50)]
    expected = list(map(predict, batches))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predict, batches * 4))
    for result, wanted in zip(results, expected * 4, strict=True):
        np.testing.assert_array_equal(result, wanted)
    assert kusari.config.train and model.norm.N == 0
