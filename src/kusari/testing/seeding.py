"""Gives a test the same random numbers on every run."""

from __future__ import annotations

import contextlib
import os
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kusari.testing.parameterized import Variants, classes_of

_depth = 0  # a retry inside a seeded test must go on drawing new numbers


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    global _depth
    _depth += 1
    python_state, numpy_state = random.getstate(), np.random.get_state()
    if _depth == 1 and os.environ.get("CHAINER_TEST_RANDOM_NONDETERMINISTIC", "0") == "0":
        random.seed(99)
        np.random.seed(100)
    try:
        yield
    finally:
        _depth -= 1
        if _depth == 0:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _seed_class(cls: type, setup_name: str, teardown_name: str) -> None:
    setup, teardown = (
        getattr(cls, name, lambda self: None) for name in (setup_name, teardown_name)
    )

    def seeded_setup(self: Any) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_seeded())
            setup(self)
            vars(self).setdefault("_seedings", []).append(stack.pop_all())

    def restoring_teardown(self: Any) -> None:
        with self._seedings.pop():
            teardown(self)

    setattr(cls, setup_name, seeded_setup)
    setattr(cls, teardown_name, restoring_teardown)


def fix_random(
    *, setup_method: str = "setUp", teardown_method: str = "tearDown"
) -> Callable[[Any], Any]:
    """Seed Python's and NumPy's streams for a test, or for each test of a class, then restore them.

    CHAINER_TEST_RANDOM_NONDETERMINISTIC=1 turns the seeding off.
    """

    def decorate(target: Any) -> Any:
        if not isinstance(target, type | Variants):
            return _seeded()(target)
        for cls in classes_of(target):
            _seed_class(cls, setup_method, teardown_method)
        return target

    return decorate


def generate_seed() -> int:
    """Draw a seed for another generator from NumPy's stream."""
    return int(np.random.randint(2**31 - 1))
