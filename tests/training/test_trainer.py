import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import training
from kusari.iterators import SerialIterator
from kusari.training import extensions
from kusari.training.updaters import MultiprocessParallelUpdater, parallel
from tests.training.toy import counter, entries, optimizer_of, record


class Diary(training.Extension):
    def __init__(self, events, fail_in=()):
        self.events, self.fail_in = events, fail_in

    def note(self, event):
        self.events.append(f"{self.name} {event}")
        if event in self.fail_in:
            raise OSError(event)

    def __call__(self, trainer):
        self.note(str(trainer.updater.iteration))

    def initialize(self, trainer):
        self.note("initialize")

    def on_error(self, trainer, exc, tb):
        self.note("on_error")

    def finalize(self):
        self.note("finalize")


def test_extensions_run_by_priority_and_then_in_order(tmp_path):
    trainer, events = counter(tmp_path, 1), []
    trainer.extend(Diary(events), call_before_training=True)
    trainer.extend(Diary(events))
    trainer.extend(Diary(events), "first", priority=training.PRIORITY_WRITER)
    trainer.run()
    assert events[3:7] == ["Diary 0", "first 1", "Diary 1", "Diary_1 1"]
    assert events[7:] == ["first finalize", "Diary finalize", "Diary_1 finalize"]
    assert trainer.elapsed_time == trainer.elapsed_time > 0
    with pytest.raises(RuntimeError, match="only once"):
        trainer.run()
    with pytest.raises(ValueError, match="Diary_1"):
        trainer.get_extension("Dairy")


def test_the_first_error_is_raised_and_everything_is_finalized(tmp_path):
    trainer, events = counter(tmp_path), []
    trainer.extend(Diary(events, ("2", "on_error")), "a")
    trainer.extend(Diary(events), "b")
    with pytest.raises(OSError, match="2"):
        trainer.run()
    assert events[-4:] == ["a on_error", "b on_error", "a finalize", "b finalize"]


def test_a_failing_finalizer_does_not_skip_the_others(tmp_path):
    trainer, events = counter(tmp_path, 1), []
    trainer.extend(Diary(events, ("finalize",)), "a")
    trainer.extend(Diary(events), "b")
    with pytest.raises(OSError, match="finalize"):
        trainer.run()
    assert events[-1] == "b finalize"


def test_updater_counts_epochs(tmp_path):
    trainer = counter(tmp_path, (2, "epoch"))
    trainer.run()
    optimizer = optimizer_of(trainer)
    assert (trainer.updater.iteration, optimizer.epoch, optimizer.target.W.item()) == (5, 2, 5)


def test_dict_batches_are_passed_by_name():
    model = L.Linear(1, 1, nobias=True, initialW=0)
    data = kusari.datasets.DictDataset(a=np.ones((2, 1), "f"), b=np.full((2, 1), 3, "f"))
    optimizer = kusari.optimizers.SGD(1).setup(model)
    updater = training.StandardUpdater(
        SerialIterator(data, 1), optimizer, device=-1, loss_func=lambda b, a: F.sum(model(b - a))
    )
    updater.update()
    assert model.W.item() == -2


class Squares(kusari.Chain):
    """Its loss is a sum over examples, so the gradients of parts of a batch add up."""

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.fc = L.Linear(None, 2)

    def forward(self, x):
        loss = F.sum(self.fc(x) ** 2)
        kusari.report({"loss": loss}, self)
        return loss


def trained(make_updater, lr, out):
    np.random.seed(1)
    optimizer = kusari.optimizers.MomentumSGD(lr).setup(Squares())
    trainer = training.Trainer(make_updater(optimizer), (3, "iteration"), out)
    trainer.run()
    return optimizer.target.fc.W.array, trainer


@pytest.mark.parametrize("batch_size", [2, 5])  # with 2, one copy has nothing to do
def test_parallel_updater_equals_the_standard_one(tmp_path, rng, batch_size):
    def batches():
        return SerialIterator(x, batch_size, shuffle=False)

    x, devices = rng.randn(7, 3).astype("f"), {"main": -1, "b": -1, "c": -1}
    expected, _ = trained(lambda o: training.StandardUpdater(batches(), o), 0.01, tmp_path)
    weights, trainer = trained(
        lambda o: training.ParallelUpdater(batches(), o, devices=devices, loss_scale=8),
        0.01,
        tmp_path,
    )
    np.testing.assert_allclose(weights, expected, rtol=1e-5)
    assert {"main/loss", "b/loss"} <= trainer.observation.keys()


def test_multiprocess_updater_averages_over_its_iterators(tmp_path, rng):
    def halves(optimizer):
        iterators = [SerialIterator(x[i::2], 2, shuffle=False) for i in range(2)]
        with pytest.warns(UserWarning, match="lr is now 0.01"):
            return MultiprocessParallelUpdater(iterators, optimizer, devices=[-1, -1])

    x = rng.randn(8, 3).astype("f")
    whole = SerialIterator(x, 4, shuffle=False)
    expected, _ = trained(lambda o: training.StandardUpdater(whole, o), 0.01, tmp_path)
    weights, trainer = trained(halves, 0.02, tmp_path)
    np.testing.assert_allclose(weights, expected, rtol=1e-5)
    assert entries(trainer.updater)["iterator:replica1/current_position"] == 2


def test_gather_and_scatter():
    link = L.Linear(2, 1, initialW=3)
    link.cleargrads()
    parallel.scatter_grads(link, parallel.gather_params(link) + 1)
    assert parallel.gather_grads(link).tolist() == [4, 4, 1]


@pytest.mark.parametrize("weighted, expected", [(False, (0.5 + 2.5 + 4) / 3), (True, 2)])
def test_evaluator(tmp_path, weighted, expected):
    def measure(x):
        assert not kusari.config.train and not kusari.config.enable_backprop
        kusari.report({"mean": x.mean()}, model)

    model, trainer = kusari.Link(), counter(tmp_path, 5)
    batches = SerialIterator(np.arange(5.0), 2, repeat=False, shuffle=False)
    evaluator = extensions.Evaluator(
        batches, model, eval_func=measure, weight_by_batch_size=weighted, progress_bar=True
    )
    assert evaluator() == {"main/mean": pytest.approx(expected)}
    trainer.extend(evaluator)
    seen = record(trainer, lambda t: t.observation["validation/main/mean"], trigger=(1, "epoch"))
    trainer.run()
    assert seen == pytest.approx([expected] * 2)


def test_evaluator_warns_of_an_endless_iterator():
    with pytest.warns(UserWarning, match="repeat=False"):
        extensions.Evaluator(SerialIterator([1], 1), kusari.Link())
