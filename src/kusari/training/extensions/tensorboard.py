"""Event files for TensorBoard."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from kusari.training.extensions.averaging import AveragingExtension
from kusari.utils.extras import require

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer


def _library(module: str) -> Any:
    return require(f"tensorboard.{module}", "tensorboard", "TensorBoardReport")


class TensorBoardReport(AveragingExtension):
    """Writes the means of each interval as TensorBoard scalars, with the iteration as the step.

    Args:
        keys: The values to write; all by default.
        trigger: The interval.
        log_dir: The folder of the event files, within the Trainer's unless it is absolute.
    """

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        log_dir: str = "tensorboard",
    ) -> None:
        super().__init__(keys, trigger)
        self._log_dir = log_dir
        self._events = _library("compat.proto.event_pb2")
        self._writer: Any = None

    def _write(self, step: int, **content: Any) -> None:
        self._writer.add_event(self._events.Event(wall_time=time.time(), step=step, **content))

    def __call__(self, trainer: Trainer) -> None:
        step = trainer.updater.iteration
        if self._writer is None:  # not in `initialize`: a snapshot may be loaded after that
            writers = _library("summary.writer.event_file_writer")
            self._writer = writers.EventFileWriter(os.path.join(trainer.out, self._log_dir))
            # This makes TensorBoard drop what an interrupted run wrote from this step on.
            self._write(step, session_log={"status": self._events.SessionLog.START})
        if means := self._collect(trainer, trainer.observation):
            scalars = [{"tag": key, "simple_value": mean} for key, mean in means.items()]
            self._write(step, summary={"value": scalars})
            self._writer.flush()

    def finalize(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
