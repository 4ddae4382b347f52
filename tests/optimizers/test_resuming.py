import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import optimizer_hooks, optimizers, serializers, training
from tests.serializers.formats import FORMATS, entries


class Smoothing:
    """An optimizer hook with lazily sized state."""

    name, average = "Smoothing", None

    def __call__(self, optimizer):
        grad = optimizer.target.W.grad
        self.average = grad.copy() if self.average is None else (self.average + grad) / 2
        grad[...] = self.average

    def serialize(self, serializer):
        self.average = serializer("average", self.average)


def make_trainer(out, lr=0.1, dtype=np.float32, save=serializers.save_npz, autoload=False):
    np.random.seed(0)
    with kusari.using_config("dtype", dtype):
        model = L.Linear(2, 2)
    optimizer = optimizers.MomentumSGD(lr).setup(model)
    optimizer.add_hook(decay := optimizer_hooks.WeightDecay(0.1))
    optimizer.add_hook(Smoothing())
    optimizer.use_fp32_update()
    if dtype == np.float16:
        optimizer.loss_scaling()
    model.b.update_rule.enabled = False

    def retune(trainer):
        if trainer.updater.iteration == 2:
            optimizer.lr *= np.float64(0.3)
            optimizer.momentum, decay.rate = 0.5, 0.2
            model.b.update_rule.enabled = True
            model.b.update_rule.hyperparam.lr = 0.7

    iterator = kusari.iterators.SerialIterator(np.random.randn(6, 2).astype(dtype), 2)
    updater = training.StandardUpdater(
        iterator, optimizer, loss_func=lambda x: F.mean(F.tanh(model(x)))
    )
    trainer = training.Trainer(updater, (9, "iteration"), out, [retune])
    snapshot = training.extensions.snapshot(savefun=save, autoload=autoload)
    trainer.extend(snapshot, trigger=(3, "iteration"))
    return trainer, optimizer


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("save, load", FORMATS.values(), ids=FORMATS)
def test_a_twice_resumed_run_equals_the_whole_one(save, load, dtype, tmp_path):
    trainer, whole = make_trainer(tmp_path / "0", dtype=dtype, save=save)
    trainer.run()
    for turn in 1, 2:
        trainer, resumed = make_trainer(tmp_path / str(turn), dtype=dtype, save=save)
        load(tmp_path / str(turn - 1) / f"snapshot_iter_{3 * turn}", trainer)
        trainer.run()
        assert entries(resumed.target) == entries(whole.target)
        assert entries(resumed) == entries(whole)
        assert resumed._loss_scale == whole._loss_scale


@pytest.mark.parametrize("autoload", [False, True])
@pytest.mark.parametrize("lr, expected", [(0.1, 0.03), (0.5, 0.5)])
def test_a_new_learning_rate_in_the_script_wins(lr, expected, autoload, tmp_path):
    make_trainer(tmp_path)[0].run()
    trainer, optimizer = make_trainer(tmp_path, lr, autoload=autoload)
    if not autoload:
        serializers.load_npz(tmp_path / "snapshot_iter_3", trainer)
    trainer.run()
    assert (optimizer.lr, optimizer.momentum) == (pytest.approx(expected), 0.5)


def test_a_plain_optimizer_file_has_only_chainers_entries(tmp_path):
    trainer, optimizer = make_trainer(tmp_path, dtype=np.float16)
    trainer.run()
    assert set(entries(optimizer)) == {"t", "epoch", "W/t", "W/v", "b/t", "b/v"}
