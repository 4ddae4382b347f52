"""Callables ``(filename, outdir, target)`` that write snapshots, at once or in the background.

A background writer copies the target before it returns. If its write fails, its next call or
`finalize` raises the error.
"""

from __future__ import annotations

import atexit
import copy
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable
from typing import Any

from kusari.iterators.workers import _start_method
from kusari.serializers import DictionarySerializer, save_npz
from kusari.training.extensions.output import output_file
from kusari.training.signals import STOP_SIGNALS

__all__ = [
    "ProcessQueueWriter",
    "ProcessWriter",
    "QueueWriter",
    "SimpleWriter",
    "StandardWriter",
    "ThreadQueueWriter",
    "ThreadWriter",
    "Writer",
]


def frozen(target: Any) -> Any:
    """Return the entries of `target`, as copies that training cannot change."""
    if not hasattr(target, "serialize"):
        return copy.deepcopy(target)
    serializer = DictionarySerializer()
    serializer.save(target)
    return serializer.target


class Writer:
    """Base of writers."""

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        raise NotImplementedError

    def finalize(self) -> None:
        """Wait until everything is written."""

    def save(
        self, filename: str, outdir: str, target: Any, savefun: Callable[..., Any], **kwds: Any
    ) -> None:
        """Have ``savefun(path, target, **kwds)`` write the file, whole or not at all."""
        with output_file(outdir, filename, is_report=False) as scratch:
            savefun(scratch, target, **kwds)


class SimpleWriter(Writer):
    """Writes before it returns. `kwds` go to `savefun`."""

    def __init__(self, savefun: Callable[..., Any] = save_npz, **kwds: Any) -> None:
        self._savefun, self._kwds = savefun, kwds

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        self.save(filename, outdir, target, self._savefun, **self._kwds)


class _Thread(threading.Thread):
    error: Exception | None = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.error = error


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _run_in_process(
    task: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    for number in STOP_SIGNALS:  # these reach a whole process group, but the parent decides
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    task(*args, **kwargs)


def _context() -> Any:
    """Start processes as the data workers do. The default context would fix the method for all."""
    return multiprocessing.get_context(_start_method())


def _process(task: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _context().Process(target=_run_in_process, args=(task, args, kwargs))


class _BackgroundWriter(Writer):
    _worker: Any = None

    def _join(self) -> None:
        worker, self._worker = self._worker, None
        if worker is None:
            return
        worker.join()
        if error := getattr(worker, "error", None):
            raise error
        if status := getattr(worker, "exitcode", 0):
            raise OSError(f"A snapshot was not written: its process ended with status {status}.")

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process gets the writer without the parent's handles."""
        return {**vars(self), "_worker": None, "_queue": None}


class StandardWriter(_BackgroundWriter):
    """Starts a worker for each snapshot, after waiting for the one before."""

    def __init__(self, savefun: Callable[..., Any] = save_npz, **kwds: Any) -> None:
        self._savefun, self._kwds = savefun, kwds

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        self._join()
        worker = self.create_worker(filename, outdir, frozen(target), **self._kwds)
        worker.start()
        self._worker = worker

    def create_worker(self, filename: str, outdir: str, target: Any, **kwds: Any) -> Any:
        """Return a thread or a process, not yet started, that saves `target`."""
        raise NotImplementedError

    def finalize(self) -> None:
        self._join()


class ThreadWriter(StandardWriter):
    """Writes each snapshot in a new thread."""

    def create_worker(self, filename: str, outdir: str, target: Any, **kwds: Any) -> Any:
        arguments = filename, outdir, target, self._savefun
        return _Thread(target=self.save, args=arguments, kwargs=kwds)


class ProcessWriter(StandardWriter):
    """Writes each snapshot in a new process."""

    def create_worker(self, filename: str, outdir: str, target: Any, **kwds: Any) -> Any:
        arguments = filename, outdir, target, self._savefun
        return _process(self.save, arguments, kwds)


class QueueWriter(_BackgroundWriter):
    """Queues snapshots for one worker, which calls `task`: by default a `SimpleWriter`."""

    _queue: Any = None

    def __init__(self, savefun: Callable[..., Any] = save_npz, task: Any = None) -> None:
        self._task = self.create_task(savefun) if task is None else task

    def create_task(self, savefun: Callable[..., Any]) -> Any:
        return SimpleWriter(savefun)

    def create_queue(self) -> Any:
        raise NotImplementedError

    def create_consumer(self, q: Any) -> Any:
        """Return a thread or a process, not yet started, that runs `consume`."""
        raise NotImplementedError

    def consume(self, q: Any) -> None:
        while (arguments := q.get()) is not None:
            self._task(*arguments)

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        if self._worker is not None and not self._worker.is_alive():
            self.finalize()
        if self._worker is None:
            self._queue = self.create_queue()
            worker = self.create_consumer(self._queue)
            worker.start()
            self._worker = worker
            atexit.register(self.finalize)
        self._queue.put((filename, outdir, frozen(target)))

    def finalize(self) -> None:
        if self._worker is None:
            return
        atexit.unregister(self.finalize)
        self._queue.put(None)
        try:
            self._join()
        finally:
            if hasattr(self._queue, "cancel_join_thread"):  # nobody will read what is left
                self._queue.cancel_join_thread()
                self._queue.close()


class ThreadQueueWriter(QueueWriter):
    """Writes the snapshots in order, in one thread."""

    def create_queue(self) -> Any:
        return queue.Queue()

    def create_consumer(self, q: Any) -> Any:
        return _Thread(target=self.consume, args=(q,), daemon=True)  # `atexit` waits for it


class ProcessQueueWriter(QueueWriter):
    """Writes the snapshots in order, in one process."""

    def create_queue(self) -> Any:
        return _context().Queue()

    def create_consumer(self, q: Any) -> Any:
        return _process(self.consume, (q,), {})
