"""Convolution through cuDNN's graph API, on arrays that are channels-last in memory."""

from __future__ import annotations

import functools
import itertools
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kusari.backend.arrays import require_cupy
from kusari.configuration import config
from kusari.kernels.gpu.images import channels_first, channels_last
from kusari.kernels.gpu.launch import empty
from kusari.kernels.windows import Windows
from kusari.utils.array import Array, Shape
from kusari.utils.extras import require

_DATA_TYPES = {"e": "HALF", "f": "FLOAT", "d": "DOUBLE"}
_ALIGNMENT = 16  # bytes, which the frontend promises to cuDNN for every pointer
_PLANS_TIMED = 10


@functools.cache
def _cudnn() -> Any:
    return require("cudnn", "cudnn12", "The GPU path 'cudnn' (for CUDA 13, the extra is 'cudnn13')")


@functools.cache
def _handle(gpu: int, thread: int) -> Any:
    """A handle belongs to the GPU that was current when it was made, and is not thread-safe."""
    return _cudnn().create_handle()


class _Problem(NamedTuple):
    """All that the choice of a plan depends on. `shapes` are the two inputs' and the result's."""

    operation: str
    shapes: tuple[Shape, Shape, Shape]
    windows: Windows
    dtype: str
    tensor_cores: bool
    deterministic: bool
    autotune: bool
    workspace: int
    gpu: int
    thread: int


def _geometry(windows: Windows) -> dict[str, list[int]] | None:
    """Describe the windows to cuDNN, which counts them itself. A single axis gets a second."""
    after = []
    for ksize, stride, pad, dilate, n_in, n_out in zip(*windows, strict=True):
        reach = dilate * (ksize - 1) + 1
        after.append(max(pad, (n_out - 1) * stride + reach - n_in - pad))
        if (n_in + pad + after[-1] - reach) // stride + 1 != n_out:
            return None
    extra = int(len(after) == 1)
    return {
        "pre_padding": [*windows.pad, *[0] * extra],
        "post_padding": after + [0] * extra,
        "stride": [*windows.stride, *[1] * extra],
        "dilation": [*windows.dilate, *[1] * extra],
    }


def _layout(shape: Shape) -> dict[str, list[int]]:
    dim = [*shape, 1] if len(shape) == 3 else list(shape)
    spatial = [dim[1] * math.prod(dim[axis + 1 :]) for axis in range(2, len(dim))]
    return {"dim": dim, "stride": [math.prod(dim[1:]), 1, *spatial]}


class _Plan:
    """A graph of one convolution. `choice` is its engine and workspace, if cuDNN has one."""

    is_chosen = False
    reason = "the settings and the workspace allow none"
    choice: tuple[int, int] | None = None

    def __init__(self, problem: _Problem) -> None:
        self.problem, self.handle = problem, _handle(problem.gpu, problem.thread)

    def _candidates(self) -> Iterator[int]:
        """Build the graph, and yield the engines that may run it, best guess first."""
        cudnn, problem = _cudnn(), self.problem
        if (geometry := _geometry(problem.windows)) is None:
            return
        notes, types = cudnn.numerical_note, cudnn.data_type
        graph = self.graph = cudnn.pygraph(
            io_data_type=getattr(types, _DATA_TYPES[problem.dtype]),
            compute_data_type=types.DOUBLE if problem.dtype == "d" else types.FLOAT,
            handle=self.handle,
        )
        first, second, last = map(_layout, problem.shapes)
        inputs = graph.tensor(**first), graph.tensor(**second)
        result = getattr(graph, problem.operation)(*inputs, **geometry)
        result.set_output(True).set_dim(last["dim"]).set_stride(last["stride"])
        self.tensors = *inputs, result
        barred = [notes.DOWN_CONVERT_INPUTS]
        barred += [notes.NONDETERMINISTIC] if problem.deterministic else []
        barred += [] if problem.tensor_cores else [notes.TENSOR_CORE]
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
            if graph.get_workspace_size_plan_at_index(index) <= problem.workspace:
                yield index

    def _execute(self, index: int, workspace: int, arrays: Sequence[Array]) -> None:
        scratch = empty(max(workspace, 1), dtype=np.uint8)
        pointers = {tensor: x.data.ptr for tensor, x in zip(self.tensors, arrays, strict=True)}
        _cudnn().set_stream(self.handle, require_cupy().cuda.get_current_stream().ptr)
        self.graph.execute_plan_at_index(pointers, scratch.data.ptr, index, handle=self.handle)

    def _milliseconds(self, index: int, arrays: Sequence[Array]) -> float:
        cuda, workspace = require_cupy().cuda, self.graph.get_workspace_size_plan_at_index(index)
        start, stop = cuda.Event(), cuda.Event()
        self._execute(index, workspace, arrays)  # the first run loads the code
        start.record()
        self._execute(index, workspace, arrays)
        stop.record()
        stop.synchronize()
        return float(cuda.get_elapsed_time(start, stop))

    def run(self, *arrays: Array) -> bool:
        """Fill the last array, unless there is no engine."""
        if not self.is_chosen:
            count = _PLANS_TIMED if self.problem.autotune else 1
            found = list(itertools.islice(self._candidates(), count))
            if len(found) > 1:
                found.sort(key=lambda index: self._milliseconds(index, arrays))
            if found:
                self.choice = found[0], self.graph.get_workspace_size_plan_at_index(found[0])
            else:
                warnings.warn(
                    f"cuDNN has no engine for {self.problem.operation} {self.problem.shapes} "
                    f"({self.reason}), so it runs on the slower default path.",
                    RuntimeWarning,
                    stacklevel=2,
                )
            self.is_chosen = True
        if self.choice is not None:
            self._execute(*self.choice, arrays)
        return self.choice is not None


_plan = functools.lru_cache(maxsize=1024)(_Plan)


def _aligned(x: Array) -> Array:
    return x.copy() if x.data.ptr % _ALIGNMENT else x


def _run(operation: str, a: Array, b: Array, shape: Shape, windows: Windows, bias: Array) -> Any:
    dtype, cores = a.dtype, config.use_cudnn_tensor_core
    is_empty = not (a.size and b.size and math.prod(shape))
    if is_empty or not 3 <= a.ndim <= 5 or b.dtype != dtype or dtype.char not in _DATA_TYPES:
        return NotImplemented
    problem = _Problem(
        operation,
        (a.shape, b.shape, shape),
        windows,
        dtype.char,
        tensor_cores=cores == "always" or (cores == "auto" and dtype == np.float16),
        deterministic=bool(config.cudnn_deterministic),
        # The fastest engine may differ from run to run, and with it the rounding.
        autotune=bool(config.autotune and not config.cudnn_deterministic),
        workspace=config.cudnn_workspace_size,
        gpu=a.device.id,
        thread=threading.get_ident(),
    )
    y = empty(shape[0], *shape[2:], shape[1], dtype=dtype)
    if not _plan(problem).run(_aligned(channels_last(a)), _aligned(channels_last(b)), y):
        return NotImplemented
    if bias is not None:
        y += bias
    return channels_first(y)


def convolve(
    x: Array, weight: Array, bias: Array | None, windows: Windows, groups: int, winograd: bool
) -> Any:
    return _run("conv_fprop", x, weight, (len(x), len(weight), *windows.out_size), windows, bias)


def convolve_transposed(
    gy: Array, weight: Array, bias: Array | None, windows: Windows, groups: int, winograd: bool
) -> Any:
    shape = len(gy), groups * weight.shape[1], *windows.in_size
    return _run("conv_dgrad", gy, weight, shape, windows, bias)


def convolve_weight_grad(x: Array, gy: Array, windows: Windows, groups: int, winograd: bool) -> Any:
    shape = gy.shape[1], x.shape[1] // groups, *windows.ksize
    return _run("conv_wgrad", x, gy, shape, windows, None)


KERNELS = {f.__name__: f for f in (convolve, convolve_transposed, convolve_weight_grad)}
