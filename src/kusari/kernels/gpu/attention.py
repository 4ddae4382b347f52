"""cuDNN's fused attention, which keeps no scores. It takes float16 and needs tensor cores."""

from __future__ import annotations

import functools
from typing import Any

from kusari.configuration import config
from kusari.kernels.gpu.engines import ALIGNMENT, execute, library
from kusari.kernels.gpu.launch import cupy, dense, empty, offered
from kusari.utils.array import GpuArray as Array
from kusari.utils.array import Shape

Layout = tuple[Shape, Shape, str]
_LARGEST_HEAD = 128


@functools.cache
def _has_engines(gpu: int) -> bool:
    return int(cupy().cuda.Device(gpu).compute_capability) >= 80


def _suits(q: Array, v: Array, offsets: Array | None) -> bool:
    return (
        "never" not in (config.use_cudnn, config.use_cudnn_tensor_core)
        and q.size > 0
        and min(q.shape[2], v.shape[2]) > 1
        and all(size % 8 == 0 and 0 < size <= _LARGEST_HEAD for size in (q.shape[3], v.shape[3]))
        and (offsets is None or v.shape[2] % 8 == 0)
        and _has_engines(q.data.device_id)
    )


def _operand(x: Array) -> Array:
    """Heads that were split off the features stay where they are."""
    *outer, inner = x.strides
    is_aligned = x.data.ptr % ALIGNMENT == 0 and all(n > 0 and n % ALIGNMENT == 0 for n in outer)
    return x if is_aligned and inner == x.itemsize else x.copy()


def _layouts(arrays: list[Array]) -> tuple[Layout, ...]:
    return tuple((x.shape, tuple(n // x.itemsize for n in x.strides), x.dtype.char) for x in arrays)


def _like(x: Array, size: int) -> Array:
    """Return ``(batch, heads, steps, size)``, laid out so that joining the heads copies nothing."""
    batch, heads, steps, _ = x.shape
    return empty(batch, steps, heads, size, dtype=x.dtype).transpose(0, 2, 1, 3)


def _describe(
    graph: Any, operation: str, inputs: tuple[Layout, ...], results: tuple[Layout, ...],
    has_offsets: bool, causal: bool, scale: float, deterministic: bool,
) -> Any:  # fmt: skip
    cudnn = library()
    types = {"e": cudnn.data_type.HALF, "f": cudnn.data_type.FLOAT}
    tensors = [
        graph.tensor(dim=list(shape), stride=list(strides), data_type=types[dtype])
        for shape, strides, dtype in inputs
    ]
    options: dict[str, Any] = {"attn_scale": scale}
    if operation == "sdpa":
        options["generate_stats"] = True
    else:
        options["use_deterministic_algorithm"] = deterministic
    if has_offsets:
        options["bias"] = tensors[-1]
    if causal:
        is_square = inputs[0][0][2] == inputs[1][0][2]
        options["use_causal_mask" if is_square else "use_causal_mask_bottom_right"] = True
    outputs = getattr(graph, operation)(*tensors[: len(tensors) - has_offsets], **options)
    for tensor, (shape, strides, dtype) in zip(outputs, results, strict=True):
        tensor.set_output(True).set_dim(list(shape)).set_stride(list(strides))
        tensor.set_data_type(types[dtype])
    return *tensors, *outputs


def _run(
    operation: str, inputs: list[Array], offsets: Array | None, results: list[Array],
    causal: bool, scale: float,
) -> Any:  # fmt: skip
    if offsets is not None:
        pairs = *offsets.shape[:2], inputs[0].shape[2], inputs[1].shape[2]
        inputs.append(_operand(dense(cupy().broadcast_to(offsets, pairs))))
    options = offsets is not None, causal, scale, bool(config.cudnn_deterministic)
    problem = operation, _layouts(inputs), _layouts(results), *options
    return tuple(results) if execute(_describe, problem, inputs + results) else NotImplemented


@offered("cudnn", "e")
def attention(q: Array, k: Array, v: Array, offsets: Array | None, *options: Any) -> Any:
    if not _suits(q, v, offsets):
        return NotImplemented
    results = [_like(q, v.shape[3]), empty(*q.shape[:3], 1)]
    return _run("sdpa", [*map(_operand, (q, k, v))], offsets, results, *options)


@offered("cudnn", "e")
def attention_grad(
    q: Array, k: Array, v: Array, offsets: Array | None, y: Array, log_totals: Array, gy: Array,
    *options: Any,
) -> Any:  # fmt: skip
    if not _suits(q, v, offsets):
        return NotImplemented
    inputs = [*map(_operand, (q, k, v, y, gy)), dense(log_totals)]
    grads = [_like(x, x.shape[3]) for x in (q, k, v)]
    return _run("sdpa_backward", inputs, offsets, grads, *options)
