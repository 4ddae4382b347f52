"""Optimizers' steps: one pass for a parameter, and one launch for a whole model."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kusari.kernels.gpu.launch import BLOCK, FLOAT32, cupy, fused, launch
from kusari.kernels.updates import gathering
from kusari.utils.array import GpuArray as Array

# As in the source.
_PIECE = 2048
_ADD_SCALED, _MOMENTUM, _ADAM = range(3)
_STEP = struct.Struct("4Q2qi5f")
_LARGEST_RATE = float(np.finfo(np.float32).max)


class _Step(NamedTuple):
    """`arrays` are the parameter, m, v and the gradient. All but the last are written."""

    arrays: tuple[Array, ...]
    addresses: list[int]
    size: int
    rule: int
    rates: tuple[float, ...]

    def packed(self, first_block: int) -> bytes:
        return _STEP.pack(*self.addresses, self.size, first_block, self.rule, *self.rates)


def _take(rule: int, arrays: tuple[Array, ...], *rates: float) -> Any:
    shape, addresses = arrays[0].shape, []
    for x in arrays:
        if x is not None and not (x.flags.c_contiguous and x.shape == shape and x.dtype == FLOAT32):
            return NotImplemented
        addresses.append(0 if x is None else x.data.ptr)
    for rate in rates:
        if type(rate) is type(arrays[0]) or abs(rate) > _LARGEST_RATE:
            return NotImplemented
    step = _Step(arrays, addresses, arrays[0].size, rule, (*rates, 0, 0, 0, 0)[:5])
    if gathering.steps is None:
        _launch_one(step)
    else:
        gathering.steps.append(step)
    return None


def _launch_one(step: _Step) -> None:
    by_value = np.frombuffer(step.packed(0), f"V{_STEP.size}")
    launch("updates", "update_one", (-(-step.size // _PIECE),), BLOCK, by_value)


def _are_independent(steps: Sequence[_Step]) -> bool:
    """Tell whether no two steps use the same memory, as those of tied parameters do."""
    spans = sorted((at, at + 4 * step.size) for step in steps for at in step.addresses if at)
    return all(stop <= start for (_, stop), (start, _) in pairwise(spans))


def launch_together(steps: Sequence[_Step]) -> None:
    """Take the steps that were put off, with one launch on each GPU."""
    by_gpu: dict[int, list[_Step]] = {}
    for step in steps:
        by_gpu.setdefault(step.arrays[0].data.device_id, []).append(step)
    for gpu, own in by_gpu.items():
        with cupy().cuda.Device(gpu):
            if not _are_independent(own):
                for step in own:
                    _launch_one(step)
                continue
            rows, blocks = [], 0
            for step in own:
                rows.append(step.packed(blocks))
                blocks += -(-step.size // _PIECE)
            table = cupy().asarray(np.frombuffer(b"".join(rows), np.int64))
            launch("updates", "update_all", (blocks,), BLOCK, table, len(rows))


@fused
def add_scaled(total: Array, x: Array, factor: float) -> Any:
    return _take(_ADD_SCALED, (total, None, None, x), factor)


@fused
def sgd_update(param: Array, grad: Array, lr: float) -> Any:
    return add_scaled(param, grad, -lr)


@fused
def momentum_update(param: Array, grad: Array, v: Array, lr: float, momentum: float) -> Any:
    return _take(_MOMENTUM, (param, None, v, grad), lr, momentum)


@fused
def adam_update(
    param: Array, grad: Array, m: Array, v: Array, beta1: float, beta2: float, *rates: float
) -> Any:
    return _take(_ADAM, (param, m, v, grad), 1 - beta1, 1 - beta2, *rates)
