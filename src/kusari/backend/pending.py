"""Errors that hang on values which a GPU has yet to compute.

Reading a value makes the host wait until the GPU has nothing left to do. So a check only queues
the copy of its verdict, which is read once more work stands behind it.
"""

from __future__ import annotations

import atexit
import importlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kusari.backend.arrays import require_cupy
from kusari.utils.array import GpuArray

_FEW = 2**14  # flags, which are copied sooner than reduced


class _Verdicts(threading.local):
    backward_passes = 0

    def __init__(self) -> None:
        self.queue: deque[tuple[Any, GpuArray, Any, Callable[[], Exception]]] = deque()


_verdicts = _Verdicts()


@contextmanager
def backward_pass() -> Iterator[None]:
    """Mark a backward pass, which ends by raising what is pending."""
    _verdicts.backward_passes += 1
    try:
        yield
    finally:
        _verdicts.backward_passes -= 1
    raise_pending()


def in_backward_pass() -> bool:
    return _verdicts.backward_passes > 0


def refuse_later(wrong: GpuArray, error: Callable[[], Exception]) -> None:
    """Have `raise_pending` raise ``error()`` if any element of the GPU array `wrong` is true."""
    raise_pending(wait=False)
    with wrong.device:
        flags = wrong if wrong.flags.c_contiguous and 0 < wrong.size <= _FEW else wrong.any()
        verdict = importlib.import_module("cupyx").empty_pinned((flags.size,), bool)
        flags.data.copy_to_host_async(verdict.ctypes.data, flags.size)
        copied = require_cupy().cuda.Event(disable_timing=True)
        copied.record()
    _verdicts.queue.append((copied, verdict, wrong.device, error))


def raise_pending(wait: bool = True) -> None:
    """Raise the error of this thread's oldest failed check; without `wait`, only if it is in."""
    queue = _verdicts.queue
    while queue and (wait or queue[0][0].done):
        copied, verdict, device, error = queue.popleft()
        copied.synchronize()
        if verdict.any():
            while queue:  # later failures may only be this one's consequences
                queue[-1][0].synchronize()  # before the copy's target is freed
                queue.pop()
            with device:
                failure = error()
            failure.add_note("On a GPU this shows after the call. Debug mode stops at the call.")
            raise failure


atexit.register(raise_pending)
