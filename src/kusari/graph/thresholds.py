"""Finds the numbers that a model's own code may compare a length with."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import numpy as np

_LIBRARIES = {*sys.stdlib_module_names, "kusari", "numpy", "cupy", "scipy"}
_BOUNDING = {"min", "max", "minimum", "maximum", "clip", "range", "divmod", "ceil", "get"}


@functools.lru_cache(maxsize=4096)
def _compares(code: CodeType) -> bool:
    return not _BOUNDING.isdisjoint(code.co_names) or any(
        step.opname in ("COMPARE_OP", "CONTAINS_OP")
        or (step.opname == "BINARY_OP" and step.argrepr in ("//", "%"))
        for step in dis.get_instructions(code)
    )


@functools.lru_cache(maxsize=4096)
def _constants(code: CodeType) -> list[Any]:
    """Since Python 3.14, small numbers lie in the instructions, and others in constant slices."""
    steps = dis.get_instructions(code)
    found = [*code.co_consts, *(step.argval for step in steps if step.opname == "LOAD_SMALL_INT")]
    indexes = (part for x in found for part in (x if type(x) is tuple else [x]))
    return found + [n for s in indexes if type(s) is slice for n in (s.start, s.stop, s.step)]


def _within_reach(frame: FrameType) -> list[Any]:
    """Return the frame's constants and variables, and what it can name in those, as ``a.b.c``."""
    names = frame.f_code.co_names
    found: list[Any] = [*_constants(frame.f_code), *frame.f_locals.values()]
    found += map(frame.f_globals.get, names)
    keys = [*names, *(key for key in frame.f_code.co_consts if isinstance(key, str))]
    level = found
    for _ in range(2):
        tables: list[Any] = [x if type(x) is dict else getattr(x, "__dict__", {}) for x in level]
        tables += [vars(base) for x in level for base in type(x).__mro__[:-1]]
        level = [table[key] for table in tables for key in keys if key in table]
        found = found + level
    holders = (x for x in found if type(x) in (tuple, list, set, frozenset, dict))
    return found + [n for x in holders for n in itertools.islice(x, 16)]


@contextmanager
def watching_comparisons(numbers: set[int]) -> Iterator[None]:
    """Add the whole numbers in reach of each user's function that runs and compares anything."""

    def on_return(frame: FrameType, event: str, result: Any) -> None:
        if event == "return":
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package not in _LIBRARIES and _compares(frame.f_code):
                whole = (n for n in _within_reach(frame) if isinstance(n, int | np.integer))
                numbers.update(abs(int(n)) for n in whole)

    is_free = sys.getprofile() is None  # a profiler cannot always be put back
    if is_free:
        sys.setprofile(on_return)
    try:
        yield
    finally:
        if is_free:
            sys.setprofile(None)
