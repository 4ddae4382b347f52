"""MPI's operations on objects and host arrays, in forms that cannot wait for ever.

Each is a nonblocking MPI call that the `Watch` polls. A collective starts with a small sum that
also proves that all ranks are in the same call, so MPI never sees calls that do not match.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kusari.distributed.launch import mpi
from kusari.distributed.waits import CommunicationError, Wait, listed
from kusari.distributed.watch import NOTICE_TAG, the_watch

LARGEST_MESSAGE = 2**28  # bytes; MPI before version 4 counts in 32 bits
GRADIENT = "gradient"  # a tag apart from the program's own
_GRADIENT_TAG, _EXCHANGE_TAG = NOTICE_TAG + 1, NOTICE_TAG + 2
_PROOF = 3  # numbers at the start of a pooled vector


def _proof(text: str) -> Any:
    """Return a checksum and its square: their sums show every rank whether any other differs."""
    high, low = divmod(zlib.crc32(text.encode()), 2**16)
    return np.array([high, low, high * high + low * low])


def _packed(obj: Any) -> bytes:
    return pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)


@contextlib.contextmanager
def _countable(buffer: Any) -> Iterator[list[Any]]:
    """Describe bytes to MPI, as one item of a datatype of their own if they are too many to count.

    They stay one message, and the datatype may be freed once the transfer has started.
    """
    byte, size = mpi().BYTE, len(buffer)
    if size <= LARGEST_MESSAGE:
        yield [buffer, size, byte]
        return
    blocks, rest = divmod(size, LARGEST_MESSAGE)
    block = byte.Create_contiguous(LARGEST_MESSAGE)
    whole = mpi().Datatype.Create_struct([blocks, rest], [0, size - rest], [block, byte]).Commit()
    try:
        yield [buffer, 1, whole]
    finally:
        whole.Free()
        block.Free()


def _start(transfer: Any, buffer: Any, *route: int) -> Any:
    """Call a method of MPI that sends or receives `buffer`, which may have any size."""
    with _countable(buffer) as described:
        return transfer(described, *route)


def _room_for(status: Any) -> Any:
    return np.empty(status.Get_elements(mpi().BYTE), np.uint8)


class Group:
    """The private MPI communicators behind one of the program's, shared by all its channels.

    Attributes:
        members: The ranks in the world.
        lanes: A communicator for each length of pooled vector, so that lengths always match.
        broken: The error that left a collective unfinished.
        abandoned: Requests whose buffers MPI may still write to.
    """

    def __init__(self, mpi_comm: Any, timeout: float) -> None:
        self.watch = watch = the_watch()
        world, own = mpi().COMM_WORLD.Get_group(), mpi_comm.Get_group()
        self.members = tuple(own.Translate_ranks(range(own.size), world))
        self.me = watch.rank
        self.others = tuple(rank for rank in self.members if rank != self.me)
        key = zlib.crc32(repr(self.members).encode())
        self.name = key, watch.count(key)
        wait = Wait("to create a communicator", self.others, *self.name)
        (self.messages, first), (self.private, second) = mpi_comm.Idup(), mpi_comm.Idup()
        watch.until(lambda: mpi().Request.Testall([first, second]), wait, timeout)
        self.narrowest = max(16, 1 << (len(self.members) + _PROOF).bit_length())
        self.lanes = {self.narrowest: self.private}
        self.broken: str | None = None
        self.abandoned: list[Any] = []
        watch.meet(self.private, self.members)
        watch.at_end.append(self._discard_unread)

    def route(self, tag: int | str | None) -> tuple[Any, int]:
        if tag == GRADIENT:
            return self.private, _GRADIENT_TAG
        return self.messages, mpi().ANY_TAG if tag is None else int(tag)

    def unread(self, source: int) -> list[int]:
        """Return the tag of the next message from `source` that nobody has asked for, if any."""
        status = mpi().Status()
        return [status.tag] if self.messages.Iprobe(source, status=status) else []

    def _discard_unread(self) -> None:
        """Take what was sent but never asked for, without which MPI may not shut down."""
        ledger, status = self.watch.ledger, mpi().Status()
        for source, sender in enumerate(self.members):
            for tag in (None, GRADIENT) if sender != self.me else ():
                sent = self.watch.statuses[sender].ledger[self.name, "sent", self.me, tag]
                comm, wire_tag = self.route(tag)
                for _ in range(sent - ledger[self.name, "taken", sender, tag]):
                    message = comm.Mprobe(source, wire_tag, status)
                    _start(message.Recv, _room_for(status))
                    if tag is None:
                        warnings.warn(
                            f"Rank {self.me} ended without receiving a message with tag "
                            f"{status.tag} from rank {sender}.",
                            RuntimeWarning,
                            stacklevel=1,
                        )


@functools.cache
def _group_key() -> int:
    return int(mpi().Comm.Create_keyval())


class Channel:
    """Ranks are those of `mpi_comm`. A `label` says what a collective is, alike on all ranks."""

    def __init__(self, mpi_comm: Any, timeout: float) -> None:
        self.rank, self.size, self.timeout = mpi_comm.rank, mpi_comm.size, timeout
        group = mpi_comm.Get_attr(_group_key())
        if group is None:
            group = Group(mpi_comm, timeout)
            mpi_comm.Set_attr(_group_key(), group)
        self.group: Group = group
        self._watch = group.watch

    def next_number(self, kind: str) -> int:
        """Count a call of this kind, to tie its backward pass to it."""
        return self._watch.count((self.group.name, kind))

    # Between two ranks

    def _note(self, deed: str, peer: int, tag: int | str) -> int:
        if tag != GRADIENT:
            self._watch.count((self.group.name, deed, peer, None))
        return self._watch.count((self.group.name, deed, peer, tag))

    def send(self, obj: Any, dest: int, tag: int | str) -> None:
        """Return when the message is on its way, or when `dest` is waiting for something else."""
        group, peer = self.group, self.group.members[dest]
        comm, wire_tag = group.route(tag)
        data = _packed(obj)
        request = _start(comm.Isend, data, dest, wire_tag)
        what = "to take a gradient" if tag == GRADIENT else f"to take a message with tag {tag}"
        key, count = (group.name, "taken", group.me, tag), self._note("sent", peer, tag)
        wait = Wait(what, (peer,), key, count, optional=True)
        try:
            self._watch.until(request.Test, wait, self.timeout, len(data))
        finally:
            if request:
                self._watch.let_finish(request)

    def recv(self, source: int | None, tag: int | str | None, status: Any = None) -> Any:
        """None stands for any source or tag."""
        group, status = self.group, mpi().Status() if status is None else status
        comm, wire_tag = group.route(tag)
        wire_source = mpi().ANY_SOURCE if source is None else source
        what = "to send a message" + ("" if tag is None else f" with tag {tag}")
        what = "to run its backward and send a gradient" if tag == GRADIENT else what
        peers = group.others if source is None else (group.members[source],)
        taken = max((self._watch.ledger[group.name, "taken", p, tag] for p in peers), default=0)
        wait = Wait(what, peers, (group.name, "sent", group.me, tag), taken + 1, source is None)
        try:
            message = self._watch.until(
                lambda: comm.Improbe(wire_source, wire_tag, status), wait, self.timeout
            )
        except CommunicationError as error:
            for other in group.unread(wire_source):
                error.args = (f"{error}\nRank {group.me} has an unread message with tag {other}.",)
            raise
        peer = group.members[status.source]
        self._note("taken", peer, GRADIENT if tag == GRADIENT else status.tag)
        buffer = _room_for(status)
        wait = Wait("to finish sending a message", (peer,))
        self.finish([_start(message.Irecv, buffer)], wait, buffer.size)
        return pickle.loads(buffer.data)

    # Among all ranks

    def finish(self, requests: list[Any], wait: Wait, nbytes: int = 0) -> None:
        try:
            self._watch.until(lambda: mpi().Request.Testall(requests), wait, self.timeout, nbytes)
        except BaseException as error:
            self.group.abandoned += requests
            self.group.broken = str(error) or type(error).__name__
            raise

    def entered(self, label: str, lane: int | None = None) -> Wait:
        """Note that this rank has started a collective, and return the wait for the others."""
        key = self.group.name, lane
        return Wait(f"to join {label}", self.group.others, key, self._watch.count(key))

    def _transfer(self, label: str, nbytes: int, *requests: Any) -> None:
        self.finish(list(requests), self.entered(label), nbytes)

    def pool(self, label: str, values: Any = ()) -> Any:
        """Return the sum of a short vector in float64, in a single collective of MPI."""
        group, count = self.group, _PROOF + len(values)
        if group.broken:
            raise CommunicationError(f"This communicator has failed before: {group.broken}")
        width = max(group.narrowest, 1 << (count - 1).bit_length())
        if width not in group.lanes:
            self.pool(f"{label}, with {len(values)} values")
            lane, request = group.private.Idup()
            self._transfer(label, 0, request)
            group.lanes[width] = lane
        vector, proof = np.zeros(width), _proof(label)
        vector[:_PROOF], vector[_PROOF:count] = proof, values
        request = group.lanes[width].Iallreduce(mpi().IN_PLACE, vector)
        self.finish([request], self.entered(label, width))
        if (vector[:_PROOF] != self.size * proof).any():
            self._refuse(label)
        return vector[_PROOF:count]

    def _refuse(self, label: str) -> None:
        ranks: dict[str, list[int]] = {}
        labels = self.allgather("the report of a mismatch", label)
        for rank, other in zip(self.group.members, labels, strict=True):
            ranks.setdefault(other, []).append(rank)
        raise CommunicationError(
            "The ranks are not in the same collective. One has skipped a step, such as its "
            "backward, or passes other arguments."
            + "".join(f"\n  {listed(group)}: {other}" for other, group in ranks.items())
        )

    def agree(self, label: str, text: str) -> bool:
        """Tell whether all ranks have the same `text`."""
        return bool((self.pool(label, _proof(text)) == self.size * _proof(text)).all())

    def start_sum(self, array: Any) -> list[Any]:
        """Start to sum a contiguous array in place, after a `pool` has vouched for its size."""
        flat, step = array.reshape(-1), LARGEST_MESSAGE // array.itemsize
        parts = (flat[start : start + step] for start in range(0, flat.size, step))
        return [self.group.private.Iallreduce(mpi().IN_PLACE, part) for part in parts]

    def sum(self, label: str, array: Any) -> None:
        self.pool(label)
        self._transfer(label, array.nbytes, *self.start_sum(array))

    def bcast(self, label: str, obj: Any, root: int, step: int = LARGEST_MESSAGE) -> Any:
        """The root gets its own `obj` back. Messages have at most `step` bytes."""
        data = _packed(obj) if self.rank == root else b""
        size, step = map(int, self.pool(label, [len(data), step * (self.rank == root)]))
        buffer = memoryview(data or bytearray(size))
        for start in range(0, size, step):
            request = self.group.private.Ibcast(buffer[start : start + step], root)
            self._transfer(label, size, request)
        return obj if self.rank == root else pickle.loads(buffer)

    def allgather(self, label: str, obj: Any) -> list[Any]:
        data = _packed(obj)
        sizes = self.pool(label, len(data) * (np.arange(self.size) == self.rank)).astype(int)
        if sizes.sum() > LARGEST_MESSAGE:  # MPI's offsets have 32 bits too
            return self._exchange(label, [data] * self.size, sizes)
        buffer = np.empty(sizes.sum(), np.uint8)
        request = self.group.private.Iallgatherv(data, [buffer, sizes, mpi().BYTE])
        self._transfer(label, buffer.size, request)
        return [pickle.loads(part.data) for part in np.split(buffer, np.cumsum(sizes)[:-1])]

    def alltoall(self, label: str, objs: Sequence[Any]) -> list[Any]:
        parts = list(map(_packed, objs))
        outgoing, sizes = np.array(list(map(len, parts))), np.empty(self.size, int)
        self.pool(label)
        self._transfer(label, 0, self.group.private.Ialltoall(outgoing, sizes))
        return self._exchange(label, parts, sizes)

    def _exchange(self, label: str, parts: list[bytes], sizes: Any) -> list[Any]:
        """Send a pickle to each rank, and load the one that each sends, of the given size."""
        comm, buffers = self.group.private, [np.empty(size, np.uint8) for size in sizes]
        peers = [(self.rank + i) % self.size for i in range(self.size)]  # not all to one at first
        requests = [_start(comm.Irecv, buffers[peer], peer, _EXCHANGE_TAG) for peer in peers]
        requests += [_start(comm.Isend, parts[peer], peer, _EXCHANGE_TAG) for peer in peers]
        self._transfer(label, sum(map(len, parts + buffers)), *requests)
        return [pickle.loads(buffer.data) for buffer in buffers]

    def gather(self, label: str, obj: Any, root: int) -> list[Any] | None:
        objs = self.alltoall(label, [obj if rank == root else None for rank in range(self.size)])
        return objs if self.rank == root else None

    def scatter(self, label: str, objs: Sequence[Any] | None, root: int) -> Any:
        return self.alltoall(label, objs or [None] * self.size)[root]
