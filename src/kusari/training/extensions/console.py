"""Drawing on a console. A terminal has bars redrawn in place; a file or a pipe gets plain lines."""

from __future__ import annotations

import datetime
import sys
import time
from collections import deque
from typing import TextIO

from kusari.utils.terminal import encodable, obeys_escape_codes


def erase_below(out: TextIO) -> None:
    """Clear a bar that stands below the cursor."""
    if obeys_escape_codes(out):
        out.write("\033[J")


class ProgressBar:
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
        self._out.write(encodable("".join(lines), self._out))
        self.move_cursor_up(len(lines))
        self.flush()

    def close(self) -> None:
        self.erase_console()
        self.flush()

    def erase_console(self) -> None:
        erase_below(self._out)

    def move_cursor_up(self, n: int) -> None:
        if obeys_escape_codes(self._out):
            self._out.write(f"\033[{n}A")

    def flush(self) -> None:
        if hasattr(self._out, "flush"):
            self._out.flush()
