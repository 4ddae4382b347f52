"""The part of ``cupy.cuda.nccl`` that Kusari uses, on MPI's world."""

import ctypes
import os

import numpy as np

from tests.device.standin.rules import state

available = True
NCCL_FLOAT16, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_SUM = "e", "f", "d", "sum"


def get_unique_id():
    return os.urandom(128)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self._world, self._gpu = MPI.COMM_WORLD, state.current
        ids, ranks, gpus = zip(*self._world.allgather((commId, rank, self._gpu)), strict=True)
        assert len(set(ids)) == 1 and sorted(ranks) == list(range(ndev)) and len(set(gpus)) == ndev

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert op == NCCL_SUM and state.current == self._gpu
        memory = ctypes.c_char * (count * np.dtype(datatype).itemsize)
        sent, received = (
            np.frombuffer(memory.from_address(p), datatype) for p in (sendbuf, recvbuf)
        )
        received[...] = self._world.allreduce(sent.copy())
