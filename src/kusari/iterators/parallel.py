"""Iterators that load the coming batches while the current one is in use.

Only the calling thread walks and shuffles, at the very calls at which `SerialIterator` would.
Prefetching looks ahead as far as the order is known, so it is no part of a snapshot.
"""

from __future__ import annotations

import collections
import contextlib
import os
import time
import warnings
from concurrent import futures
from typing import Any

from kusari.iterators import streams
from kusari.iterators._statemachine import IteratorState, iterator_statemachine
from kusari.iterators.serial import BatchIterator, SerialIterator
from kusari.iterators.workers import Worker, WorkerPool
from kusari.utils.docstrings import shares


def _check_positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}.")


class _Prefetcher(BatchIterator):
    n_prefetch = 1
    _pool: Any = None
    _source: tuple[Any, int] | None = None  # the data set that the pool has, and its length
    # A load that fails must not bring cancelled work back.
    _transient = ("_pool", "_ahead", "_source")

    def __init__(self, *args: Any) -> None:
        # Each entry is a request and its shares. One that is not asked for next is dropped.
        self._ahead: collections.deque[tuple[Any, list[Any]]] = collections.deque()
        super().__init__(*args)

    def _submit(self, *request: Any) -> list[tuple[Any, Any]]:
        """Start to load a batch, and return ``(worker, future)`` for each share of it."""
        raise NotImplementedError

    def _collect(self, worker: Any, job: futures.Future[Any]) -> list[Any]:
        """Wait for one share."""
        raise NotImplementedError

    def _request(self, state: IteratorState, indices: list[int]) -> tuple[Any, ...]:
        """Return all that a batch depends on."""
        return (indices,)

    def _step(self, state: IteratorState) -> tuple[IteratorState, Any]:
        source = self._source
        if source and not (source[0] is self.dataset and source[1] == len(self.dataset)):
            self.finalize()
        self._source = self.dataset, len(self.dataset)
        return super()._step(state)

    def _load(self, state: IteratorState, indices: list[int]) -> list[Any]:
        shares = self._shares_of(self._request(state, indices))
        self._prefetch()
        return self._gather(shares)

    def _shares_of(self, request: tuple[Any, ...]) -> list[Any]:
        if self._ahead and self._ahead[0][0] == request:
            return self._ahead.popleft()[1]
        self._forget_prefetched()
        return self._submit(*request)

    def _gather(self, shares: list[Any]) -> list[Any]:
        return [example for share in shares for example in self._collect(*share)]

    def _prefetch(self) -> None:
        state = self._state
        for distance in range(self.n_prefetch):
            after, indices = iterator_statemachine(
                state, self.batch_size, self.repeat, lambda order, _: order, len(self.dataset)
            )
            if indices is None:
                return
            last_epoch = after.epoch - (after.current_position == 0)
            if state.order is not None and last_epoch > self.epoch:
                return  # that epoch's order has yet to be drawn
            if distance == len(self._ahead):
                request = self._request(state, indices.tolist())
                self._ahead.append((request, self._submit(*request)))
            state = after

    def _forget_prefetched(self) -> None:
        while self._ahead:
            for _, job in self._ahead.pop()[1]:
                job.cancel()

    def reset(self) -> None:
        self._forget_prefetched()
        super().reset()

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes on from the same place, with workers of its own."""
        return {**vars(self), "_pool": None, "_source": None, "_ahead": collections.deque()}


@shares(SerialIterator)
class MultithreadIterator(_Prefetcher):
    """Yields `SerialIterator`'s batches, loading them ahead on threads.

    Threads share the global random streams with the training loop, so draws in a data set would
    make a run unrepeatable. If the first batch draws any, this warns and loads on the calling
    thread instead.

    Args:
        n_threads: How many threads load examples.
        reproducible: If false, keep the threads even for a data set that draws random numbers.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_threads: int = 1,
        order_sampler: Any = None,
        *,
        reproducible: bool = True,
    ) -> None:
        _check_positive(n_threads=n_threads)
        self.n_threads = n_threads or os.cpu_count() or 1
        self._use_threads: bool | None = None if reproducible else True  # None: not yet known
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)

    def _load(self, state: IteratorState, indices: list[int]) -> list[Any]:
        if self._use_threads is None:
            before = streams.get_streams()
            batch = self._gather(self._submit(indices))
            self._use_threads = streams.get_streams() == before
            if self._use_threads:
                self._prefetch()
                return batch
            streams.set_streams(before)
            self.finalize()
            warnings.warn(
                "The data set draws random numbers, so MultithreadIterator loads it without "
                "threads to keep the run repeatable. Use MultiprocessIterator for both speed and "
                "repeatability, or pass reproducible=False.",
                stacklevel=3,
            )
        loader = _Prefetcher if self._use_threads else BatchIterator
        return loader._load(self, state, indices)

    def _submit(self, indices: list[int]) -> list[tuple[Any, Any]]:
        if self._pool is None:
            self._pool = futures.ThreadPoolExecutor(self.n_threads, "kusari-data")
        dataset, share = self.dataset, -(-len(indices) // self.n_threads)
        parts = [indices[start : start + share] for start in range(0, len(indices), share)]
        return [
            (None, self._pool.submit(lambda part: [dataset[i] for i in part], p)) for p in parts
        ]

    def _collect(self, worker: None, job: futures.Future[Any]) -> list[Any]:
        return job.result()

    def finalize(self) -> None:
        self._forget_prefetched()
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


@shares(SerialIterator)
class MultiprocessIterator(_Prefetcher):
    """Yields `SerialIterator`'s batches, loading them ahead in worker processes.

    Each example is loaded with ``np.random`` and ``random`` seeded for it alone, so augmentation
    never repeats, follows ``np.random.seed``, and is the same for any number of workers.

    Args:
        n_processes: How many workers; by default one for each core.
        n_prefetch: How many batches to load ahead.
        shared_mem: Ignored: examples of any size travel through sockets.
        dataset_timeout: Seconds of waiting after which to give a `TimeoutWarning`, or None.
        maxtasksperchild: Replace a worker after it has had a share in this many batches.
    """

    class TimeoutWarning(RuntimeWarning):
        """A batch is taking longer than `dataset_timeout`."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_processes: int | None = None,
        n_prefetch: int = 1,
        shared_mem: int | None = None,
        order_sampler: Any = None,
        dataset_timeout: float | None = 30.0,
        maxtasksperchild: int | None = None,
    ) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.n_processes = n_processes or cores or 1
        _check_positive(n_processes=self.n_processes, maxtasksperchild=maxtasksperchild)
        self.n_prefetch = max(n_prefetch, 1)
        self.shuffle, self.shared_mem, self.dataset_timeout = shuffle, shared_mem, dataset_timeout
        self._maxtasksperchild = maxtasksperchild
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)

    def reset(self) -> None:
        """Go back to the start, with new workers, which see the data set as it is now."""
        if self._pool is not None:
            self.finalize()
        super().reset()
        self._seed = streams.new_seed()

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        with contextlib.suppress(KeyError):  # Chainer and the other iterators save none
            self._seed = int(serializer("seed", self._seed))

    def _request(self, state: IteratorState, indices: list[int]) -> tuple[Any, ...]:
        return self._seed, int(state.epoch * self._epoch_size + state.current_position), indices

    def _submit(self, seed: int, first_number: int, indices: list[int]) -> list[tuple[Any, Any]]:
        if self._pool is None:
            self._pool = WorkerPool(self.dataset, self.n_processes, self._maxtasksperchild)
        return self._pool.submit(seed, first_number, indices)

    def _collect(self, worker: Worker, job: futures.Future[Any]) -> list[Any]:
        deadline = time.monotonic() + (self.dataset_timeout or float("inf"))
        while not futures.wait([job], min(0.2, self.dataset_timeout or 0.2)).done:
            if worker.cause_of_death():
                break
            if time.monotonic() > deadline:
                deadline = float("inf")
                message = (
                    f"A batch has been loading for over {self.dataset_timeout} s. If that is "
                    "normal, raise dataset_timeout; if not, debug the data set with SerialIterator."
                )
                warnings.warn(message, self.TimeoutWarning, stacklevel=2)
        result = job.result() if job.done() else None
        if isinstance(result, Exception):
            raise result
        if result is None:
            cause = worker.cause_of_death(patience=5) or "closed its connection"
            self.finalize()
            raise RuntimeError(
                f"A data worker {cause}. To debug the data set, load it with SerialIterator."
            )
        return result

    def finalize(self) -> None:
        self._forget_prefetched()
        if self._pool is not None:
            self._pool.close()
            self._pool = None
