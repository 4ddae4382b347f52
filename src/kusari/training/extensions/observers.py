"""Extensions that look at the state of training and report on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from kusari import reporter
from kusari.autograd import as_array
from kusari.backend import get_array_module, get_device_from_array, is_array
from kusari.training.extension import PRIORITY_EDITOR, PRIORITY_WRITER, Extension, make_extension
from kusari.training.extensions.averaging import AveragingExtension
from kusari.training.storing import serialize_part
from kusari.training.triggers import get_trigger
from kusari.training.verdicts import fires
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer

# Those of a normal distribution at -3 to 3 standard deviations.
SIGMA_PERCENTILES = (0.13, 2.28, 15.87, 50, 84.13, 97.72, 99.87)


def observe_value(observation_key: str, target_func: Callable[[Trainer], Any]) -> Any:
    """Make an extension that reports a value of your choice, by default once an epoch.

    Args:
        observation_key: The key to report it under.
        target_func: Takes the Trainer, and returns the value.

    Returns:
        The extension, for `Trainer.extend`.
    """

    @make_extension(trigger=(1, "epoch"), priority=PRIORITY_WRITER)
    def _observe_value(trainer: Trainer) -> None:
        trainer.observation[observation_key] = target_func(trainer)

    return _observe_value


@shares(observe_value)
def observe_lr(optimizer_name: str = "main", observation_key: str = "lr") -> Any:
    """Make an extension that reports an optimizer's learning rate, by default once an epoch.

    Args:
        optimizer_name: Its name in the updater.
    """
    return observe_value(
        observation_key, lambda trainer: trainer.updater.get_optimizer(optimizer_name).lr
    )


class MicroAverage(Extension):
    """Reports the sum of one value over an interval, divided by the sum of another.

    Args:
        numerator_key: The key of the first value, such as a count of hits.
        denominator_key: That of the second, such as a count of examples.
        result_key: The key to report the ratio under.
        trigger: The interval.
    """

    priority = PRIORITY_EDITOR

    def __init__(
        self, numerator_key: str, denominator_key: str, result_key: str, trigger: Any = (1, "epoch")
    ) -> None:
        self._numerator_key, self._denominator_key = numerator_key, denominator_key
        self._result_key, self._trigger = result_key, get_trigger(trigger)
        self._numerator = self._denominator = 0.0

    def __call__(self, trainer: Trainer) -> None:
        seen = trainer.observation
        if self._numerator_key not in seen or self._denominator_key not in seen:
            return
        self._numerator += float(as_array(seen[self._numerator_key]))
        self._denominator += float(as_array(seen[self._denominator_key]))
        if fires(self._trigger, trainer):
            ratio = self._numerator / self._denominator if self._denominator else float("nan")
            self._numerator = self._denominator = 0.0
            reporter.report({self._result_key: ratio})

    def serialize(self, serializer: Any) -> None:
        self._numerator = serializer("_numerator", self._numerator)
        self._denominator = serializer("_denominator", self._denominator)
        serialize_part(serializer, "_trigger", self._trigger)


class FailOnNonNumber(Extension):
    """Raises RuntimeError once a parameter holds NaN or infinity."""

    def __call__(self, trainer: Trainer) -> None:
        for name, optimizer in trainer.updater.get_all_optimizers().items():
            for path, param in optimizer.target.namedparams(include_uninit=False):
                with param.device.create_context():
                    if not param.xp.isfinite(param.array).all():
                        raise RuntimeError(
                            f"Training diverged: {path} of optimizer {name!r} is not finite at "
                            f"iteration {trainer.updater.iteration}. Try a lower learning rate."
                        )


def flattened(array: Array) -> Array:
    """Return the elements in a dtype in which they can be summed."""
    return (array.astype(np.float32) if array.dtype == np.float16 else array).ravel()


class ParameterStatistics(AveragingExtension):
    """Reports statistics of each parameter and its gradient, averaged over an interval.

    Args:
        links: A link or several.
        statistics: Functions of a flat array, by name. Each returns a number or a 1-d array.
        report_params: Look at the values.
        report_grads: Look at the gradients.
        prefix: Put before each key; see `report_key_template`.
        trigger: The interval.
        skip_nan_params: For an array that holds NaN, report NaN and call no function.
    """

    default_name = "parameter_statistics"
    priority = PRIORITY_WRITER
    report_key_template = "{prefix}{link_name}{param_name}/{attr_name}/{function_name}"
    default_statistics: dict[str, Callable[[Array], Any]] = {
        "mean": lambda x: x.mean(),
        "std": lambda x: x.std(),
        "min": lambda x: x.min(),
        "max": lambda x: x.max(),
        "zeros": lambda x: (x == 0).sum(),
        "percentile": lambda x: get_array_module(x).percentile(x, SIGMA_PERCENTILES),
    }

    def __init__(
        self,
        links: Any,
        statistics: Mapping[str, Callable[[Array], Any]] | str | None = "default",
        report_params: bool = True,
        report_grads: bool = True,
        prefix: str | None = None,
        trigger: Any = (1, "epoch"),
        skip_nan_params: bool = False,
    ) -> None:
        super().__init__(None, trigger)
        if isinstance(statistics, str):
            if statistics != "default":
                raise ValueError(f"statistics is a dict, None or 'default', not {statistics!r}.")
            statistics = self.default_statistics
        self._links = links if isinstance(links, list | tuple) else [links]
        self._statistics = dict(statistics or {})
        self._attrs = ["data"] * bool(report_params) + ["grad"] * bool(report_grads)
        self._prefix, self._skip_nan_params = prefix, skip_nan_params

    def register_statistics(self, name: str, function: Callable[[Array], Any]) -> None:
        """Also report ``function(flat array)``, under `name`."""
        self._statistics[name] = function

    def _measure(self, array: Array, **names: Any) -> dict[str, Any]:
        results: dict[str, Any] = {}
        flat = flattened(array)
        skip = self._skip_nan_params and get_array_module(flat).isnan(flat).any()
        for name, function in self._statistics.items():
            key = self.report_key_template.format(function_name=name, **names)
            value: Any = np.nan if skip else function(flat)
            if is_array(value) and value.size > 1:
                results |= {f"{key}/{i}": element for i, element in enumerate(value)}
            else:
                results[key] = value
        return results

    def __call__(self, trainer: Trainer) -> None:
        values: dict[str, Any] = {}
        prefix = f"{self._prefix}/" if self._prefix else ""
        for link in self._links:
            for path, param in link.namedparams(include_uninit=False):
                names = {"prefix": prefix, "link_name": link.name, "param_name": path}
                for attr in self._attrs:
                    if (array := getattr(param, attr)) is not None and array.size:
                        with get_device_from_array(array).create_context():
                            values |= self._measure(array, attr_name=attr, **names)
        reporter.report(self._collect(trainer, values) or {})
