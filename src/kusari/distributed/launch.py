"""Loads MPI when it is first needed."""

from __future__ import annotations

import functools
import os
from typing import Any

from kusari.utils.extras import require


def _from_launcher(what: str, default: int) -> int:
    values = (os.environ.get(f"{prefix}_{what}", "") for prefix in ("OMPI_COMM_WORLD", "PMI"))
    return next((int(value) for value in values if value.isdecimal()), default)


def launched_rank() -> int:
    return _from_launcher("RANK", 0)


def launched_ranks() -> int:
    """Return how many ranks ``mpiexec`` says that it started, without starting MPI."""
    return _from_launcher("SIZE", 1)


def is_launched_rank() -> bool:
    """Tell whether this is one of several ranks, and not a process that a rank has started."""
    me = str(os.getpid())
    return launched_ranks() > 1 and os.environ.setdefault("KUSARI_RANK_PID", me) == me


@functools.cache
def mpi() -> Any:
    """Return ``mpi4py.MPI``, initialized."""
    require("mpi4py", "mpi", "Multi-node training")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            "mpi4py found no MPI library. Load your cluster's MPI, or run: pip install mpich"
        ) from error
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if MPI.COMM_WORLD.size == 1 < launched_ranks():
        raise RuntimeError(
            f"mpiexec started {launched_ranks()} ranks, but each is alone in its MPI world. "
            f"Use the mpiexec of the library that mpi4py loads, which is {MPI.get_vendor()[0]}."
        )
    return MPI
