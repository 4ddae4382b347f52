"""Holds SIGTERM and Ctrl-C back until the training loop is at a point from which it can resume."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import warnings
from typing import Any

from kusari.utils.terminal import KEYBOARD_SIGNALS

STOP_SIGNALS = (*KEYBOARD_SIGNALS, signal.SIGTERM)


class HeldSignals:
    """Inside a ``with`` block, notes a signal in `received`; on leaving, lets it take effect.

    A second Ctrl-C takes effect at once.
    """

    def __init__(self, enabled: bool) -> None:
        self.received: int | None = None
        self._enabled, self._owner = enabled, os.getpid()
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> None:
        if not self._enabled:
            return
        if threading.current_thread() is not threading.main_thread():
            message = "Only the main thread receives signals, so snapshot_on_signal has no effect."
            warnings.warn(message, stacklevel=3)
            return
        for number in STOP_SIGNALS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        is_forked_child = os.getpid() != self._owner
        if is_forked_child or (number in KEYBOARD_SIGNALS and self.received is not None):
            self.received = None
            self._restore()
            signal.raise_signal(number)
        else:
            self.received = number

    def _restore(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._restore()
        if self.received is not None and kind is None:
            for stream in sys.stdout, sys.stderr:  # dying of a signal flushes nothing
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    stream.flush()
            signal.raise_signal(self.received)
            # The program's own handler returned, but what follows `run` expects a trained model.
            raise SystemExit(128 + self.received)
