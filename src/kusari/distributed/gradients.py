"""Averages a model's gradients over the ranks, in a few large buffers."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from kusari.autograd import Parameter
from kusari.backend import copyto, get_device_from_array
from kusari.backend.devices import CPU
from kusari.distributed import replicas
from kusari.distributed.channel import Channel
from kusari.distributed.launch import mpi
from kusari.distributed.watch import the_watch
from kusari.links.link import Link
from kusari.utils.array import Array
from kusari.utils.dtypes import working_dtype

if TYPE_CHECKING:
    from kusari.distributed.communicators import Communicator

LABEL = "the averaging of gradients"
_BUFFER_BYTES = 2**26
# Each model's last buffers. Touching fresh memory would take longer than the sum.
_spares: weakref.WeakKeyDictionary[Link, dict[Any, list[Array]]] = weakref.WeakKeyDictionary()


def _buckets(params: dict[str, Parameter]) -> Iterator[dict[str, Parameter]]:
    """Yield parameters of one dtype and device that together about fill a buffer."""
    open_buckets: dict[Any, tuple[dict[str, Parameter], int]] = {}
    for path, param in params.items():
        kind = param.dtype, param.device
        bucket, size = open_buckets.pop(kind, ({}, 0))
        bucket[path] = param
        if (size := size + param.array.nbytes) >= _BUFFER_BYTES:
            yield bucket
        else:
            open_buckets[kind] = bucket, size
    yield from (bucket for bucket, _ in open_buckets.values())


class Averaging:
    """One averaging, which starts when this is made. The model's gradients are free from then on.

    A rank that has no gradient for a parameter contributes zeros. If no rank has one, it is left
    out, unless `zero_fill` is set.

    Attributes:
        loss_scale: The factor that is still in the gradients.
    """

    def __init__(
        self, comm: Communicator, model: Link, zero_fill: bool, background: bool = False
    ) -> None:
        channel = comm._channel
        replicas.check_same(channel, LABEL, model)
        unique = {id(param): (path, param) for path, param in model.namedparams(False)}
        params = {k: p for k, p in unique.values() if p.dtype.kind == "f" and not p._is_frozen}
        scale = next((p._loss_scale for p in params.values() if p._loss_scale), 0)
        present = [] if zero_fill else [param.grad is not None for param in params.values()]
        scales, scaled, *counts = channel.pool(LABEL, [scale, bool(scale), *present])
        self.loss_scale = float(scales / scaled) if scaled else None
        if not zero_fill:
            params = dict(item for item, count in zip(params.items(), counts, strict=True) if count)
        self._means: dict[str, Array] = {}
        self._spares = _spares.pop(model, {})
        buffers = self._buffers = [self._pack(bucket, comm) for bucket in _buckets(params)]
        # Parameters that lie on other devices on some rank would be packed in another way.
        label = f"{LABEL}, in buffers of {[(b.dtype.name, b.size) for b in buffers]}"
        (ready_for_nccl,) = channel.pool(label, [comm._ring.suits(buffers)])
        self._finish: Callable[[], None] | None = None
        if not (ready_for_nccl == comm.size and comm._ring.queue_sum(buffers)):
            self._finish = start_host_sum(channel, buffers, background)

    def _pack(self, bucket: dict[str, Parameter], comm: Communicator) -> Array:
        first = next(iter(bucket.values()))
        dtype = comm.allreduce_grad_dtype or working_dtype(first.dtype)
        xp, start = first.xp, 0
        with first.device.create_context():
            size = sum(param.size for param in bucket.values())
            spare = self._spares.get((first.device, dtype, size))
            buffer = spare.pop() if spare else xp.empty(size, dtype)
            for path, param in bucket.items():
                mean = self._means[path] = buffer[start : start + param.size].reshape(param.shape)
                start += param.size
                if param.grad is None:
                    mean.fill(0)
                else:  # dividing first keeps the sum from overflowing
                    wide = working_dtype(param.dtype)
                    xp.multiply(param.grad, 1 / comm.size, out=mean, dtype=wide)
        return buffer

    def result(self) -> dict[str, Array]:
        """Wait for the means, and return them by path. No other rank has to call this."""
        if self._finish is not None:
            finish, self._finish = self._finish, None
            finish()
        return self._means

    def deliver(self, model: Link) -> None:
        """Make the means the gradients of the model. After that, `result` is void."""
        store(model, self.result(), self.loss_scale)
        spares = _spares[model] = {}
        for buffer in self._buffers:
            kind = get_device_from_array(buffer), buffer.dtype, buffer.size
            spares.setdefault(kind, []).append(buffer)


def store(model: Link, means: dict[str, Array], loss_scale: float | None) -> None:
    """Make `means` the gradients of the model."""
    for path, param in model.namedparams(False):
        if path in means:
            with param.device.create_context():
                if param.grad is None:
                    param.grad = param.xp.empty(param.shape, param.dtype)
                copyto(param.grad, means[path])
            param._grad, param._loss_scale = param.grad, loss_scale  # without a stale graph


def start_host_sum(channel: Channel, buffers: list[Array], background: bool) -> Callable[[], None]:
    """Start to sum `buffers` in place with MPI, and return the function that completes it."""
    # MPI has no float16.
    hosted = [CPU.send(b).astype(working_dtype(b.dtype), copy=False) for b in buffers]
    requests = [request for array in hosted for request in channel.start_sum(array)]
    wait, stop, thread = channel.entered(LABEL), threading.Event(), None

    def drive() -> None:  # MPI moves data only while it is being called
        while not (mpi().Request.Testall(requests) or stop.wait(0.0002)):
            pass

    if background and mpi().Query_thread() == mpi().THREAD_MULTIPLE:
        thread = threading.Thread(target=drive, daemon=True)
        thread.start()

    def finish() -> None:
        the_watch().in_flight.pop(finish, None)
        stop.set()
        if thread is not None:
            thread.join()
        channel.finish(requests, wait, sum(array.nbytes for array in hosted))
        for buffer, array in zip(buffers, hosted, strict=True):
            if buffer is not array:
                copyto(buffer, array)

    the_watch().in_flight[finish] = None
    return finish
