"""Lets any code announce values, such as a loss, to whoever is collecting them."""

from __future__ import annotations

import copy
import json
import threading
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ContextDecorator
from typing import Any

import numpy as np

from kusari.autograd import Variable, peek
from kusari.backend import get_array_module, get_device_from_array
from kusari.backend.arrays import is_gpu_array
from kusari.configuration import config
from kusari.utils.blocks import SureExit
from kusari.utils.notices import warn

__all__ = ["DictSummary", "Reporter", "Summary", "get_current_reporter", "report", "report_scope"]

_NOT_STORED = "The file holds no statistics, so the next report averages only what follows."


class _Active(threading.local):
    def __init__(self) -> None:
        self.reporters: list[Reporter] = []


_active = _Active()


class Reporter:
    """Collects reported values in `observation`, under the names of those who report them.

    >>> model, reporter, observation = kusari.Link(), Reporter(), {}
    >>> reporter.add_observer("main", model)
    >>> with reporter.scope(observation):
    ...     report({"loss": 0.5}, model)
    >>> observation
    {'main/loss': 0.5}
    """

    def __init__(self) -> None:
        self._observer_names: dict[int, str] = {}
        self._observers: dict[int, object] = {}  # kept alive, so that no id is used again
        self.observation: dict[str, Any] = {}

    def __enter__(self) -> None:
        """Make this the thread's current reporter."""
        _active.reporters.append(self)

    def _leave(self) -> None:
        _active.reporters.pop()

    __exit__ = SureExit(_leave, lambda reporter: len(_active.reporters))

    def scope(self, observation: dict[str, Any]) -> AbstractContextManager[None]:
        """Be the current reporter, and collect in `observation`, inside a ``with`` block."""
        return _Scope(self, observation)

    def add_observer(self, name: str, observer: object) -> None:
        """Store what `observer` reports under ``name/key``."""
        # A compiled link reports as the link that it was made from.
        for each in observer, getattr(observer, "__wrapped__", observer):
            self._observer_names[id(each)] = name
            self._observers[id(each)] = each

    def add_observers(self, prefix: str, observers: Iterable[tuple[str, object]]) -> None:
        """Add each ``(name, observer)``, as ``namedlinks()`` yields them, with `prefix`."""
        for name, observer in observers:
            self.add_observer(prefix + name, observer)

    def report(self, values: Mapping[str, Any], observer: object = None) -> None:
        """Store `values`. Variables lose their graph, unless ``config.keep_graph_on_report``."""
        if observer is not None:
            name = self._observer_names.get(id(observer))
            if name is None:
                raise KeyError(
                    f"The {type(observer).__name__} that reports {list(values)} is not registered "
                    "with the reporter. Assign it inside its parent's init_scope, or call "
                    "add_observer."
                )
            values = {f"{name}/{key}": value for key, value in values.items()}
        keep = config.keep_graph_on_report
        for key, value in values.items():
            self.observation[key] = value if keep else _without_graph(value)


class _Scope(ContextDecorator):
    def __init__(self, reporter: Reporter | None, observation: dict[str, Any]) -> None:
        self.reporter, self.observation = reporter, observation
        self.outer: list[tuple[Reporter, dict[str, Any], int]] = []

    def __enter__(self) -> None:
        reporter = get_current_reporter() if self.reporter is None else self.reporter
        self.outer.append((reporter, reporter.observation, len(_active.reporters)))
        reporter.observation = self.observation
        reporter.__enter__()

    def _leave(self) -> None:
        reporter, observation, depth = self.outer[-1]
        reporter.observation = observation
        if len(_active.reporters) > depth:
            type(reporter).__exit__(reporter, None, None, None)
        del self.outer[-1]

    __exit__ = SureExit(_leave, lambda scope: len(scope.outer))


def _without_graph(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_without_graph, value))
    return copy.copy(value) if isinstance(value, Variable) else value


def get_current_reporter() -> Reporter:
    """Return the innermost reporter that this thread has entered."""
    if not _active.reporters:
        raise IndexError("No reporter is current. Enter one: `with kusari.Reporter():`.")
    return _active.reporters[-1]


def report(values: Mapping[str, Any], observer: object = None) -> None:
    """Give `values` to the current reporter. Without one, do nothing.

    Args:
        values: A dict of numbers, arrays or Variables, by the names to log them under.
        observer: The link that reports, whose path goes before each name; or None.
    """
    if _active.reporters:
        _active.reporters[-1].report(values, observer)


def report_scope(observation: dict[str, Any]) -> AbstractContextManager[None]:
    """Have the current reporter collect in `observation` inside a ``with`` block."""
    return _Scope(None, observation)


def _widened(value: Any) -> Any:
    """Return a scalar in double precision. One on a GPU stays there, so that nothing waits."""
    value = peek(value)
    if is_gpu_array(value):
        return value.astype(np.float64)
    if isinstance(value, str | bytes):
        raise TypeError(f"Only numbers can be averaged, not the text {value!r}.")
    return np.float64(value)


def _is_scalar(value: Any) -> bool:
    return bool(np.isscalar(value) or getattr(value, "ndim", None) == 0)


class Summary:
    """The running mean and standard deviation of a series of scalars, in double precision.

    >>> summary = Summary()
    >>> summary.add(1)
    >>> summary.add(5, weight=3)
    >>> float(summary.compute_mean())
    4.0
    """

    def __init__(self) -> None:
        self._x: Any = 0.0
        self._x2: Any = 0.0  # only for files, whose layout is Chainer's
        self._n: Any = 0
        self._scatter: Any = 0.0  # squares around the running mean, which do not cancel

    def add(self, value: Any, weight: Any = 1) -> None:
        """Count `value`, a number or a 0-d array, `weight` times."""
        value = _widened(value)
        if not isinstance(weight, int):
            weight = float(peek(weight))
        if weight == 0:
            return
        n = self._n + weight
        with get_device_from_array(value).create_context(), np.errstate(all="ignore"):
            if self._n and n:
                offset = value - self._x / self._n
                self._scatter = self._scatter + offset * offset * (weight * self._n / n)
            self._x = self._x + weight * value
            self._x2 = self._x2 + weight * value * value
        self._n = n

    def compute_mean(self) -> Any:
        """Return the weighted mean of the values so far."""
        if not self._n:
            raise ZeroDivisionError("The summary is empty, so it has no mean.")
        with get_device_from_array(self._x).create_context():
            return self._x / self._n

    def make_statistics(self) -> tuple[Any, Any]:
        """Return the mean and the standard deviation."""
        mean = self.compute_mean()
        with get_device_from_array(mean).create_context():
            return mean, get_array_module(self._scatter).sqrt(self._scatter / self._n)

    def serialize(self, serializer: Any) -> None:
        try:
            self._x = np.float64(serializer("_x", float(self._x)))
        except KeyError:  # Chainer 3 and earlier stored none
            warn(_NOT_STORED)
            return
        self._x2 = np.float64(serializer("_x2", float(self._x2)))
        # Chainer loads a count only as an integer, and stores a sum of weights as a float.
        n = float(serializer("_n", float(self._n) if hasattr(serializer, "load") else self._n))
        self._n = int(n) if n.is_integer() else n
        try:
            self._scatter = np.float64(serializer("_scatter", float(self._scatter)))
        except KeyError:  # Chainer's files
            self._scatter = max(self._x2 - self._x * self._x / n, 0.0) if n else 0.0


class DictSummary:
    """A `Summary` for each key of a series of dictionaries.

    >>> summary = DictSummary()
    >>> summary.add({"loss": 1.0, "image": np.ones((2, 2))})
    >>> summary.add({"loss": (4.0, 2)})
    >>> {key: float(mean) for key, mean in summary.compute_mean().items()}
    {'loss': 3.0}
    """

    def __init__(self) -> None:
        self._summaries: dict[str, Summary] = {}

    def add(self, d: Mapping[str, Any]) -> None:
        """Add the scalars and the ``(scalar, weight)`` pairs of `d`; ignore everything else."""
        for key, entry in d.items():
            value, weight = entry[:2] if isinstance(entry, tuple) else (entry, 1)
            if not _is_scalar(weight):
                raise ValueError(f"The weight of {key!r} must be a scalar, not {weight!r}.")
            if _is_scalar(value):
                summary = self._summaries.get(key) or Summary()
                try:
                    summary.add(value, weight)
                except TypeError as error:
                    raise TypeError(f"Cannot average {key!r}. {error}") from None
                self._summaries[key] = summary

    def compute_mean(self) -> dict[str, Any]:
        """Return a dict with the weighted mean of each key's values so far."""
        return {key: each.compute_mean() for key, each in self._summaries.items() if each._n}

    def make_statistics(self) -> dict[str, Any]:
        """Return each mean under its key, and each standard deviation under ``key.std``."""
        statistics = {}
        for key, summary in self._summaries.items():
            if summary._n:
                statistics[key], statistics[f"{key}.std"] = summary.make_statistics()
        return statistics

    def serialize(self, serializer: Any) -> None:
        try:
            names = json.loads(str(serializer("_names", json.dumps(list(self._summaries)))))
        except KeyError:
            warn(_NOT_STORED)
            names = []
        summaries = {name: self._summaries.get(name) or Summary() for name in names}
        for index, summary in enumerate(summaries.values()):
            summary.serialize(serializer["_summaries"][str(index)])
        self._summaries = summaries
