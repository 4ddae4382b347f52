import math
from types import SimpleNamespace

import pytest

from kusari.serializers import load_npz
from kusari.training import extensions, get_trigger, triggers
from tests.training.toy import counter, record

VALUES = [5, 3, 1, 1, 6, 6, 0, 4, 0]
EVERY_SECOND = (2, "iteration")  # the means are 4, 1, 6 and 2
CASES = [
    (lambda: (3, "iteration"), [3, 6, 9]),
    (lambda: (1, "epoch"), [3, 5, 8]),
    (lambda: (0.5, "epoch"), [2, 3, 4, 5, 7, 8, 9]),
    (lambda: triggers.ManualScheduleTrigger([2.5, 1], "epoch"), [3, 7]),
    (lambda: triggers.ManualScheduleTrigger(4, "iteration"), [4]),
    (lambda: triggers.MaxValueTrigger("value", EVERY_SECOND), [2, 6]),
    (lambda: triggers.MinValueTrigger("value", EVERY_SECOND), [2, 4]),
    (lambda: triggers.OnceTrigger(), [1]),
    (lambda: triggers.EarlyStoppingTrigger(EVERY_SECOND, "value", patience=2), [8]),
]


@pytest.mark.parametrize("priority", [100, -200])  # before and after the snapshot
@pytest.mark.parametrize("make, expected", CASES)
def test_firing_times_also_when_resumed(tmp_path, make, expected, priority):
    for start in 0, 3, 6:
        trainer = counter(tmp_path, 9, VALUES)
        fired = record(trainer, trigger=make(), priority=priority)
        trainer.extend(extensions.snapshot(), trigger=(3, "iteration"))
        if start:
            load_npz(tmp_path / f"snapshot_iter_{start}", trainer)
        trainer.run()
        assert fired == [i for i in expected if i > start or (i == start and priority < 0)]


@pytest.mark.parametrize("start", [0, 2, 3, 4, 6, 8])
def test_early_stopping_sees_the_iteration_of_the_snapshot(tmp_path, start):
    def make():
        stop = triggers.EarlyStoppingTrigger(EVERY_SECOND, "value", patients=2)
        trainer = counter(tmp_path, stop, VALUES)
        trainer.extend(extensions.snapshot(), trigger=(1, "iteration"))
        return trainer

    make().run()
    trainer = make()
    if start:
        load_npz(tmp_path / f"snapshot_iter_{start}", trainer)
    trainer.run()
    assert (trainer.updater.iteration, trainer.stop_trigger.best) == (8, 1)


def test_once_on_resume_and_a_trigger_added_on_resume(tmp_path):
    first = counter(tmp_path, 4)
    record(first, trigger=triggers.OnceTrigger(call_on_resume=True))
    first.extend(extensions.snapshot(), trigger=(4, "iteration"))
    first.run()
    second = counter(tmp_path, 8)
    once = record(second, trigger=triggers.OnceTrigger(call_on_resume=True))
    added = record(second, trigger=(3, "iteration"))
    load_npz(tmp_path / "snapshot_iter_4", second)
    second.run()
    assert (once, added) == ([5], [6])


def test_nan_is_never_the_best(tmp_path):
    trainer = counter(tmp_path, 4, [math.nan, 2, math.nan, 1])
    fired = record(trainer, trigger=triggers.MinValueTrigger("value", (1, "iteration")))
    trainer.run()
    assert fired == [2, 4]


def test_time_trigger():
    trigger = triggers.TimeTrigger(10)
    times = [1, 10.5, 19, 21]
    assert [t for t in times if trigger(SimpleNamespace(elapsed_time=t))] == [10.5, 21]


def test_mistakes_are_named(tmp_path):
    with pytest.raises(ValueError, match="'epochs'"):
        get_trigger((1, "epochs"))
    with pytest.raises(TypeError, match="not 10"):
        get_trigger(10)
    trainer = counter(tmp_path)
    record(trainer, trigger=triggers.MinValueTrigger("vlaue"))
    with pytest.raises(KeyError, match=r"vlaue.*'value'"):
        trainer.run()
    stop = triggers.EarlyStoppingTrigger(monitor="vlaue", max_trigger=(4, "iteration"))
    with pytest.warns(UserWarning, match="vlaue is not in the observation"):
        counter(tmp_path, stop).run()
