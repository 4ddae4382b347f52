"""Processes that load examples, each fed through a socket by a thread of the parent."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.util
import os
import pickle
import queue
import signal
import socket
import struct
import sys
import threading
import traceback
from concurrent.futures import Future
from typing import Any

import numpy as np

from kusari.iterators.streams import seed_example
from kusari.utils.terminal import KEYBOARD_SIGNALS

_LENGTH = struct.Struct("Q")


def _send(channel: socket.socket, message: bytes) -> None:
    channel.sendall(_LENGTH.pack(len(message)))
    channel.sendall(message)


def _read(channel: socket.socket, size: int) -> memoryview:
    # One call for the whole message: after each, the thread has to wait for the GIL again.
    whole = rest = np.empty(size, np.uint8).data
    while rest:
        if not (count := channel.recv_into(rest, min(len(rest), 2**30), socket.MSG_WAITALL)):
            raise ConnectionError("The other process has gone.")
        rest = rest[count:]
    return whole


def _receive(channel: socket.socket) -> memoryview:
    return _read(channel, *_LENGTH.unpack(_read(channel, _LENGTH.size)))


def _dumps(value: Any) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _answer(dataset: Any, seed: int, first_number: int, indices: list[int]) -> bytes:
    """Return the pickled examples, or the pickled error."""
    place = "while sending its examples"
    try:
        examples = []
        for number, index in enumerate(indices, first_number):
            place = f"on example {index}"
            seed_example(seed, number)
            examples.append(dataset[index])
        place = "while sending its examples"
        return _dumps(examples)
    except Exception as error:
        note = f"A data worker failed {place}:\n{traceback.format_exc().rstrip()}"
        try:
            copy = pickle.loads(_dumps(error))
            copy.add_note(note)
            return _dumps(copy)
        except Exception:
            return _dumps(RuntimeError(note))


def _exit_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    if sys.platform == "win32":
        parent.join()
    else:
        first_parent_id = os.getppid()
        # Siblings may keep the pipe open that `is_alive` watches, so look at the process id too.
        while parent.is_alive() and os.getppid() == first_parent_id:
            parent.join(0.5)
    os._exit(1)


def _serve(channel: socket.socket, inherited: list[Any], parent_handles_sigterm: bool) -> None:
    # A terminal or a job scheduler signals the whole group. The parent may still want a snapshot.
    for number in KEYBOARD_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN if parent_handles_sigterm else signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    channel.setblocking(True)
    with contextlib.suppress(ConnectionError):
        _send(channel, b"")
        dataset = inherited[0] if inherited else pickle.loads(_receive(channel))
        while True:
            _send(channel, _answer(dataset, *pickle.loads(_receive(channel))))


def _start_method() -> str | None:
    # Python 3.14 stopped forking by default, which scripts with lambdas or no main guard need.
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or ("fork" if sys.platform == "linux" else "spawn")


class Worker:
    """One process, which answers jobs in the order that they were submitted."""

    def __init__(self, dataset: Any) -> None:
        context: Any = multiprocessing.get_context(_start_method())
        inherited, self._greeting = [dataset], b""
        if context.get_start_method() != "fork":
            # `start` would block for ever on a large argument if the child died while importing.
            # Locks and shared arrays, which raise RuntimeError here, can only go that way.
            try:
                inherited, self._greeting = [], _dumps(dataset)
            except RuntimeError:
                pass
            except Exception as error:
                error.add_note("Workers that are not forked need a data set that can be pickled.")
                raise
        self._channel, far_end = socket.socketpair()
        self._channel.setblocking(True)
        arguments = (far_end, inherited, callable(signal.getsignal(signal.SIGTERM)))
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        with far_end:
            self._process.start()
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self.n_jobs = 0
        self.last_job: Future[Any] | None = None

    def submit(self, seed: int, first_number: int, indices: list[int]) -> Future[Any]:
        """Return a future of the examples; of an exception; or of None if the process died."""
        if not self.n_jobs:
            self._thread.start()  # not earlier, so that its siblings fork from fewer threads
        self.n_jobs += 1
        job: Future[Any] = Future()
        self.last_job = job
        self._jobs.put((job, _dumps((seed, first_number, indices))))
        return job

    def _relay(self) -> None:
        # On Windows, nothing could end a write to a worker that died before it fetched its socket.
        with contextlib.suppress(OSError):
            _receive(self._channel)
        for job, request in iter(self._jobs.get, None):
            if not job.set_running_or_notify_cancel():
                continue
            try:
                if self._greeting:
                    _send(self._channel, self._greeting)
                    self._greeting = b""
                _send(self._channel, request)
                reply = _receive(self._channel)
            except OSError:
                job.set_result(None)
                continue
            try:
                job.set_result(pickle.loads(reply))
            except Exception as error:
                job.set_result(error)

    def cause_of_death(self, patience: float = 0) -> str | None:
        """Say how the process ended, if it has."""
        self._process.join(patience)
        if (status := self._process.exitcode) is None:
            return None
        if status >= 0:
            return f"exited with status {status}"
        name = next((known.name for known in signal.Signals if known == -status), "unnamed")
        hint = ", perhaps for lack of memory" if name == "SIGKILL" else ""
        return f"was killed by signal {-status} ({name}){hint}"

    def stop(self) -> None:
        """End the process and the thread."""
        self._jobs.put(None)
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        if self.last_job is None or self.last_job.done():
            self._process.join(0.1)  # an idle worker leaves by itself, and flushes its output
        self._process.kill()
        self._process.join()
        if sys.platform == "win32":
            # If the worker never fetched its end, that stays open here, and only this ends a read.
            self._channel.close()
        if self.n_jobs and self._thread is not threading.current_thread():
            self._thread.join()
        self._channel.close()


def _stop_all(workers: list[Worker]) -> None:
    while workers:
        workers.pop().stop()


class WorkerPool:
    """Shares batches out among workers, which end when it is closed, collected or Python exits."""

    def __init__(self, dataset: Any, size: int, jobs_per_worker: int | None) -> None:
        self._dataset, self._jobs_per_worker = dataset, jobs_per_worker
        self._all: list[Worker] = []
        self.close = multiprocessing.util.Finalize(self, _stop_all, (self._all,), exitpriority=10)
        self._active = [self._hire() for _ in range(size)]

    def _hire(self) -> Worker:
        self._all.append(Worker(self._dataset))
        return self._all[-1]

    def submit(
        self, seed: int, first_number: int, indices: list[int]
    ) -> list[tuple[Worker, Future[Any]]]:
        """Start to load a batch, and return its shares."""
        for worker in [worker for worker in self._all if worker not in self._active]:
            if worker.last_job and worker.last_job.done():
                self._all.remove(worker)
                worker.stop()
        share = -(-len(indices) // len(self._active))
        shares = []
        for start in range(0, len(indices), share):
            if self._active[0].n_jobs == self._jobs_per_worker:
                self._active[0] = self._hire()
            worker = self._active.pop(0)
            self._active.append(worker)
            job = worker.submit(seed, first_number + start, indices[start : start + share])
            shares.append((worker, job))
        return shares
