"""Times each native kernel inside a step."""

import sys
import time
from collections import Counter
from contextlib import contextmanager

from kusari.kernels import native


class Clock:
    """Seconds. In a rehearsal, less those that a core for each thread would have saved."""

    is_rehearsing = False

    @contextmanager
    def rehearsing(self):
        self.is_rehearsing = True
        try:
            yield
        finally:
            self.is_rehearsing = False
            native.module.rehearse_threads(False)

    def __call__(self):
        return time.perf_counter() - native.module.rehearse_threads(self.is_rehearsing)


clock = Clock()


def _native_slots():
    """Yield each accelerated kernel's name, and the cell that holds its native version."""
    for name, module in list(sys.modules.items()):
        for kernel in vars(module).values() if name.startswith("kusari.kernels.") else ():
            variables = getattr(getattr(kernel, "__code__", None), "co_freevars", ())
            if "fast" in variables and kernel.__module__ == name:
                yield kernel.__name__, kernel.__closure__[variables.index("fast")]


@contextmanager
def kernel_times(by_shape=False):
    """Give a Counter of seconds, by kernel or by kernel and operands."""
    seconds = Counter()

    def timed(name, fast):
        def run(*args):
            start = clock()
            result = fast(*args)
            elapsed = clock() - start
            shapes = [str(x.shape) for x in args[:2] if by_shape and hasattr(x, "shape")]
            seconds[" ".join([name, *shapes])] += elapsed
            return result

        return run

    slots = [(name, cell, cell.cell_contents) for name, cell in _native_slots()]
    for name, cell, fast in slots:
        cell.cell_contents = timed(name, fast)
    try:
        yield seconds
    finally:
        for _, cell, fast in slots:
            cell.cell_contents = fast
