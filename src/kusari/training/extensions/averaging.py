"""The part that logs and plots share: means of reported values over an interval."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kusari.reporter import DictSummary
from kusari.training.extension import Extension
from kusari.training.storing import serialize_part
from kusari.training.triggers import get_trigger
from kusari.training.verdicts import fires

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer


class AveragingExtension(Extension):
    """Runs in every iteration to collect `keys` (None for all), and acts on its own `trigger`."""

    def __init__(self, keys: Iterable[str] | None, trigger: Any) -> None:
        self._keys = [keys] if isinstance(keys, str) else None if keys is None else list(keys)
        self._trigger = get_trigger(trigger)
        self._init_summary()

    def _init_summary(self) -> None:
        self._summary = DictSummary()

    def _collect(self, trainer: Trainer, values: Mapping[str, Any]) -> dict[str, Any] | None:
        """Add `values`. At the end of an interval, return its means and start the next."""
        if self._keys is not None:
            values = {key: values[key] for key in self._keys if key in values}
        self._summary.add(values)
        if not (trainer.is_before_training or fires(self._trigger, trainer)):
            return None
        means = {key: float(mean) for key, mean in self._summary.compute_mean().items()}
        self._init_summary()
        return means

    def serialize(self, serializer: Any) -> None:
        serialize_part(serializer, "_trigger", self._trigger)
        self._summary.serialize(serializer["_summary"])


def progress_of(trainer: Trainer) -> dict[str, Any]:
    return {
        "epoch": trainer.updater.epoch,
        "iteration": trainer.updater.iteration,
        "elapsed_time": trainer.elapsed_time,
    }
