"""The object through which ranks exchange arrays, objects and gradients."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from kusari.backend import get_device_from_array
from kusari.backend.devices import CPU
from kusari.distributed import gradients, nccl, parcels, replicas
from kusari.distributed.channel import LARGEST_MESSAGE, Channel
from kusari.distributed.global_except_hook import add_hook
from kusari.distributed.launch import mpi
from kusari.links.link import Link
from kusari.utils.array import Array

__all__ = ["Communicator", "CommunicatorBase", "MpiCommunicatorBase", "create_communicator"]

_NAMES = ("naive", "flat", "non_cuda_aware", "pure_nccl")
_OLDER_NAMES = ("hierarchical", "two_dimensional", "single_node")
_DEFAULT_TIMEOUT = 1800.0


def checked_timeout(timeout: Any) -> float:
    if timeout is None:
        timeout = os.environ.get("KUSARI_MPI_TIMEOUT") or _DEFAULT_TIMEOUT
    seconds = math.nan
    with contextlib.suppress(TypeError, ValueError):
        seconds = float(timeout)
    if not seconds > 0:
        raise ValueError(
            f"timeout or KUSARI_MPI_TIMEOUT is {timeout!r}; give seconds above 0, or inf."
        )
    return seconds


class Communicator:
    """A group of ranks. Every one of them must call each collective, in the same order.

    Arrays may have any dtype, layout and device. Except in `allreduce`, shapes may differ
    between ranks.

    Args:
        mpi_comm: An ``mpi4py`` communicator; by default all ranks.
        timeout: Seconds that a wait may last; by default ``KUSARI_MPI_TIMEOUT``, or 1800.

    Attributes:
        mpi_comm: The ``mpi4py`` communicator. Waits in its own methods are not guarded.
    """

    allreduce_grad_dtype: Any = None
    batched_copy = True  # gradients are always packed
    _within_config_scope = False
    _transient = ("_channel", "_ring")

    def __init__(self, mpi_comm: Any = None, *, timeout: float | None = None) -> None:
        seconds = checked_timeout(timeout)
        self.mpi_comm = mpi().COMM_WORLD if mpi_comm is None else mpi_comm
        add_hook()
        self._channel = Channel(self.mpi_comm, seconds)
        self._ring = nccl.Ring(self._channel)
        self._configs: dict[str, Any] = {"batched_copy": True}
        self._hosts = self._channel.allgather("create_communicator", mpi().Get_processor_name())

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # copies of a model talk to the same ranks

    @property
    def timeout(self) -> float:
        """The seconds after which a wait raises `CommunicationError`. It can be set."""
        return self._channel.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._channel.timeout = checked_timeout(seconds)

    @property
    def rank(self) -> int:
        return int(self._channel.rank)

    @property
    def size(self) -> int:
        return int(self._channel.size)

    @property
    def intra_rank(self) -> int:
        """This rank's place among those of its host, which is the usual choice of GPU."""
        return self._hosts[: self.rank].count(self._hosts[self.rank])

    @property
    def intra_size(self) -> int:
        """The number of ranks on this host."""
        return self._hosts.count(self._hosts[self.rank])

    @property
    def inter_rank(self) -> int:
        """This host's place among the hosts."""
        return list(dict.fromkeys(self._hosts)).index(self._hosts[self.rank])

    @property
    def inter_size(self) -> int:
        """The number of hosts."""
        return len(set(self._hosts))

    def split(self, color: int, key: int) -> Self:
        """Return a communicator of the ranks that give the same `color`, ordered by `key`."""
        color, key = operator.index(color), operator.index(key)
        if color < 0:
            raise ValueError(f"color must not be negative, but is {color}.")
        self._channel.pool("split")  # MPI has only a blocking Split
        part = type(self)(self.mpi_comm.Split(color, key))
        part.timeout, part.allreduce_grad_dtype = self.timeout, self.allreduce_grad_dtype
        return part

    def finalize(self) -> None:
        """Do nothing: what a communicator holds is released when the process ends."""

    # Settings

    @property
    def within_config_scope(self) -> bool:
        return self._within_config_scope

    @contextlib.contextmanager
    def config_scope(self) -> Iterator[None]:
        """Make the attributes that are assigned inside the block known to `get_config`."""
        outer, self._within_config_scope = self._within_config_scope, True
        try:
            yield
        finally:
            self._within_config_scope = outer

    def __setattr__(self, name: str, value: Any) -> None:
        if self._within_config_scope and name != "_within_config_scope":
            self._configs[name] = value
        super().__setattr__(name, value)

    def set_config(self, name: str, value: Any = True) -> None:
        """Set "batched_copy", "allreduce_grad_dtype" or "timeout"."""
        if name not in ("batched_copy", "allreduce_grad_dtype", "timeout"):
            raise ValueError(f"There is no setting {name!r}.")
        if name == "allreduce_grad_dtype" and value is not None:
            value = np.dtype(value)
            if value.kind != "f" or value.itemsize > 8:
                raise ValueError(f"allreduce_grad_dtype is {value}; use float16, 32 or 64.")
        with self.config_scope():
            setattr(self, name, value)

    def get_config(self, name: str | None = None) -> Any:
        """Return one setting, or a dict of all."""
        return dict(self._configs) if name is None else self._configs[name]

    # Between two ranks

    def _member(self, rank: Any, role: str) -> int:
        if not isinstance(rank, int | np.integer) or not 0 <= rank < self.size:
            raise ValueError(f"{role} is {rank!r}, but the ranks are 0 to {self.size - 1}.")
        return int(rank)

    def _peer(self, rank: Any) -> int:
        if self._member(rank, "The peer") == self.rank:
            raise ValueError(f"Rank {rank} cannot be its own peer. Name another rank.")
        return int(rank)

    @staticmethod
    def _tag(tag: Any) -> int:
        largest = mpi().COMM_WORLD.Get_attr(mpi().TAG_UB)
        if not isinstance(tag, int | np.integer) or not 0 <= tag <= largest:
            raise ValueError(f"The tag is {tag!r}, but must be an integer from 0 to {largest}.")
        return int(tag)

    def send(self, data: Any, dest: int, tag: int = 0) -> None:
        """Send an array, or a tuple of them."""
        self.send_obj(parcels.pack(data), dest, tag)

    def recv(self, source: int, tag: int = 0) -> Any:
        """Return what `source` passed to `send` with this tag."""
        return parcels.unpack(self.recv_obj(self._peer(source), tag=tag))

    def send_obj(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Send anything that can be pickled."""
        self._channel.send(obj, self._peer(dest), self._tag(tag))

    def recv_obj(self, source: int, status: Any = None, tag: int = -1) -> Any:
        """Return the next object from `source`, which may be ``MPI.ANY_SOURCE``; tag -1 is any."""
        peer = None if source == mpi().ANY_SOURCE and self.size > 1 else self._peer(source)
        return self._channel.recv(peer, None if tag == -1 else self._tag(tag), status)

    # Among all ranks

    def _rooted(self, name: str, root: Any) -> str:
        return f"{name} with root {self._member(root, 'root')}"

    def _check_one_each(self, xs: Any, name: str) -> None:
        if xs is None or len(xs) != self.size:
            found = None if xs is None else len(xs)
            raise ValueError(f"{name} takes an array for each of {self.size} ranks, not {found}.")

    def _one_each(self, xs: Any, name: str) -> list[Any]:
        self._check_one_each(xs, name)
        return [parcels.pack(x) for x in xs]

    def barrier(self) -> None:
        """Return once every rank has called this."""
        self._channel.pool("barrier")

    def bcast(self, x: Array | None, root: int = 0) -> Array:
        """Return the root's array."""
        label = self._rooted("bcast", root)
        parcel = self._channel.bcast(label, parcels.pack(x) if self.rank == root else None, root)
        return x if x is not None and self.rank == root else parcels.unpack(parcel)

    def gather(self, x: Array, root: int = 0) -> tuple[Array, ...] | None:
        """Return every rank's array on the root, and None on the others."""
        gathered = self._channel.gather(self._rooted("gather", root), parcels.pack(x), root)
        return gathered and parcels.unpack(gathered)  # type: ignore[return-value]

    def allgather(self, x: Array) -> tuple[Array, ...]:
        """Return every rank's array."""
        return parcels.unpack(self._channel.allgather("allgather", parcels.pack(x)))

    def scatter(self, xs: Any, root: int = 0) -> Array:
        """Return this rank's entry of the root's `xs`: a sequence, or an array's rows."""
        label = self._rooted("scatter", root)
        outgoing = self._one_each(xs, "scatter") if self.rank == root else None
        return parcels.unpack(self._channel.scatter(label, outgoing, root))

    def alltoall(self, xs: Sequence[Array]) -> tuple[Array, ...]:
        """Send ``xs[i]`` to rank i, and return what each rank has sent to this one."""
        return parcels.unpack(self._channel.alltoall("alltoall", self._one_each(xs, "alltoall")))

    def allreduce(self, x: Array) -> Array:
        """Return the sum of the ranks' arrays. float16 is summed in float32."""
        x = parcels.checked(x)
        if x.dtype.kind not in "iufc":
            raise TypeError(f"allreduce sums numbers, but the array is {x.dtype}.")
        dtype = np.float32 if x.dtype.name == "float16" else x.dtype.name
        total = np.array(CPU.send(x), dtype, order="C")
        self._channel.sum(f"allreduce of {x.dtype.name} {x.shape}", total)
        return get_device_from_array(x).send(total.astype(x.dtype, copy=False))

    def bcast_obj(self, obj: Any, max_buf_len: int = LARGEST_MESSAGE, root: int = 0) -> Any:
        """Return the root's object, of any size; it travels in parts of `max_buf_len` bytes."""
        if not 0 < max_buf_len < 2**31:
            raise ValueError(f"max_buf_len is {max_buf_len}, but must be from 1 to 2**31 - 1.")
        return self._channel.bcast(self._rooted("bcast_obj", root), obj, root, max_buf_len)

    def gather_obj(self, obj: Any, root: int = 0) -> list[Any] | None:
        """Return every rank's object on the root, and None on the others."""
        return self._channel.gather(self._rooted("gather_obj", root), obj, root)

    def allreduce_obj(self, obj: Any) -> Any:
        """Return the ranks' objects joined with ``+``, in the order of the ranks."""
        return functools.reduce(operator.add, self._channel.allgather("allreduce_obj", obj))

    # Models

    def broadcast_data(self, model: Link) -> None:
        """Give every rank the parameters of rank 0."""
        replicas.broadcast(self._channel, model)

    def bcast_data(self, model: Link) -> None:
        self.broadcast_data(model)

    def multi_node_mean_grad(self, model: Link, zero_fill: bool = False) -> None:
        """Replace each gradient by its mean over the ranks, to which a missing one adds zeros.

        One that is missing on all ranks stays None, unless `zero_fill` is set.
        """
        gradients.Averaging(self, model, zero_fill).deliver(model)

    def allreduce_grad(self, model: Link, zero_fill: bool = False) -> None:
        self.multi_node_mean_grad(model, zero_fill)


CommunicatorBase = MpiCommunicatorBase = Communicator


def create_communicator(
    communicator_name: str = "pure_nccl",
    mpi_comm: Any = None,
    *,
    allreduce_grad_dtype: Any = None,
    batched_copy: bool = True,
    timeout: float | None = None,
) -> Communicator:
    """Join the ranks that ``mpiexec`` started; without it, be the only rank.

    Args:
        communicator_name: "naive", "flat", "non_cuda_aware" or "pure_nccl". Each takes arrays on
            any device.
        mpi_comm: An ``mpi4py`` communicator; by default all ranks.
        allreduce_grad_dtype: The dtype in which gradients are packed.
        batched_copy: Has no effect, since gradients are always packed.
        timeout: Seconds that a wait may last; by default ``KUSARI_MPI_TIMEOUT``, or 1800.

    Returns:
        The communicator, which the other functions take.
    """
    if communicator_name not in _NAMES + _OLDER_NAMES:
        raise ValueError(
            f"There is no communicator {communicator_name!r}; use one of {', '.join(_NAMES)}."
        )
    comm = Communicator(mpi_comm, timeout=timeout)
    comm.set_config("batched_copy", batched_copy)
    comm.set_config("allreduce_grad_dtype", allreduce_grad_dtype)
    return comm
