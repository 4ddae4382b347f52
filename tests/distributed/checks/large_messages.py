"""Every operation, with the limit on MPI's counts lowered from 256 MiB to 1,000 bytes."""

import contextlib

import numpy as np
import pytest

from kusari.distributed import channel

LIMIT = 1000


class Counting:
    """An MPI communicator that refuses a count or an offset beyond the limit, as Open MPI would."""

    def __init__(self, comm):
        self._comm = comm

    def __getattr__(self, name):
        def call(*args, **kwargs):
            for arg in args:
                if isinstance(arg, list):
                    assert np.sum(arg[1]) <= LIMIT, name
                elif isinstance(arg, bytes | memoryview | np.ndarray):
                    assert len(arg) <= LIMIT, name
            result = getattr(self._comm, name)(*args, **kwargs)
            return Counting(result) if name == "Improbe" and result is not None else result

        return call


@contextlib.contextmanager
def lowered_limit(comm):
    group = comm._channel.group
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(channel, "LARGEST_MESSAGE", LIMIT)
        for name in "messages", "private":
            patch.setattr(group, name, Counting(getattr(group, name)))
        yield


def data(size, source, dest=0):
    return np.random.default_rng([source, dest]).integers(0, 256, size, np.uint8)


def check_between_two_ranks(comm):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    overhead = len(channel._packed(bytes(LIMIT))) - LIMIT
    with lowered_limit(comm):
        for size in LIMIT - 1, LIMIT, LIMIT + 1, 3 * LIMIT, 200_003:
            message = data(size - overhead, comm.rank).tobytes()
            if comm.rank == 0:
                comm.send_obj(message, after, 3)
            assert comm.recv_obj(before) == data(size - overhead, before).tobytes()
            if comm.rank != 0:
                comm.send_obj(message, after, 3)


def check_among_all_ranks(comm):
    me, ranks, same = comm.rank, range(comm.size), np.testing.assert_equal
    with lowered_limit(comm):
        # Too much only when joined; too much on one rank; too much on all.
        for sizes in [500] * comm.size, [3] * (comm.size - 1) + [5001], [70_001] * comm.size:
            each = tuple(data(sizes[rank], rank) for rank in ranks)
            same(comm.allgather(each[me]), each)
            same(comm.gather(each[me], 1), each if me == 1 else None)
            same(comm.scatter(each if me == 1 else None, 1), each[me])
            same(comm.bcast_obj(each[me], LIMIT, comm.size - 1), each[-1])
            same(comm.allreduce_obj([each[me]]), list(each))
            outgoing = [data(sizes[me], me, dest) for dest in ranks]
            same(comm.alltoall(outgoing), tuple(data(sizes[rank], rank, me) for rank in ranks))
        same(comm.allreduce(np.arange(3001.0)), comm.size * np.arange(3001.0))
