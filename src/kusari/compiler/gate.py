"""Keeps other threads' compiled calls out while a trace has exchanged a model's arrays."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 5.0  # seconds, since a call may itself be waiting for the thread that waits for it


class Gate:
    """Each compiled call runs inside ``with gate``."""

    def __init__(self) -> None:
        self._open()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._open)

    def _open(self) -> None:
        self._lock, self._is_closed = threading.Lock(), False
        self._inside: list[int] = []

    def __enter__(self) -> None:
        inside, me = self._inside, threading.get_ident()
        inside.append(me)
        if self._is_closed and inside.count(me) == 1:
            inside.remove(me)
            is_held = self._lock.acquire(timeout=_PATIENCE)
            inside.append(me)
            if is_held:
                self._lock.release()

    def __exit__(self, *exception: object) -> None:
        if (me := threading.get_ident()) in self._inside:
            self._inside.remove(me)

    @contextmanager
    def closed(self) -> Iterator[bool]:
        """From inside: wait until this thread is the only one there, and tell whether it is."""
        me, lock = threading.get_ident(), self._lock
        depth = self._inside.count(me)
        for _ in range(depth):
            self._inside.remove(me)
        is_held = lock.acquire(timeout=_PATIENCE)
        try:
            self._inside += [me] * depth
            self._is_closed |= is_held
            deadline = time.monotonic() + _PATIENCE
            while is_held and set(self._inside) - {me} and time.monotonic() < deadline:
                time.sleep(0.0005)
            yield is_held and not set(self._inside) - {me}
        finally:
            if is_held:
                self._is_closed = False
                lock.release()
