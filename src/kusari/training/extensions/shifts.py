"""Schedules for an attribute of an optimizer, usually the learning rate.

Each counts its own calls as `t`, so its trigger sets the unit. `attr` names the attribute, and
`optimizer` is the updater's "main" by default. `init` is by default the optimizer's value at the
start, and the value goes no further than `target`.

A `WarmupShift` goes first: other schedules for the attribute wait for its end, and start from its
`init`. Any two others that undo each other's work get a warning.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari.optimizers import resuming
from kusari.training.extension import Extension
from kusari.training.storing import is_loading, lacks, serialize_json, serialize_number
from kusari.utils.docstrings import shares

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer

_SCHEDULE = """
Args:
    attr: The optimizer's attribute, such as "alpha" for Adam or "lr" for SGD.
    init: The value before the first call; None for the optimizer's own.
    target: A value at which the change stops. None and 0 set no limit.
    optimizer: By default the updater's "main".
"""


def _power(base: float, exponent: float) -> Any:
    try:
        return base**exponent
    except (OverflowError, ZeroDivisionError):
        return math.inf


def _check_not_negative(**values: float) -> None:
    for name, value in values.items():
        if value < 0:
            raise ValueError(f"{name} must not be negative, but is {value}.")


class _Shift(Extension):
    """Sets the attribute to `_value()` at each call."""

    _grows = False  # whether the value moves away from zero, and so on which side `target` lies
    _rivals: Sequence[_Shift] = ()  # the Trainer's other schedules for this attribute
    _warmups: Sequence[WarmupShift] = ()  # those of them that this one waits for
    _has_warned = False

    def __init__(self, attr: str, init: Any, target: Any, optimizer: Any) -> None:
        self._attr, self._init, self._target, self._optimizer = attr, init, target, optimizer
        self._takes_init = init is None
        self._t = 0
        self._last_value: Any = None
        self._found: Any = None  # the optimizer, once training has started
        self._loaded: dict[str, Any] | None = None
        self._trainer: Any = None

    def _value(self) -> Any:
        """Return the value after `_t` calls, or None to leave the attribute alone."""
        raise NotImplementedError

    def _first_value(self) -> Any:
        return self._init

    def _get_optimizer(self, trainer: Trainer) -> Any:
        return trainer.updater.get_optimizer("main") if self._optimizer is None else self._optimizer

    def _update_value(self, optimizer: Any, value: Any) -> None:
        setattr(optimizer, self._attr, value)
        self._last_value = value

    def _bounded_value(self) -> Any:
        value = self._value()
        if value is None or not self._target:
            return value
        ratio = value / self._target
        return self._target if (ratio > 1 if self._grows else ratio < 1) else value

    def initialize(self, trainer: Trainer) -> None:
        self._trainer, self._found = trainer, self._get_optimizer(trainer)
        if not hasattr(self._found, self._attr):
            raise AttributeError(
                f"{type(self).__name__} shifts {self._attr!r}, which "
                f"{type(self._found).__name__} does not have."
            )
        self._find_rivals(trainer)
        if self._takes_init:
            self._init = getattr(self._found, self._attr)
            for warmup in self._warmups:
                if warmup._init is not None:
                    self._init, self._takes_init = warmup._init, warmup._takes_init
        self._start()

    def _find_rivals(self, trainer: Trainer) -> None:
        entries = getattr(trainer, "_extensions", None)
        self._rivals = [
            other
            for entry in (entries.values() if isinstance(entries, dict) else ())
            if isinstance(other := entry.extension, _Shift)
            and other is not self
            and other._attr == self._attr
            and other._get_optimizer(trainer) is self._found
        ]
        if not isinstance(self, WarmupShift):
            self._warmups = [
                x for x in self._rivals if isinstance(x, WarmupShift) and x._warmup_iter
            ]

    def _set(self, optimizer: Any, value: Any) -> None:
        if all(warmup._t >= warmup._warmup_iter for warmup in self._warmups):
            self._update_value(optimizer, value)

    def _warn_of_rivals(self, value: Any) -> None:
        """Warn if `value` discards another schedule's work, other than by taking over for good."""
        current = getattr(self._found, self._attr)
        if self._has_warned or np.array_equal(current, self._last_value):
            return
        if not (self._takes_init or (self._t > 1 and not np.array_equal(current, value))):
            return
        for rival in self._rivals:
            is_alike = isinstance(rival, WarmupShift) == isinstance(self, WarmupShift)
            if is_alike and rival._t and np.array_equal(current, rival._last_value):
                for shift in self, *self._rivals:
                    shift._has_warned = True
                warnings.warn(
                    f"{self.name} overwrites the {self._attr}={current} that {rival.name} set, "
                    "since each works from its own start. Use one schedule (its trigger may list "
                    "several points), after a WarmupShift if you like.",
                    stacklevel=3,
                )
                return

    def _start(self) -> None:
        """Set the value with which this run begins."""
        optimizer, loaded = self._found, self._loaded
        if loaded is None:
            value = self._last_value
            if value is None:
                value = self._bounded_value() if self._t else self._first_value()
            # A schedule that is over leaves the attribute to one that goes on.
            if value is not None or not any(rival._t for rival in self._rivals):
                self._set(optimizer, self._init if value is None else value)
            return
        # The snapshot may have put the shifted value into the optimizer, where it is no start.
        if self._takes_init and getattr(optimizer, self._attr) == loaded["current"]:
            scripted = resuming.initial_setting(optimizer, self._attr)
            self._init = loaded["init"] if scripted in (None, loaded["scripted"]) else scripted
        # Not `_last_value`: something else may have changed the attribute since.
        setattr(optimizer, self._attr, loaded["current"])

    def __call__(self, trainer: Trainer) -> None:
        self._t += 1
        if (value := self._bounded_value()) is not None:
            if self._rivals:
                self._warn_of_rivals(value)
            self._set(self._get_optimizer(trainer), value)

    def serialize(self, serializer: Any) -> None:
        self._t = serializer("_t", self._t)
        if not lacks(serializer, "_last_value"):
            self._last_value = serialize_number(serializer, "_last_value", self._last_value)
        elif self._t:
            self._last_value = None
            if isinstance(self, ExponentialShift | LinearShift) and "_t" in serializer:
                self._t -= 1  # the file is Chainer 1's, which counted from 1
        if is_loading(serializer):
            has_run = "_run" in serializer
            self._loaded = serialize_json(serializer, "_run", None) if has_run else None
            if getattr(self._trainer, "_is_starting", False):  # an autoload, after `initialize`
                self._start()
        elif self._found is None:
            serialize_json(serializer, "_run", self._loaded)
        else:
            serialize_json(serializer, "_run", self._run_record())

    def _run_record(self) -> dict[str, Any]:
        return {
            "init": self._init,
            "scripted": resuming.initial_setting(self._found, self._attr),
            "current": getattr(self._found, self._attr),
        }


@shares(_SCHEDULE)
class ExponentialShift(_Shift):
    """Sets an optimizer's attribute to ``init * rate ** t`` at the t-th call.

    ``trainer.extend(ExponentialShift("lr", 0.5), trigger=(10, "epoch"))`` halves the learning rate
    every ten epochs.

    Args:
        rate: The factor for each call.
    """

    def __init__(
        self, attr: str, rate: float, init: Any = None, target: Any = None, optimizer: Any = None
    ) -> None:
        _check_not_negative(rate=rate)
        super().__init__(attr, init, target, optimizer)
        self._rate, self._grows = rate, rate > 1

    def _value(self) -> Any:
        return self._init * _power(self._rate, self._t)


@shares(_SCHEDULE)
class StepShift(_Shift):
    """Sets an optimizer's attribute to ``init * gamma ** (t // step)`` at the t-th call.

    Args:
        gamma: The factor for each step.
        step: The number of calls from one step to the next.
    """

    def __init__(
        self,
        attr: str,
        gamma: float,
        step: float,
        init: Any = None,
        target: Any = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, target, optimizer)
        self._gamma, self._step, self._grows = gamma, step, gamma > 1

    def _value(self) -> Any:
        return self._init * _power(self._gamma, math.floor(self._t / self._step))


@shares(_SCHEDULE)
class InverseShift(_Shift):
    """Sets an optimizer's attribute to ``init * (1 + gamma * t) ** -power`` at the t-th call.

    Args:
        gamma: How quickly the value changes; 0 or more.
        power: The exponent. A positive one lowers the value.
    """

    def __init__(
        self,
        attr: str,
        gamma: float,
        power: float,
        init: Any = None,
        target: Any = None,
        optimizer: Any = None,
    ) -> None:
        _check_not_negative(gamma=gamma)
        super().__init__(attr, init, target, optimizer)
        self._gamma, self._power, self._grows = gamma, power, power < 0

    def _value(self) -> Any:
        return self._init * _power(1 + self._gamma * self._t, -self._power)


@shares(_SCHEDULE)
class PolynomialShift(_Shift):
    """Sets an optimizer's attribute to ``init * max(1 - t / max_count, 0) ** rate`` at call t.

    Args:
        rate: The exponent. 1 falls in a line.
        max_count: The number of calls after which the value is 0.
    """

    def __init__(
        self,
        attr: str,
        rate: float,
        max_count: float,
        init: Any = None,
        target: Any = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, target, optimizer)
        self._rate, self._max_count, self._grows = rate, max_count, rate < 0

    def _value(self) -> Any:
        return self._init * _power(max(1 - self._t / self._max_count, 0), self._rate)


class CosineShift(_Shift):
    """Rises in a line from 0 to `init`, then falls along half a cosine to `target`, and stays.

    Args:
        attr: The optimizer's attribute, such as "alpha" for Adam or "lr" for SGD.
        max_count: The number of calls after which `target` is reached, with those of the warm-up.
        warmup: The number of calls that the rise takes.
        init: The peak. By default it is the optimizer's value at the start.
        target: The last value.
        optimizer: By default the updater's "main".

    In a Trainer, ``trainer.extend(CosineShift("alpha", 1000, warmup=100))`` steps with each
    iteration. A loop of your own sets the attribute itself:

    >>> schedule = CosineShift("alpha", 6, warmup=2, init=1.0)
    >>> [round(schedule.value_at(t), 2) for t in range(8)]
    [0.0, 0.5, 1.0, 0.85, 0.5, 0.15, 0.0, 0.0]
    """

    def __init__(
        self,
        attr: str,
        max_count: float,
        warmup: float = 0,
        init: Any = None,
        target: Any = 0.0,
        optimizer: Any = None,
    ) -> None:
        if not 0 <= warmup < max_count:
            raise ValueError(
                f"warmup must be at least 0, and less than max_count, which includes it. "
                f"They are {warmup} and {max_count}."
            )
        super().__init__(attr, init, None, optimizer)
        self._max_count, self._warmup, self._end = max_count, warmup, target

    def value_at(self, t: float) -> Any:
        """Return the value after `t` calls."""
        if self._init is None:
            raise ValueError("Outside a Trainer, CosineShift needs its peak: pass init=.")
        if t < self._warmup:
            return self._init * t / self._warmup
        progress = min((t - self._warmup) / (self._max_count - self._warmup), 1)
        return self._end + (self._init - self._end) * (1 + math.cos(math.pi * progress)) / 2

    def _value(self) -> Any:
        return self.value_at(self._t)

    _first_value = _value


@shares(_SCHEDULE)
class MultistepShift(_Shift):
    """Multiplies an optimizer's attribute by `gamma` at given calls, at most once in a call.

    Args:
        gamma: The factor for each step.
        step_value: The numbers of those calls, in rising order.
    """

    def __init__(
        self, attr: str, gamma: float, step_value: Sequence[int], init: Any, optimizer: Any = None
    ) -> None:
        super().__init__(attr, init, None, optimizer)
        self._gamma, self._step_value = gamma, step_value

    @property
    def _current_step(self) -> int:
        steps, due = 0, 0
        for point in self._step_value:
            due = max(due + 1, math.ceil(point))
            steps += due <= self._t
        return steps

    def _value(self) -> Any:
        return self._init * _power(self._gamma, self._current_step)

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        serializer.optional("_current_step", self._current_step)  # Chainer reads it


@shares(_SCHEDULE)
class LinearShift(_Shift):
    """Moves an optimizer's attribute in a line between two calls, and holds it level outside.

    Args:
        value_range: The first and the last value.
        time_range: The numbers of the calls at which the line begins and ends.
    """

    def __init__(
        self,
        attr: str,
        value_range: Sequence[float],
        time_range: Sequence[float],
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, value_range[0], None, optimizer)
        self._value_range, self._time_range = value_range, time_range

    def _value(self) -> Any:
        (first, last), (start, end) = self._value_range, self._time_range
        if self._t <= start:
            return first
        return (
            last if self._t >= end else first + (self._t - start) / (end - start) * (last - first)
        )

    def _first_value(self) -> Any:
        return self._value()


@shares(_SCHEDULE)
class WarmupShift(_Shift):
    """Moves an optimizer's attribute in a line to `init`, and then leaves it to other schedules.

    Args:
        warmup_start: The first value; None for the optimizer's own.
        warmup_iter: The number of calls that the line takes. With 0, the first value stays.
        init: The value at the end of the line.
    """

    _takes_start = False

    def __init__(
        self,
        attr: str,
        warmup_start: float | None,
        warmup_iter: int,
        init: float,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, None, optimizer)
        self._warmup_start: Any = warmup_start
        self._warmup_iter, self._takes_start = warmup_iter, warmup_start is None

    def _start(self) -> None:
        if self._takes_start and self._loaded and "start" in self._loaded:
            self._warmup_start = self._loaded["start"]
        elif self._warmup_start is None:
            self._warmup_start = getattr(self._found, self._attr)
        super()._start()

    def _run_record(self) -> dict[str, Any]:
        return super()._run_record() | {"start": self._warmup_start}

    def _value(self) -> Any:
        t, total = self._t, self._warmup_iter
        return (t * self._init + (total - t) * self._warmup_start) / total if t <= total else None

    def _first_value(self) -> Any:
        return self._warmup_start
