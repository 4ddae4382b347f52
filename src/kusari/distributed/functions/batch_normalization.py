"""Batch normalization with the statistics of all ranks' batches together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Variable
from kusari.autograd.function_node import Arrays
from kusari.backend import get_device_from_array
from kusari.backend.devices import CPU
from kusari.distributed.communicators import Communicator
from kusari.functions.normalization.batch import BatchNormalization
from kusari.kernels import normalization as kernels
from kusari.kernels.normalization import Running
from kusari.utils.array import Array


def _like(values: Any, array: Array) -> Array:
    return get_device_from_array(array).send(values.astype(array.dtype).reshape(array.shape))


class _PooledSum(Op):
    """The sum of a small array over the ranks, for higher derivatives."""

    def __init__(self, comm: Communicator, label: str) -> None:
        self.comm, self._label = comm, label

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self._number = self.comm._channel.next_number("collective")
        return (_like(self.comm._channel.pool(self._label, CPU.send(x).ravel()), x),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Sequence[Any]:
        return (_PooledSum(self.comm, f"a derivative of batch norm, call {self._number}").on(gy),)


class MultiNodeBatchNormalizationFunction(BatchNormalization):
    """The gradients of gamma and beta are the joined batch's, divided by the number of ranks."""

    unbiases_by_rank = False

    def __init__(self, comm: Communicator, *args: Any) -> None:
        super().__init__(*args)
        self.comm, self._parts = comm, comm.size

    def _moments(self, x: Array) -> tuple[Array, Array, int]:
        """Return the joined batch's means and variances, and its number of rows."""
        channel, label = self.comm._channel, f"batch norm of {x.shape[1]} {x.dtype} channels"
        self._back = f"the backward pass of {label}, call {channel.next_number('collective')}"
        (own_mean, own_var), own_count = kernels.column_moments(x), len(x)
        mean, var = (CPU.send(v).astype(np.float64) for v in (own_mean, own_var))
        # Rounding squares of float32 means in float64 costs less than rounding the means did.
        # Nothing is wider than float64, so there each rank's mean gets a place of its own.
        places = channel.size if x.dtype == np.float64 else 0
        table = np.zeros((3 + places, 1 + len(mean)))
        table[:2, 0] = own_count, own_count**2
        table[:3, 1:] = own_count * np.stack([mean, var, mean * mean])
        if places:
            table[3 + channel.rank] = own_count, *mean
        table = channel.pool(label, table.ravel()).reshape(table.shape)
        count = int(table[0, 0])
        self._is_even = bool(table[1, 0] == count * (count // channel.size))
        mean, within, square = table[:3, 1:] / max(count, 1)
        if places:
            between = (table[3:, :1] * (table[3:, 1:] - mean) ** 2).sum(0) / max(count, 1)
        else:
            between = np.maximum(square - mean * mean, 0)
        return _like(mean, own_mean), _like(within + between, own_var), count

    def _normalized(self, x: Array, gamma: Array, beta: Array, running: Running) -> Sequence[Array]:
        mean, var, self._count = self._moments(x)
        if self._count:
            parts = self._parts if self.unbiases_by_rank and self._is_even else 1
            kernels.move_statistics(running, mean, var, self._count // parts, self.decay)
        return kernels.normalized_by(x, gamma, beta, mean, var, self.eps)

    def _gradients(self, x: Array, gy: Array, gamma: Array, mean: Array, *rest: Any) -> Any:
        sums = self._joined(*kernels.column_grad_sums(x, gy, mean))
        return kernels.gradients_by(sums, self._count, x, gy, gamma, mean, *rest)

    def _joined(self, *sums: Any) -> Sequence[Any]:
        if isinstance(sums[0], Variable):
            return [_PooledSum(self.comm, self._back).on(part) for part in sums]
        total = self.comm._channel.pool(self._back, np.concatenate(CPU.send(sums)))
        return [_like(*pair) for pair in zip(np.split(total, len(sums)), sums, strict=True)]
