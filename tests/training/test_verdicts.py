import itertools
from fractions import Fraction

import numpy as np
import pytest

import kusari
from kusari.serializers import NpzDeserializer, load_npz
from kusari.training import extensions as E
from kusari.training import triggers as T
from tests.training.toy import counter, entries, record

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
VALUES = [5, 5, 6, 6, 1, 1, 9, 0.5, 7, 7, 7, 7]


def every_third_call():
    calls = itertools.count(1)
    return lambda _: next(calls) % 3 == 0


BUILT_IN = [
    (lambda: T.IntervalTrigger(3, "iteration"), [3, 6]),
    (lambda: T.IntervalTrigger(1, "epoch"), [3, 5, 8]),
    (lambda: T.ManualScheduleTrigger([2, 7], "iteration"), [2, 7]),
    (T.OnceTrigger, [1]),
    (lambda: T.MinValueTrigger("value", (2, "iteration")), [2, 6]),
]


@pytest.mark.parametrize("make, expected", [*BUILT_IN, (every_third_call, [3, 6])])
def test_a_shared_trigger_fires_for_all(tmp_path, make, expected):
    trainer, trigger = counter(tmp_path, values=VALUES), make()
    seen = [record(trainer, trigger=trigger) for _ in range(2)]
    trainer.extend(log := E.LogReport(trigger=trigger))
    trainer.run()
    assert seen == [expected] * 2 and [entry["iteration"] for entry in log.log] == expected


@pytest.mark.parametrize("make, expected", BUILT_IN)
def test_resuming_between_two_extensions_that_share_a_trigger(tmp_path, make, expected):
    def build():
        trainer, trigger = counter(tmp_path, values=VALUES), make()
        trainer.extend(E.snapshot(), trigger=trigger, priority=500)
        return trainer, record(trainer, trigger=trigger)

    build()[0].run()
    trainer, seen = build()
    load_npz(tmp_path / f"snapshot_iter_{expected[0]}", trainer)
    trainer.run()
    assert seen == expected


def test_the_stop_trigger_may_be_shared_and_called_by_hand(tmp_path):
    end = T.IntervalTrigger(3, "iteration")
    trainer = counter(tmp_path, end)
    by_hand, seen = record(trainer, end), record(trainer, trigger=end)
    trainer.run()
    assert by_hand == [False, False, True] and seen == [3]


def test_a_shared_function_sees_what_was_reported_meanwhile(tmp_path):
    def has_score(trainer):
        return "score" in trainer.observation

    trainer = counter(tmp_path, 1)
    early, late = (record(trainer, trigger=has_score, priority=p) for p in (3, 1))
    record(trainer, lambda _: kusari.report({"score": 1}), priority=2)
    trainer.run()
    assert (early, late) == ([], [1])


def early_stopping(patience, limit):
    return T.EarlyStoppingTrigger(
        (1, "iteration"), "value", patience, max_trigger=(limit, "iteration")
    )


@pytest.mark.parametrize("is_old_file", [False, True])
@pytest.mark.parametrize(
    "make, extension",
    [
        (lambda more: (4 + more, "iteration"), 1),
        (lambda more: (1 + more, "epoch"), 2),
        (lambda more: T.ManualScheduleTrigger(4 + more, "iteration"), 1),
        (lambda more: early_stopping(2 + more, 9), 1),
        (lambda more: early_stopping(9, 4 + more), 1),
    ],
)
def test_a_finished_run_trains_on_only_if_it_is_extended(tmp_path, make, extension, is_old_file):
    finished = counter(tmp_path, make(0), VALUES)
    finished.run()
    stored = {k: v for k, v in entries(finished).items() if not (is_old_file and "answer" in k)}
    for more in 0, 1:
        trainer = counter(tmp_path, make(more), VALUES)
        NpzDeserializer(stored).load(trainer)
        trainer.run()
        assert trainer.updater.iteration == finished.updater.iteration + more * extension


def test_a_run_loaded_past_its_end_says_so(tmp_path):
    finished, trainer = counter(tmp_path, 5), counter(tmp_path, 3)
    finished.run()
    NpzDeserializer(entries(finished)).load(trainer)
    with pytest.warns(UserWarning, match="at iteration 5, past its end at 3"):
        trainer.run()
    assert trainer.updater.iteration == 5


@pytest.mark.parametrize("size", [10, 30, 7])
@pytest.mark.parametrize("period", ["1/10", "1/5", "3/10", "1/3", "7/10", "11/10"])
def test_fractions_of_epochs_fire_as_in_exact_arithmetic(period, size):
    period = Fraction(period)
    points = [float(k * period) for k in range(1, 300)]
    triggers = T.IntervalTrigger(float(period), "epoch"), T.ManualScheduleTrigger(points, "epoch")
    iterator = kusari.iterators.SerialIterator(np.zeros(size), 1)
    trainer = type("Trainer", (), {"updater": iterator})
    for iterator.iteration in range(1, 20 * size):
        iterator.next()
        before, now = (Fraction(iterator.iteration - k, size) // period for k in (1, 0))
        assert [trigger(trainer) for trigger in triggers] == [before != now] * 2
