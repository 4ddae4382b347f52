"""Loads the compiled kernels for the best instruction set that this CPU has."""

from __future__ import annotations

import importlib
import os
import warnings
from typing import Any

_RANKS = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE")


def _baseline() -> Any:
    return importlib.import_module("kusari._native.baseline")


def instruction_sets() -> list[str]:
    """List the builds that this CPU can run, best first."""
    return list(_baseline().instruction_sets())


def _positive(name: str) -> int | None:
    first = os.environ.get(name, "").partition(",")[0].strip()
    return int(first) if first.isdecimal() and int(first) > 0 else None


def default_threads() -> int:
    """Take the count from the environment, or share the physical cores among this host's ranks."""
    if chosen := _positive("KUSARI_NUM_THREADS") or _positive("OMP_NUM_THREADS"):
        return chosen
    cores, usable = _baseline().cores()
    ranks = next(filter(None, map(_positive, _RANKS)), 1)
    return int(max(1, min(usable, cores // ranks, _container_limit() or cores)))


def _container_limit() -> int | None:
    """Return the cores' worth of time that a cgroup grants; more threads would only stall."""
    try:
        with open("/sys/fs/cgroup/cpu.max") as limit:
            quota, period = map(int, limit.read().split())
    except (OSError, ValueError):
        return None
    return -(-quota // period)


def load(instruction_set: str) -> Any:
    """Import one build of the kernels."""
    build = importlib.import_module(f"kusari._native.{instruction_set}")
    build.set_threads(default_threads())
    return build


def _choose() -> tuple[str, Any]:
    wanted = os.environ.get("KUSARI_ISA", "").lower()
    if wanted == "none":
        return wanted, None
    try:
        available = instruction_sets()
        if wanted and wanted not in available:
            raise ValueError(
                f"KUSARI_ISA is {wanted!r}, but this machine offers {', '.join(available)} or none."
            )
        return wanted or available[0], load(wanted or available[0])
    except ImportError as error:
        warnings.warn(
            f"Kusari's native kernels did not load ({error}). Everything still works on NumPy, "
            "several times more slowly. Reinstall Kusari with a C++17 compiler present.",
            RuntimeWarning,
            stacklevel=2,
        )
        return "none", None


instruction_set, module = _choose()


def get_num_threads() -> int:
    """Return how many threads the native kernels use."""
    return 1 if module is None else int(module.threads())


def set_num_threads(count: int) -> None:
    """Set how many threads the native kernels use."""
    if not 1 <= count <= 4096:
        raise ValueError(f"The number of threads must be from 1 to 4096, but is {count}.")
    if module is not None:
        module.set_threads(count)
