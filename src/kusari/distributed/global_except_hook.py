"""Ends the whole job when one rank dies of an exception."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
import traceback
from typing import Any

from kusari.distributed.launch import is_launched_rank, launched_rank

__all__ = ["add_hook"]

_FORWARDING_SECONDS = 0.5  # a launcher drops the output that it has not read by the abort


class _EndAllRanks:
    def __init__(self, previous: Any) -> None:
        self.previous, self.owner = previous, os.getpid()

    def __call__(self, *details: Any) -> None:
        library = sys.modules.get("mpi4py.MPI")
        running = library and library.Is_initialized() and not library.Is_finalized()
        world = library.COMM_WORLD if library and running else None
        if os.getpid() != self.owner or not (world.size > 1 if world else is_launched_rank()):
            self.previous(*details)
            return
        try:
            self._show(world.rank if world else launched_rank(), details)
        finally:
            if world:
                world.Abort(1)
            # A launcher may overlook a mere exit status. On Windows, any signal kills.
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    def _show(self, rank: int, details: tuple[Any, ...]) -> None:
        title = f"Rank {rank} has failed, so all ranks are stopped.\n"
        if self.previous is sys.__excepthook__:  # in one piece, lest other ranks' lines mix in
            sys.stderr.write(title + "".join(traceback.format_exception(*details)))
        else:
            sys.stderr.write(title)
            self.previous(*details)
        for stream in sys.stderr, sys.stdout:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        time.sleep(_FORWARDING_SECONDS)


def add_hook() -> None:
    """Have an uncaught exception end every rank. Making a communicator does this too."""
    if not isinstance(sys.excepthook, _EndAllRanks):
        sys.excepthook = _EndAllRanks(sys.excepthook)
