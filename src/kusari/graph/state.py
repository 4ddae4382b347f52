"""Keeps the trial runs of a model from being noticed."""

from __future__ import annotations

import gc
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from kusari.reporter import get_current_reporter


def unreported() -> AbstractContextManager[None]:
    """Keep what a model reports out of the current observation."""
    try:
        return get_current_reporter().scope({})
    except IndexError:
        return nullcontext()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs hold many objects and no cycles, and the search for some takes half the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Give the block random streams of its own."""
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])
