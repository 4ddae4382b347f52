"""Callables that take the Trainer once an iteration and tell whether it is time to act."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kusari.reporter import DictSummary
from kusari.training.storing import lacks, serialize_number, serialize_part
from kusari.training.verdicts import Trigger, fires, has_ended
from kusari.utils.docstrings import shares

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer

__all__ = [
    "BestValueTrigger",
    "EarlyStoppingTrigger",
    "IntervalTrigger",
    "ManualScheduleTrigger",
    "MaxValueTrigger",
    "MinValueTrigger",
    "OnceTrigger",
    "TimeTrigger",
    "get_trigger",
]

# In binary, 0.3 is just short of 3 * 0.1. This covers rounding, and is far less than one example.
_ROUNDING = 1 + 1e-14


def _never(trainer: Trainer) -> bool:
    return False


def get_trigger(trigger: Any) -> Any:
    """Turn any of the ways to give a trigger into one.

    Args:
        trigger: A function of the Trainer, a pair ``(period, unit)``, or None for never.

    Returns:
        A callable that takes the Trainer, and tells whether to fire.
    """
    if callable(trigger):
        return trigger
    if trigger is None:
        return _never
    if not isinstance(trigger, tuple | list) or len(trigger) != 2:
        raise TypeError(
            f"A trigger is a callable or a pair such as (10, 'epoch'), not {trigger!r}."
        )
    return IntervalTrigger(*trigger)


class _ProgressTrigger(Trigger):
    """Looks at the stretch of training since its last call."""

    def __init__(self, unit: str) -> None:
        if unit not in ("epoch", "iteration"):
            raise ValueError(f"A trigger's unit is 'epoch' or 'iteration', not {unit!r}.")
        self.unit = unit
        self._previous_iteration = 0  # negative if a snapshot did not hold it
        self._previous_epoch_detail = 0.0

    def _advance(self, trainer: Trainer) -> tuple[float, float]:
        """Return the progress at the last call and now."""
        updater = trainer.updater
        if self.unit == "epoch":
            before, now = self._previous_epoch_detail, updater.epoch_detail
            if before < 0:
                before = updater.previous_epoch_detail or 0.0
        else:
            before, now = self._previous_iteration, updater.iteration
            if before < 0:
                before = max(now - 1, 0)
        self._previous_iteration = updater.iteration
        self._previous_epoch_detail = getattr(updater, "epoch_detail", None) or 0.0
        return before * _ROUNDING, now * _ROUNDING

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        if lacks(serializer, "previous_iteration"):  # the resuming script added this trigger
            self._previous_iteration, self._previous_epoch_detail = -1, -1.0
            return
        self._previous_iteration = serializer("previous_iteration", self._previous_iteration)
        self._previous_epoch_detail = serializer(
            "previous_epoch_detail", float(self._previous_epoch_detail)
        )


class IntervalTrigger(_ProgressTrigger):
    """Fires at regular intervals. A pair such as ``(10, "epoch")`` stands for one.

    Args:
        period: The length of an interval. Epochs may be fractions.
        unit: "epoch" or "iteration".
    """

    def __init__(self, period: float, unit: str) -> None:
        super().__init__(unit)
        self.period = period
        self.count: float = 0

    def _decide(self, trainer: Trainer) -> bool:
        if self.period == 0:
            raise ValueError(f"{self} has no period. For a trigger that never fires, use None.")
        before, now = self._advance(trainer)
        if self.unit == "epoch":
            self.count = now // self.period
        return bool(before // self.period != now // self.period)

    def _terms(self) -> str:
        return f"{self.period} {self.unit}"

    def _has_ended(self, trainer: Trainer) -> bool:
        updater = trainer.updater
        now = updater.epoch_detail if self.unit == "epoch" else updater.iteration
        if not 0 < self.period <= now * _ROUNDING:
            return False
        before = getattr(updater, "previous_epoch_detail", 0) if self.unit == "epoch" else now - 1
        if (before or 0) * _ROUNDING >= self.period:
            warnings.warn(
                f"The loaded run is at {self.unit} {now:g}, past its end at {self.period}, so it "
                "does not train. The stop trigger counts from the very start: raise it to go on.",
                stacklevel=5,
            )
        return True

    def get_training_length(self) -> tuple[float, str]:
        return self.period, self.unit

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.period}, {self.unit!r})"


@shares(IntervalTrigger)
class ManualScheduleTrigger(_ProgressTrigger):
    """Fires at given points of the training.

    Args:
        points: A number, or a list of them.
    """

    def __init__(self, points: Any, unit: str) -> None:
        super().__init__(unit)
        self.points = list(points) if hasattr(points, "__iter__") else [points]
        self.finished = False

    def _decide(self, trainer: Trainer) -> bool:
        before, now = self._advance(trainer)
        self.finished = all(point <= now for point in self.points)
        return any(before < point <= now for point in self.points)

    def _terms(self) -> str:
        return f"{len(self.points)} to {max(self.points, default=0)} {self.unit}"

    def _has_ended(self, trainer: Trainer) -> bool:
        updater = trainer.updater
        now = updater.epoch_detail if self.unit == "epoch" else updater.iteration
        return bool(max(self.points, default=math.inf) <= now * _ROUNDING)

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        self.finished = serializer.optional("finished", self.finished)


class OnceTrigger(Trigger):
    """Fires at its first call.

    Args:
        call_on_resume: Also fire at the first call of each resumed run.
    """

    def __init__(self, call_on_resume: bool = False) -> None:
        self._flag_first, self._flag_resumed = True, call_on_resume

    @property
    def finished(self) -> bool:
        return not (self._flag_first or self._flag_resumed)

    def _decide(self, trainer: Trainer) -> bool:
        fires = not self.finished
        self._flag_first = self._flag_resumed = False
        return fires

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        self._flag_first = serializer.optional("_flag_first", self._flag_first)


class TimeTrigger(Trigger):
    """Fires at regular intervals of the time spent in training.

    Args:
        period: The length of an interval, in seconds.
    """

    def __init__(self, period: float) -> None:
        self._period = self._next_time = period

    def _decide(self, trainer: Trainer) -> bool:
        if trainer.elapsed_time <= self._next_time:
            return False
        self._next_time += self._period
        return True

    def _terms(self) -> str:
        return str(self._period)

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        self._next_time = serializer("next_time", float(self._next_time))


class _ValueTrigger(Trigger):
    """Looks at the mean of one reported value over each interval."""

    def __init__(self, trigger: Any) -> None:
        self._interval_trigger = get_trigger(trigger)
        self._summary = DictSummary()

    def _collect(self, trainer: Trainer, key: str) -> None:
        if key in trainer.observation:
            self._summary.add({key: trainer.observation[key]})

    def _take_mean(self, trainer: Trainer, key: str) -> float:
        means, self._summary = self._summary.compute_mean(), DictSummary()
        if key not in means:
            raise KeyError(
                f"{type(self).__name__} watches {key!r}, but no such scalar was reported in its "
                f"interval. The last iteration reported {list(trainer.observation)}."
            )
        return float(means[key])

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        serialize_part(serializer, "interval_trigger", self._interval_trigger)
        self._summary.serialize(serializer["summary"])


class BestValueTrigger(_ValueTrigger):
    """Fires when ``compare(best, mean)`` holds for the mean of `key` over an interval.

    The first mean is the best so far. NaN never is.

    Args:
        key: The key of the reported value, such as "validation/main/loss".
        compare: Takes the best mean so far and the new one, and tells whether the new one is
            better.
        trigger: The interval.
    """

    def __init__(
        self, key: str, compare: Callable[[float, float], bool], trigger: Any = (1, "epoch")
    ) -> None:
        super().__init__(trigger)
        self._key, self._compare = key, compare
        self._best_value: float | None = None

    def _decide(self, trainer: Trainer) -> bool:
        self._collect(trainer, self._key)
        if not fires(self._interval_trigger, trainer):
            return False
        mean, best = self._take_mean(trainer, self._key), self._best_value
        if math.isnan(mean) or not (best is None or math.isnan(best) or self._compare(best, mean)):
            return False
        self._best_value = mean
        return True

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        if not lacks(serializer, "best_value"):
            self._best_value = serialize_number(serializer, "best_value", self._best_value)


@shares(BestValueTrigger)
class MaxValueTrigger(BestValueTrigger):
    """Fires when the mean of `key` over an interval is the highest so far."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.lt, trigger)


@shares(BestValueTrigger)
class MinValueTrigger(BestValueTrigger):
    """Fires when the mean of `key` over an interval is the lowest so far."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.gt, trigger)


class EarlyStoppingTrigger(_ValueTrigger):
    """A stop trigger that fires once a value has ceased to improve.

    Args:
        check_trigger: The intervals over which `monitor` is averaged.
        monitor: The key of the value.
        patience: How many checks in a row may bring no improvement; 3 by default.
        mode: "min", "max", or "auto", which is "max" if `monitor` contains "accuracy".
        verbose: Print a line on stopping early.
        max_trigger: When to stop in any case.
        patients: Another name for `patience`.
    """

    def __init__(
        self,
        check_trigger: Any = (1, "epoch"),
        monitor: str = "main/loss",
        patience: int | None = None,
        mode: str = "auto",
        verbose: bool = False,
        max_trigger: Any = (100, "epoch"),
        *,
        patients: int | None = None,
    ) -> None:
        if patience is not None and patients is not None:
            raise TypeError("patients is another name for patience. Pass only patience.")
        if mode not in ("min", "max"):
            if mode != "auto":
                warnings.warn(f"mode {mode!r} counts as 'auto'; use 'min' or 'max'.", stacklevel=2)
            mode = "max" if "accuracy" in monitor else "min"
        super().__init__(check_trigger)
        self.patience = next(n for n in (patience, patients, 3) if n is not None)
        self.monitor, self.verbose = monitor, verbose
        self._max_trigger = get_trigger(max_trigger)
        self._compare = operator.gt if mode == "max" else operator.lt
        self.best = -math.inf if mode == "max" else math.inf
        self.count = 0

    def _decide(self, trainer: Trainer) -> bool:
        self._collect(trainer, self.monitor)
        if fires(self._max_trigger, trainer):
            return True
        if not fires(self._interval_trigger, trainer):
            return False
        if self._answer_was_loaded and not trainer.observation:  # saved after its run had ended
            return False
        if self.monitor not in trainer.observation:
            warnings.warn(
                f"Early stopping skips a check: {self.monitor} is not in the observation, "
                f"which has {list(trainer.observation)}.",
                stacklevel=2,
            )
            return False
        mean = self._take_mean(trainer, self.monitor)
        if self._compare(mean, self.best):
            self.best, self.count = mean, 0
        else:
            self.count += 1
        if self.count >= self.patience and self.verbose:
            print(f"Epoch {trainer.updater.epoch}: early stopping")
        return self.count >= self.patience

    def _terms(self) -> str:
        return f"{self.patience} {getattr(self._max_trigger, '_terms', str)()}"

    def _has_ended(self, trainer: Trainer) -> bool:
        return self.count >= max(self.patience, 1) or has_ended(self._max_trigger, trainer)

    def get_training_length(self) -> tuple[float, str]:
        length: tuple[float, str] = self._max_trigger.get_training_length()
        return length

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        serialize_part(serializer, "max_trigger", self._max_trigger)
        self.best = serializer.optional("best", float(self.best))
        self.count = serializer.optional("count", self.count)
