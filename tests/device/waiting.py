"""Notices where the host would wait for the GPU, on CuPy and on the stand-in."""

import contextlib
import sys
import warnings

from tests.device.standin import MODULES, rules


@contextlib.contextmanager
def no_waiting():
    with contextlib.ExitStack() as stack:
        if sys.modules["cupy"] is MODULES["cupy"]:
            stack.enter_context(rules.no_waiting())
        else:
            import cupyx

            # CuPy warns that this misses some waits. `tests.idle_gpu` counts them all.
            with warnings.catch_warnings(action="ignore"):
                stack.enter_context(cupyx.allow_synchronize(False))
        yield
