"""Sums gradients from GPU to GPU with NCCL, which is the opt-in path "nccl"."""

from __future__ import annotations

import functools
import importlib
import warnings
from typing import Any

import numpy as np

from kusari.backend.arrays import is_gpu_array, require_cupy
from kusari.distributed.channel import Channel
from kusari.distributed.launch import mpi
from kusari.kernels.dispatch import gpu_path_is_on
from kusari.utils.array import GpuArray

_LABEL = "the start of NCCL"
_TYPES = {"e": "NCCL_FLOAT16", "f": "NCCL_FLOAT32", "d": "NCCL_FLOAT64"}


@functools.cache
def _library() -> Any:
    library = importlib.import_module("cupy.cuda.nccl")
    if not library.available:
        _warn("it is not installed; Kusari's 'cudnn12' and 'cudnn13' extras bring it")
    return library


def _warn(reason: str) -> None:
    warnings.warn(f"Gradients go through the host and not NCCL: {reason}.", stacklevel=2)


class Ring:
    """NCCL among the ranks of a channel. It starts with the first sum, on the GPUs used there."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._gpu: int | None = None
        self._nccl: Any = None

    def suits(self, buffers: list[GpuArray]) -> bool:
        """Tell whether this rank could take part. All ranks must, or none."""
        if not (buffers and gpu_path_is_on("nccl") and all(map(is_gpu_array, buffers))):
            return False
        gpu = buffers[0].device.id if self._gpu is None else self._gpu
        return all(buffer.device.id == gpu for buffer in buffers) and _library().available

    def _start(self, device: Any) -> None:
        channel, self._gpu = self._channel, device.id
        places = channel.allgather(_LABEL, (mpi().Get_processor_name(), device.pci_bus_id))
        if len(set(places)) < len(places):
            _warn("two ranks share a GPU, which NCCL does not allow")
            return
        key = channel.bcast(_LABEL, _library().get_unique_id() if channel.rank == 0 else None, 0)
        try:
            self._nccl = _library().NcclCommunicator(channel.size, key, channel.rank)
            fault = self._fault_in_a_known_sum()
        except RuntimeError as error:  # of which NcclError is one
            fault = f"it fails ({error})"
        if faults := [fault for fault in channel.allgather(_LABEL, fault) if fault]:
            self._nccl = None
            _warn(faults[0])

    def _fault_in_a_known_sum(self) -> str | None:
        ranks, values = self._channel.size, np.arange(1000, dtype=np.float32) % 7
        self._queue(buffer := require_cupy().asarray(values * (self._channel.rank + 1)))
        is_right = np.allclose(buffer.get(), values * (ranks * (ranks + 1) / 2))
        return None if is_right else "its sum differs from the plain one"

    def _queue(self, buffer: GpuArray) -> None:
        library, stream = _library(), require_cupy().cuda.get_current_stream().ptr
        kind, address = getattr(library, _TYPES[buffer.dtype.char]), buffer.data.ptr
        self._nccl.allReduce(address, address, buffer.size, kind, library.NCCL_SUM, stream)

    def queue_sum(self, buffers: list[GpuArray]) -> bool:
        """Queue the sums in place on the current stream, or return False on every rank."""
        with buffers[0].device as device:
            if self._gpu is None:
                self._start(device)
            if self._nccl is None:
                return False
            for buffer in buffers:
                self._queue(buffer)
        return True
