"""Ready-made function hooks, for debugging and profiling."""

from __future__ import annotations

import sys
from typing import Any, TextIO

from kusari.autograd import FunctionHook, Variable
from kusari.autograd.function_hook import peeks
from kusari.backend import get_device_from_array
from kusari.backend.arrays import require_cupy
from kusari.backend.clock import finished_at
from kusari.utils.tallies import BYTE_UNITS, Timings, print_totals, totals

__all__ = ["CUDAProfileHook", "CupyMemoryProfileHook", "PrintHook", "TimerHook"]


def _name_of(function: Any) -> str:
    """An old-style Function goes by its own name, not by its adapter's."""
    return type(getattr(function, "function", None) or function).__name__


class PrintHook(FunctionHook):
    """Prints the label, the inputs and the incoming gradients of each step."""

    name = "PrintHook"

    def __init__(
        self, sep: Any = None, end: str = "\n", file: TextIO | None = None, flush: bool = True
    ) -> None:
        self.sep, self.end, self.file, self.flush = sep, end, file, flush

    def _print(self, heading: str, arrays: Any) -> None:
        reports = ["(removed)" if x is None else Variable(x).debug_print() for x in arrays]
        for text in (heading, *reports):
            print(text, end=self.end, file=self.file or sys.stdout, flush=self.flush)

    @peeks
    def forward_preprocess(self, function: Any, in_data: Any) -> None:
        self._print(f"function\t{function.label}", ())
        self._print("input data", in_data)

    @peeks
    def backward_preprocess(self, function: Any, in_data: Any, out_grad: Any) -> None:
        self.forward_preprocess(function, in_data)
        self._print("output gradient", out_grad)


class _Meter(FunctionHook):
    """Reads something before and after each step, forward or backward."""

    def __init__(self) -> None:
        self._running: list[tuple[Any, Any]] = []

    def _read(self, arrays: Any) -> Any:
        raise NotImplementedError

    def _record(self, name: str, before: Any, after: Any) -> None:
        raise NotImplementedError

    def deleted(self, function: Any) -> None:
        self._running.clear()

    @peeks
    def forward_preprocess(self, function: Any, in_data: Any) -> None:
        self._running.append((function, self._read(in_data)))

    @peeks
    def forward_postprocess(self, function: Any, in_data: Any) -> None:
        while self._running:
            started, before = self._running.pop()
            if started is function:  # any above it ended in an exception
                self._record(_name_of(function), before, self._read(in_data))
                return

    @peeks
    def backward_preprocess(self, function: Any, in_data: Any, out_grad: Any) -> None:
        _Meter.forward_preprocess(self, function, (*in_data, *out_grad))

    @peeks
    def backward_postprocess(self, function: Any, in_data: Any, out_grad: Any) -> None:
        _Meter.forward_postprocess(self, function, (*in_data, *out_grad))


class TimerHook(_Meter, Timings):
    """Times the forward and backward steps of each kind of function.

    >>> with TimerHook() as timer:
    ...     _ = F.relu(np.ones(3, np.float32))
    >>> timer.summary()["ReLU"]["occurrence"]
    1
    """

    name = "TimerHook"
    _heading = "FunctionName"

    def __init__(self) -> None:
        _Meter.__init__(self)
        Timings.__init__(self)

    def _read(self, arrays: Any) -> tuple[float, float]:
        return finished_at(get_device_from_array(*arrays)), self._total_time

    def _record(self, name: str, before: Any, after: Any) -> None:
        self.call_history.append((name, after[0] - before[0]))
        self._total_time = before[1] + after[0] - before[0]  # replaces what nested steps added


class CUDAProfileHook(FunctionHook):
    """Marks each step as an NVTX range, for NVIDIA's profilers."""

    name = "CUDAProfileHook"

    def __init__(self) -> None:
        self._nvtx = require_cupy().cuda.nvtx

    @peeks
    def forward_preprocess(self, function: Any, in_data: Any) -> None:
        self._nvtx.RangePush(f"{function.label}.forward")

    @peeks
    def backward_preprocess(self, function: Any, in_data: Any, out_grad: Any) -> None:
        self._nvtx.RangePush(f"{function.label}.backward")

    @peeks
    def forward_postprocess(self, function: Any, in_data: Any) -> None:
        self._nvtx.RangePop()

    @peeks
    def backward_postprocess(self, function: Any, in_data: Any, out_grad: Any) -> None:
        self._nvtx.RangePop()


class CupyMemoryProfileHook(_Meter):
    """Counts the bytes that each step takes from CuPy's pool, and the pool from the GPU.

    Attributes:
        call_history: ``(name, used bytes, acquired bytes, depth)`` for each step.
    """

    name = "CupyMemoryProfileHook"

    def __init__(self) -> None:
        super().__init__()
        self.call_history: list[tuple[str, int, int, int]] = []
        counts = self._counts = [0, 0]

        class Counter(require_cupy().cuda.MemoryHook):  # type: ignore[misc]
            name = "kusari"

            def malloc_preprocess(self, **event: Any) -> None:
                counts[0] += event["mem_size"]

            def alloc_preprocess(self, **event: Any) -> None:
                counts[1] += event["mem_size"]

        self._counter = Counter()

    def added(self, function: Any) -> None:
        self._counter.__enter__()

    def deleted(self, function: Any) -> None:
        super().deleted(function)
        self._counter.__exit__(None, None, None)

    def _read(self, arrays: Any) -> list[int]:
        return self._counts.copy()

    def _record(self, name: str, before: Any, after: Any) -> None:
        used, acquired = after[0] - before[0], after[1] - before[1]
        self.call_history.append((name, used, acquired, len(self._running)))

    def total_used_bytes(self) -> int:
        return sum(used for _, used, _, depth in self.call_history if not depth)

    def total_acquired_bytes(self) -> int:
        return sum(acquired for _, _, acquired, depth in self.call_history if not depth)

    def summary(self) -> dict[str, dict[str, Any]]:
        """Return "used_bytes", "acquired_bytes" and "occurrence" for each kind of function."""
        return totals(self.call_history, "used_bytes", "acquired_bytes")

    def print_report(self, unit: str = "auto", file: TextIO | None = None) -> None:
        """Print `summary` in "B", "KB", "MB", "GB", "TB", "auto" or "auto_foreach"."""
        headings = ["FunctionName", "UsedBytes", "AcquiredBytes"]
        print_totals(self.summary(), headings, BYTE_UNITS, unit, file)
