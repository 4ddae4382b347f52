"""Decorators for test methods whose outcome is random."""

from __future__ import annotations

import functools
import unittest
from collections.abc import Callable
from typing import Any

__all__ = ["repeat", "repeat_with_success_at_least", "retry"]


def _run_afresh(
    method: Callable[..., Any], case: unittest.TestCase, *args: Any, **kwargs: Any
) -> None:
    fresh = type(case)(case._testMethodName)
    fresh.setUp()
    try:
        method(fresh, *args, **kwargs)
    finally:
        fresh.tearDown()
        fresh.doCleanups()


def repeat_with_success_at_least(times: int, min_success: int) -> Callable[[Any], Any]:
    """Pass a test once it succeeds `min_success` times in `times` tries, each after a ``setUp``."""
    if min_success > times:
        raise ValueError(f"A test cannot succeed {min_success} times in {times} tries.")

    def decorate(method: Callable[..., Any]) -> Callable[..., None]:
        @functools.wraps(method)
        def repeated(case: Any, *args: Any, **kwargs: Any) -> None:
            successes, errors = 0, list[Exception]()
            while successes < min_success:
                try:
                    if (successes or errors) and isinstance(case, unittest.TestCase):
                        _run_afresh(method, case, *args, **kwargs)
                    else:
                        method(case, *args, **kwargs)
                    successes += 1
                except unittest.SkipTest:
                    raise
                except Exception as error:
                    errors.append(error)
                if len(errors) > times - min_success:
                    raise AssertionError(
                        f"{len(errors)} tries failed and {successes} passed. "
                        f"The first failure: {errors[0]!r}"
                    ) from errors[0]

        return repeated

    return decorate


def repeat(times: int) -> Callable[[Any], Any]:
    """Require a test to succeed `times` times in a row."""
    return repeat_with_success_at_least(times, times)


def retry(times: int) -> Callable[[Any], Any]:
    """Give a test up to `times` tries to succeed."""
    return repeat_with_success_at_least(times, 1)
