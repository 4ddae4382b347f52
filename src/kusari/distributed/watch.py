"""The one loop in which a rank waits, while it listens for what has become of the others."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import os
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from kusari.distributed import waits
from kusari.distributed.launch import mpi
from kusari.distributed.waits import CommunicationError, Status, Wait

NOTICE_TAG = 0
_BULKY_BYTES = 2**16
_SPIN_SECONDS = 0.001  # before a wait starts to sleep between looks
_QUIET_SECONDS = 0.5  # before the other ranks are told of it
_CHECK_SECONDS = 0.05
_yield = getattr(os, "sched_yield", functools.partial(time.sleep, 0))


class Watch:
    """A process's ledger, and its view of the other ranks. Ranks are those of the world.

    A notice is a `Status`, None once that is out of date, or the number of a wait with the
    reason why it must fail.

    Attributes:
        routes: For each known rank, the MPI communicator and the rank in it that notices go to.
        in_flight: The functions that complete the sums running in the background.
        at_end: Called once all known ranks have ended.
    """

    def __init__(self) -> None:
        self.rank, self._owner = mpi().COMM_WORLD.rank, os.getpid()
        self.ledger: Counter[Hashable] = Counter()
        self.statuses: dict[int, Status] = {}
        self.routes: dict[int, tuple[Any, int]] = {}
        self.in_flight: dict[Callable[[], None], None] = {}
        self.at_end: list[Callable[[], None]] = []
        self._inboxes: list[Any] = []
        self._unfinished: list[Any] = []
        self._verdicts: dict[int, str] = {}
        self._numbers = itertools.count(1)
        self._threads: set[int] = set()
        self._lock = threading.RLock()
        atexit.register(self.end)
        # MPI deletes this attribute first thing in Finalize, which a program may call itself.
        key = mpi().Comm.Create_keyval(delete_fn=lambda *_: self.end())
        mpi().COMM_SELF.Set_attr(key, None)

    def meet(self, comm: Any, ranks: tuple[int, ...]) -> None:
        """Use `comm`, whose members are `ranks`, for notices to those that are new."""
        new = {r: (comm, i) for i, r in enumerate(ranks) if r != self.rank and r not in self.routes}
        if new:
            self.routes |= new
            self._inboxes.append(comm)

    def count(self, key: Hashable) -> int:
        """Note one more deed in the ledger, and return how many such there are."""
        with self._lock:
            self._threads.add(threading.get_ident())
            self.ledger[key] += 1
            return self.ledger[key]

    def let_finish(self, request: Any) -> None:
        """Keep a send, and with it its buffer, until it is complete."""
        with self._lock:
            self._unfinished.append(request)

    def _tell(self, ranks: Any, notice: Any) -> None:
        data = pickle.dumps((self.rank, notice))
        for comm, peer in (self.routes[rank] for rank in ranks if rank in self.routes):
            self.let_finish(comm.Isend(data, peer, NOTICE_TAG))

    def _listen(self) -> None:
        with self._lock:
            for comm in self._inboxes:
                while (message := comm.improbe(tag=NOTICE_TAG)) is not None:
                    rank, notice = message.recv()
                    if isinstance(notice, tuple):
                        self._verdicts[notice[0]] = notice[1]
                    elif notice is None:
                        self.statuses.pop(rank, None)
                    else:
                        self.statuses[rank] = notice
            if self._unfinished:
                self._unfinished = [request for request in self._unfinished if not request.Test()]

    def until(self, poll: Callable[[], Any], wait: Wait, timeout: float, nbytes: int = 0) -> Any:
        """Return the first true result of `poll`, or raise `CommunicationError`.

        An optional wait returns None when its peer is waiting too. It is polling that moves
        the data, so the loop never sleeps if `nbytes` are many.
        """
        self._listen()
        start, next_check, status = time.monotonic(), _QUIET_SECONDS, None
        try:
            while not (result := poll()):
                elapsed = time.monotonic() - start
                if elapsed >= next_check:
                    next_check = elapsed + _CHECK_SECONDS
                    status = status or self._announce(wait)
                    self._listen()
                    self._judge(status, wait, timeout if elapsed >= timeout else None)
                    if wait.optional and not self.statuses.get(wait.ranks[0], _ENDED).ended:
                        return None
                if nbytes > _BULKY_BYTES or elapsed < _SPIN_SECONDS:
                    _yield()
                else:
                    time.sleep(min(elapsed / 100, 0.002))
            return result
        finally:
            if status is not None:
                self._tell(self.routes, None)

    def _announce(self, wait: Wait) -> Status:
        with self._lock:
            self._threads.add(threading.get_ident())
            blocked = len(self._threads) == 1 and not (wait.optional or wait.any_of)
            status = Status(self.ledger.copy(), wait, next(self._numbers), blocked)
        self._tell(self.routes, status)
        return status

    def _judge(self, status: Status, wait: Wait, expired: float | None) -> None:
        statuses = self.statuses | {self.rank: status}
        if status.number in self._verdicts:
            raise CommunicationError(self._verdicts.pop(status.number))
        if gone := waits.gone(wait, statuses):
            raise CommunicationError(
                f"Rank {self.rank} waits for {waits.listed(gone)} {wait.what}, but "
                f"{waits.listed(gone)} {'have' if len(gone) > 1 else 'has'} ended."
            )
        if ring := waits.deadlock(self.rank, statuses):
            reason = (
                "These ranks wait for each other, so none can go on. One has skipped a step, "
                f"such as its backward, or uses another tag.{waits.account(sorted(ring), statuses)}"
            )
            for rank in ring[1:]:
                self._tell([rank], (statuses[rank].number, reason))
            raise CommunicationError(reason)
        if expired is not None:
            late = waits.owing(wait, statuses) or list(wait.ranks)
            others = sorted({*late, *self.statuses})
            raise CommunicationError(
                f"Rank {self.rank} has waited {expired:g} s for {waits.listed(late)} {wait.what}. "
                "If the job is only slow, raise the communicator's timeout or KUSARI_MPI_TIMEOUT."
                + waits.account(others, statuses)
            )

    def end(self) -> None:
        """Tell the others, and stay until they end too, as MPI's Finalize would."""
        if os.getpid() != self._owner:
            return
        for finish in list(self.in_flight):
            with contextlib.suppress(CommunicationError):  # nobody wants the result any more
                finish()
        if not self.routes:
            return
        self._tell(self.routes, Status(self.ledger))
        remaining, self.routes = set(self.routes), {}
        while remaining:
            self._listen()
            remaining -= {rank for rank, status in self.statuses.items() if status.ended}
            time.sleep(0.0001 if self._unfinished else 0.01)
        for step in self.at_end:
            step()
        mpi().Request.Waitall(self._unfinished)


_ENDED = Status(Counter())


@functools.cache
def the_watch() -> Watch:
    return Watch()
