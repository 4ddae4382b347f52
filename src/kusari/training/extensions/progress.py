"""The progress of training and of an evaluation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TextIO

from kusari.training.extension import Extension
from kusari.training.extensions import console

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer


class _IteratorProgressBar(console.ProgressBar):
    """The progress of one pass through an iterator."""

    def __init__(
        self, iterator: Any, bar_length: int | None = None, out: TextIO | None = None
    ) -> None:
        if not hasattr(iterator, "epoch_detail"):
            raise TypeError(f"A progress bar needs epoch_detail, which {iterator!r} lacks.")
        super().__init__(bar_length, out)
        self._iterator, self._batches = iterator, 0
        self.update_speed(0, iterator.epoch_detail)

    def get_lines(self) -> list[str]:
        self._batches += 1
        done = self._iterator.epoch_detail
        speed, epochs_per_second = self.update_speed(self._batches, done)
        return [self._gauge("validation", done), self._forecast(speed, 1 - done, epochs_per_second)]


class _TrainingBar(console.ProgressBar):
    updater: Any
    length: tuple[float, str] | None

    def get_lines(self) -> list[str]:
        iteration, epochs = self.updater.iteration, self.updater.epoch_detail
        speed, epochs_per_second = self.update_speed(iteration, epochs)
        this_epoch = self._gauge("this epoch", epochs % 1)
        status = f"{iteration:10} iter, {self.updater.epoch} epoch"
        if self.length is None:
            return [this_epoch, status + "\n", self._forecast(speed, None, 0)]
        total, unit = self.length
        done, rate = (iteration, speed) if unit == "iteration" else (epochs, epochs_per_second)
        return [
            self._gauge("total", done / total),
            this_epoch,
            f"{status} / {total} {unit}s\n",
            self._forecast(speed, total - done, rate),
        ]


class ProgressBar(Extension):
    """Shows the progress, the speed and the time left.

    Args:
        training_length: The whole run, such as ``(20, "epoch")``; by default the stop trigger's.
        update_interval: The iterations between two updates of the display.
        bar_length: The width of a bar, in characters.
        out: The stream to write to; by default standard output.
    """

    def __init__(
        self,
        training_length: tuple[float, str] | None = None,
        update_interval: int = 100,
        bar_length: int = 50,
        out: TextIO | None = None,
    ) -> None:
        self._training_length, self._update_interval = training_length, update_interval
        self._bar = _TrainingBar(bar_length, out)

    def __call__(self, trainer: Trainer) -> None:
        bar, updater = self._bar, trainer.updater
        if updater.iteration % self._update_interval == 0:
            ask_trigger = getattr(trainer.stop_trigger, "get_training_length", lambda: None)
            bar.updater, bar.length = updater, self._training_length or ask_trigger()
            bar.update()
        elif not bar._recent:  # so that the first drawing has a speed
            bar.update_speed(updater.iteration, updater.epoch_detail)

    def finalize(self) -> None:
        self._bar.close()
