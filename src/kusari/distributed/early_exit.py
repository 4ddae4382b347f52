"""Covers a rank that stops before it has made a communicator.

MPICH's launcher does not notice that, and leaves the other ranks inside MPI's start-up for ever.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import signal
import sys

from kusari.distributed.communicators import Communicator, checked_timeout
from kusari.distributed.global_except_hook import add_hook
from kusari.distributed.launch import is_launched_rank
from kusari.distributed.watch import the_watch


def _join_and_leave() -> None:
    if "mpi4py.MPI" in sys.modules or not is_launched_rank():
        return
    with contextlib.suppress(ImportError, RuntimeError, ValueError):
        signal.alarm(math.ceil(min(checked_timeout(None), 2**30)))  # should the others never start
        Communicator()
        signal.alarm(0)
        the_watch().end()


def guard() -> None:
    """In a rank of a job, let the others learn of its end whenever that comes."""
    if is_launched_rank():
        add_hook()
        # Only MPICH's launcher sets this. Windows has no alarm to end the wait.
        if "MPI_LOCALNRANKS" in os.environ and hasattr(signal, "alarm"):
            atexit.register(_join_and_leave)
