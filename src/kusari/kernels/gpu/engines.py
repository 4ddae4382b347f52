"""Builds cuDNN's graphs, and chooses and runs an engine for each."""

from __future__ import annotations

import functools
import importlib
import itertools
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kusari.configuration import config
from kusari.kernels.gpu.launch import cupy, empty
from kusari.utils.array import GpuArray as Array
from kusari.utils.extras import require

_DATA_TYPES = {"e": "HALF", "f": "FLOAT", "d": "DOUBLE"}
ALIGNMENT = 16  # bytes, which the frontend promises to cuDNN for every pointer
_PLANS_TIMED = 10

Describe = Callable[..., Sequence[Any]]
"""Adds an operation to a graph, and returns its tensors in the order of the arrays."""


@functools.cache
def library() -> Any:
    cudnn = require(
        "cudnn", "cudnn12", "The GPU path 'cudnn' (for CUDA 13, the extra is 'cudnn13')"
    )
    # cuDNN opens these by their bare names, which finds pip's copies only once they are loaded.
    for name in "cudart", "nvrtc", "cublasLt":
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
    return cudnn


@functools.cache
def _handle(gpu: int, thread: int) -> Any:
    """A handle belongs to the GPU that was current when it was made, and is not thread-safe."""
    return library().create_handle()


class _Settings(NamedTuple):
    """What the choice of an engine depends on, besides the operation."""

    dtype: str
    tensor_cores: bool
    deterministic: bool
    autotune: bool
    workspace: int
    gpu: int
    thread: int


class _Plan:
    """The graph of one operation. `choice` is its engine and workspace, if cuDNN has one."""

    is_chosen = False
    reason = "the settings and the workspace allow none"
    choice: tuple[int, int] | None = None

    def __init__(self, describe: Describe, problem: tuple[Any, ...], settings: _Settings) -> None:
        self.describe, self.problem, self.settings = describe, problem, settings
        self.handle = _handle(settings.gpu, settings.thread)

    def _candidates(self) -> Iterator[int]:
        """Build the graph, and yield the engines that may run it, best guess first."""
        cudnn, settings = library(), self.settings
        notes, types = cudnn.numerical_note, cudnn.data_type
        wide = types.DOUBLE if settings.dtype == "d" else types.FLOAT
        graph = self.graph = cudnn.pygraph(
            io_data_type=getattr(types, _DATA_TYPES[settings.dtype]),
            intermediate_data_type=wide,
            compute_data_type=wide,
            handle=self.handle,
        )
        self.tensors = self.describe(graph, *self.problem)
        # These would round the inputs, or mix in pixels from outside a window.
        barred = [notes.DOWN_CONVERT_INPUTS, notes.FFT, notes.WINOGRAD]
        barred += [notes.NONDETERMINISTIC] if settings.deterministic else []
        barred += [] if settings.tensor_cores else [notes.TENSOR_CORE]
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_numeric_notes(barred)
            graph.check_support()
        except cudnn.cudnnGraphNotSupportedError as error:
            self.reason = str(error)
            return
        for index in range(graph.get_execution_plan_count()):
            try:
                graph.build_plan_at_index(index)
            except (ValueError, NotImplementedError, cudnn.cudnnGraphNotSupportedError):
                continue  # it is barred, or it declines
            if graph.get_workspace_size_plan_at_index(index) <= settings.workspace:
                yield index

    def _execute(self, index: int, workspace: int, arrays: Sequence[Array]) -> None:
        scratch: Array = empty(max(workspace, 1), dtype=np.uint8)
        pointers = {tensor: x.data.ptr for tensor, x in zip(self.tensors, arrays, strict=True)}
        library().set_stream(self.handle, cupy().cuda.get_current_stream().ptr)
        self.graph.execute_plan_at_index(pointers, scratch.data.ptr, index, handle=self.handle)

    def _milliseconds(self, index: int, arrays: Sequence[Array]) -> float:
        cuda, workspace = cupy().cuda, self.graph.get_workspace_size_plan_at_index(index)
        start, stop = cuda.Event(), cuda.Event()
        self._execute(index, workspace, arrays)  # the first run loads the code
        start.record()
        for _ in range(3):
            self._execute(index, workspace, arrays)
        stop.record()
        stop.synchronize()
        return float(cuda.get_elapsed_time(start, stop))

    def run(self, arrays: Sequence[Array]) -> bool:
        if not self.is_chosen:
            count = _PLANS_TIMED if self.settings.autotune else 1
            found = list(itertools.islice(self._candidates(), count))
            if len(found) > 1:
                found.sort(key=lambda index: self._milliseconds(index, arrays))
            if found:
                self.choice = found[0], self.graph.get_workspace_size_plan_at_index(found[0])
            else:
                warnings.warn(
                    f"cuDNN has no engine for {self.problem[0]} {[x.shape for x in arrays]} "
                    f"({self.reason}), so it runs on the slower plain path.",
                    RuntimeWarning,
                    stacklevel=2,
                )
            self.is_chosen = True
        if self.choice is not None:
            self._execute(*self.choice, arrays)
        return self.choice is not None


_plan = functools.lru_cache(maxsize=1024)(_Plan)


def execute(describe: Describe, problem: tuple[Hashable, ...], arrays: Sequence[Array]) -> bool:
    """Run ``describe(graph, *problem)`` on `arrays`, unless there is no engine for it.

    The problem begins with the operation's name. Its plan is made once for each setting.
    """
    dtype, cores = arrays[0].dtype.char, config.use_cudnn_tensor_core
    settings = _Settings(
        dtype,
        tensor_cores=cores == "always" or (cores == "auto" and dtype == "e"),
        deterministic=bool(config.cudnn_deterministic),
        # The fastest engine may differ from run to run, and with it the rounding.
        autotune=bool(config.autotune and not config.cudnn_deterministic),
        workspace=config.cudnn_workspace_size,
        gpu=arrays[0].data.device_id,
        thread=threading.get_ident(),
    )
    return _plan(describe, problem, settings).run(arrays)
