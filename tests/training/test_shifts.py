import warnings
from unittest import mock

import pytest

import kusari
from kusari.serializers import NpzDeserializer, load_npz
from kusari.training import extensions as E
from kusari.training.triggers import ManualScheduleTrigger
from tests.training.toy import counter, entries, optimizer_of, record

CASES = [
    (lambda: [E.ExponentialShift("lr", 0.5)], [2.0**-t for t in range(8)]),
    (lambda: [E.ExponentialShift("lr", 0.5, 2, 0.3)], [2, 1, 0.5, *[0.3] * 5]),
    (lambda: [E.ExponentialShift("lr", 2, -1, -5)], [-1, -2, -4, *[-5] * 5]),
    (lambda: [E.ExponentialShift("lr", 1e200, 1, 3)], [1, *[3] * 7]),
    (lambda: [E.LinearShift("lr", (1, 3), (2, 6))], [1, 1, 1, 1.5, 2, 2.5, 3, 3]),
    (lambda: [E.WarmupShift("lr", 0.2, 4, 1)], [0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1]),
    (lambda: [E.PolynomialShift("lr", 2, 5)], [1, 0.64, 0.36, 0.16, 0.04, 0, 0, 0]),
    (lambda: [E.PolynomialShift("lr", 2, 5, 2, 0.5)], [2, 1.28, 0.72, *[0.5] * 5]),
    (lambda: [E.InverseShift("lr", 1, 2)], [(1 + t) ** -2 for t in range(8)]),
    (lambda: [E.InverseShift("lr", 1, -1, 2, 7)], [2, 4, 6, *[7] * 5]),
    (lambda: [E.MultistepShift("lr", 0.5, [2, 5], 4)], [4, 4, 2, 2, 2, 1, 1, 1]),
    (lambda: [E.MultistepShift("lr", 2, [0, 2, 2, 5], None)], [1, 2, 4, 8, 8, 16, 16, 16]),
    (lambda: [E.CosineShift("lr", 5, warmup=2)], [0, 0.5, 1, 0.75, 0.25, 0, 0, 0]),
    (lambda: [E.CosineShift("lr", 3, init=5, target=1)], [5, 4, 2, *[1] * 5]),
    (lambda: [E.StepShift("lr", 0.5, 3)], [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25]),
    (
        lambda: [E.StepShift("lr", 0.5, 3), E.WarmupShift("lr", 0.2, 2, 1)],
        [0.2, 0.6, 1, 0.5, 0.5, 0.5, 0.25, 0.25],
    ),
    (
        lambda: [E.WarmupShift("lr", 0.2, 2, 1), E.StepShift("lr", 0.5, 3)],
        [0.2, 0.6, 1, 0.5, 0.5, 0.5, 0.25, 0.25],
    ),
    (
        lambda: [E.StepShift("lr", 0.5, 5), E.WarmupShift("lr", None, 3, 4)],
        [1, 2, 3, 4, 4, 2, 2, 2],
    ),
    (
        lambda: [E.WarmupShift("lr", 0.25, 3, None), E.StepShift("lr", 0.5, 5)],
        [0.25, 0.5, 0.75, 1, 1, 0.5, 0.5, 0.5],
    ),
    (lambda: [E.WarmupShift("lr", None, 4, 3)], [1, 1.5, 2, 2.5, 3, 3, 3, 3]),
    (lambda: [E.WarmupShift("lr", 0.2, 0, 3)], [0.2] * 8),
]


def rates(out, shifts, resume=None, lr=1.0, stop=8, **options):
    """Return the rate that each update used."""
    trainer = counter(out, stop, optimizer=kusari.optimizers.SGD(lr))
    seen = record(trainer, lambda trainer: optimizer_of(trainer).lr, priority=1000)
    for shift in shifts:
        trainer.extend(shift)
    trainer.extend(E.snapshot(**options), trigger=(2, "iteration"))
    if resume:
        resume(trainer)
    trainer.run()
    return seen


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make, expected", CASES)
def test_schedule_also_when_resumed(tmp_path, make, expected):
    whole = rates(tmp_path, make())
    assert whole == pytest.approx(expected)
    for start in 2, 6, 4, 6:  # the last loads what a resumed run wrote
        path = tmp_path / f"snapshot_iter_{start}"
        assert rates(tmp_path, make(), lambda t, path=path: load_npz(path, t)) == whole[start:]
    first = rates(tmp_path / "auto", make(), stop=6, autoload=True)
    assert first + rates(tmp_path / "auto", make(), autoload=True) == whole


@pytest.mark.parametrize("lr", [8.0, 0.25])  # 0.25 happens to be the shifted value
def test_a_new_rate_in_the_resuming_script_wins_from_the_next_shift(tmp_path, lr):
    rates(tmp_path, [E.ExponentialShift("lr", 0.5)])
    path = tmp_path / "snapshot_iter_2"
    seen = rates(tmp_path, [E.ExponentialShift("lr", 0.5)], lambda t: load_npz(path, t), lr, 4)
    assert seen == [0.25, lr / 8]


def test_resuming_from_chainers_entries(tmp_path):
    trainer = counter(tmp_path, 2)
    trainer.extend(E.WarmupShift("lr", 0.2, 4, 1))
    trainer.run()
    stored = {
        key: value
        for key, value in entries(trainer).items()
        if not key.startswith("resume/") and not key.endswith(("_run", "_last_value"))
    }
    seen = rates(tmp_path, [E.WarmupShift("lr", 0.2, 4, 1)], NpzDeserializer(stored).load, stop=5)
    assert seen == pytest.approx([0.6, 0.8, 1])


def test_an_attribute_that_the_optimizer_lacks(tmp_path):
    with pytest.raises(AttributeError, match="'alpha', which SGD"):
        rates(tmp_path, [E.LinearShift("alpha", (1, 0), (0, 5))])


@pytest.mark.parametrize(
    "first, second, points, warns",
    [
        (E.ExponentialShift("lr", 0.1), E.ExponentialShift("lr", 0.1), ([2], [4]), 1),
        (E.LinearShift("lr", (0, 1), (0, 2)), E.StepShift("lr", 2, 1, 1), (range(9),) * 2, 1),
        (E.ExponentialShift("lr", 0.1), E.ExponentialShift("lr", 2, 1), ([1, 2], [4, 5]), 0),
    ],
)
def test_schedules_that_undo_each_other_get_one_warning(tmp_path, first, second, points, warns):
    trainer = counter(tmp_path)
    for shift, when in zip((first, second), points, strict=True):
        trainer.extend(shift, trigger=ManualScheduleTrigger(when, "iteration"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.run()
    assert ["overwrites the lr" in str(warning.message) for warning in caught] == [True] * warns


def test_resuming_with_a_mock_optimizer():
    def start():
        optimizer, trainer = mock.MagicMock(x=4.0), kusari.testing.get_trainer_with_mock_updater()
        trainer.updater.get_optimizer.return_value = optimizer
        return optimizer, trainer, E.ExponentialShift("x", 0.5)

    _, trainer, shift = start()
    shift.initialize(trainer)
    shift(trainer)
    optimizer, trainer, resumed = start()
    NpzDeserializer(entries(shift)).load(resumed)
    resumed.initialize(trainer)
    assert optimizer.x == 2
    resumed(trainer)
    assert optimizer.x == 1
