"""Progress bars. A terminal has them redrawn in place; a file or a pipe gets plain lines."""

from __future__ import annotations

import datetime
import sys
import time
from collections import deque
from typing import TYPE_CHECKING, Any, TextIO

from kusari.training.extension import Extension

if TYPE_CHECKING:
    from kusari.training.trainer import Trainer


def _is_terminal(out: Any) -> bool:
    return hasattr(out, "isatty") and bool(out.isatty())


def erase_below(out: TextIO) -> None:
    """Clear a bar that stands below the cursor."""
    if _is_terminal(out):
        out.write("\033[J")


class Bar:
    """Shows the lines that a subclass's `get_lines` returns."""

    def __init__(self, bar_length: int | None = None, out: TextIO | None = None) -> None:
        self._bar_length = 50 if bar_length is None else bar_length
        self._out = sys.stdout if out is None else out
        self._recent: deque[tuple[float, float, float]] = deque(maxlen=100)

    def get_lines(self) -> list[str]:
        raise NotImplementedError

    def update_speed(self, iteration: float, epoch_detail: float) -> tuple[float, float]:
        """Note the progress, and return the recent iterations and epochs per second."""
        now = time.perf_counter()
        self._recent.append((iteration, epoch_detail, now))
        old_iteration, old_epoch, then = self._recent[0]
        if now == then:
            return 0.0, 0.0
        return (iteration - old_iteration) / (now - then), (epoch_detail - old_epoch) / (now - then)

    def _gauge(self, label: str, fraction: float) -> str:
        fraction = min(max(fraction, 0.0), 1.0)
        marks = "#" * int(fraction * self._bar_length)
        return f"{label:>10} [{marks.ljust(self._bar_length, '.')}] {fraction:6.2%}\n"

    def _forecast(self, speed: float, work_left: float | None, work_per_second: float) -> str:
        line = f"{speed:10.5g} iters/sec."
        if work_left is not None and work_per_second > 0:
            seconds = min(round(max(work_left, 0) / work_per_second), 10**12)
            line += f" Estimated time to finish: {datetime.timedelta(seconds=seconds)}."
        return line + "\n"

    def update(self) -> None:
        lines = self.get_lines()
        self.erase_console()
        self._out.write("".join(lines))
        self.move_cursor_up(len(lines))
        self.flush()

    def close(self) -> None:
        self.erase_console()
        self.flush()

    def erase_console(self) -> None:
        erase_below(self._out)

    def move_cursor_up(self, n: int) -> None:
        if _is_terminal(self._out):
            self._out.write(f"\033[{n}A")

    def flush(self) -> None:
        if hasattr(self._out, "flush"):
            self._out.flush()


class _IteratorProgressBar(Bar):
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


class _TrainingBar(Bar):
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
    """Shows the progress, the speed and the time left, every `update_interval` iterations.

    `training_length`, such as ``(20, "epoch")``, is the stop trigger's by default.
    `out` is standard output by default.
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
