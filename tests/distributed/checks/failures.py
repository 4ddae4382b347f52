"""For three ranks. Each mistake gets a communicator of its own, since it may leave one unusable."""

import os
import sys
import time

import numpy as np
import pytest

import kusari.functions as F
import kusari.links as L
from kusari import Variable, distributed, optimizers
from kusari.distributed import CommunicationError
from kusari.distributed import functions as M
from kusari.distributed.links import MultiNodeBatchNormalization

X = np.ones((2, 3), "f")


def fresh(world):
    return world.split(0, world.rank)


def check_models_that_differ(comm):
    def set_up(model):
        distributed.create_multi_node_optimizer(optimizers.SGD(), comm).setup(model)

    with pytest.raises(ValueError, match=r"/W is float32 \(2, 3\) on rank 0, but .*4\) on rank 2"):
        set_up(L.Linear(3 + (comm.rank == 2), 2))
    with pytest.raises(ValueError, match=r"/b is .* on rank 0, but absent on rank 1"):
        set_up(L.Linear(None, 2, nobias=comm.rank == 1))
    with pytest.raises(ValueError, match="float64"):
        ready = optimizers.SGD().setup(L.Parameter(np.ones(1, "ffd"[comm.rank])))
        distributed.create_multi_node_optimizer(ready, comm)
    lazy = L.Linear(None, 2)
    set_up(lazy)
    lazy(np.ones((1, 1 + comm.rank), "f"))
    with pytest.raises(ValueError, match="differs between ranks"):
        comm.broadcast_data(lazy)


def check_collectives_that_differ(comm):
    with pytest.raises(CommunicationError, match=r"ranks 0, 2: allreduce.*\n.*rank 1: allgather"):
        comm.allgather(X) if comm.rank == 1 else comm.allreduce(X)
    with pytest.raises(CommunicationError, match=r"rank 2: allreduce of float32 \(3, 2\)"):
        comm.allreduce(X.T if comm.rank == 2 else X)
    assert comm.allreduce_obj(1) == 3


def check_backward_passes_in_different_orders(comm):
    ys = [M.allgather(comm, Variable(X))[0] for _ in range(2)]
    with pytest.raises(CommunicationError, match="backward pass of allgather"):
        F.sum(ys[comm.rank == 1]).backward()


def check_a_skipped_backward(world):
    comm = fresh(world)
    if comm.rank == 0:
        with pytest.raises(CommunicationError, match="for rank 1 to run its backward"):
            M.send(Variable(X), comm, 1).backward()
    elif comm.rank == 1:
        M.recv(comm, 0)
        with pytest.raises(CommunicationError, match="for rank 0 to send a message with tag 0"):
            M.recv(comm, 0)


def check_a_skipped_backward_of_batch_norm(world):
    comm = fresh(world)
    if (pair := comm.split(comm.rank > 0, 0)).size == 2:
        y = MultiNodeBatchNormalization(100, pair)(Variable(np.ones((2, 100), "f")))
        with pytest.raises(
            CommunicationError, match=r"rank 1: the backward pass of batch.*\n.*rank 2"
        ):
            pair.allreduce(X) if pair.rank else F.sum(y).backward()


def check_a_ring_across_communicators(world):
    comm = [fresh(world) for _ in range(3)][world.rank]
    with pytest.raises(CommunicationError, match="rank 2: waiting for rank 0 to send"):
        comm.recv((comm.rank + 1) % 3, 0)


def check_a_slow_rank_is_no_deadlock(comm):
    if comm.rank == 0:
        time.sleep(1.5)
    else:
        comm.recv(comm.rank - 1, 0)
    if comm.rank < 2:
        comm.send(X, comm.rank + 1, 0)
    if comm.rank == 2:
        open("arrived", "w").close()
    comm.barrier()
    assert os.path.exists("arrived")


def check_a_time_out(world):
    comm = fresh(world)
    if comm.rank == 0:
        comm.send(X, 1, 5)
        comm.send(X, 1, 6)
        while not os.path.exists("timed-out"):
            time.sleep(0.05)
    elif comm.rank == 1:
        comm.recv(0, 6)
        comm.timeout = 0.7
        wanted = r"(?s)Rank 1 has waited 0.7 s for rank 0 to .* tag 4.*unread message with tag 5"
        with pytest.raises(CommunicationError, match=wanted):
            comm.recv(0, 4)
        open("timed-out", "w").close()


def check_a_rank_that_has_ended(world):
    """The last check, in which rank 2 leaves."""
    comm = fresh(world)
    if comm.rank == 2:
        comm.send(X, 0, 0)
        sys.stdout.write("all checks passed\n")
        sys.exit()
    if comm.rank == 0:
        time.sleep(1)
        assert comm.recv(2, 0).shape == X.shape
        with pytest.raises(CommunicationError, match="rank 2 has ended"):
            comm.recv(2, 0)
    else:
        with pytest.raises(CommunicationError, match="rank 2 has ended"):
            comm.send(np.ones(2**21), 2, 9)
    with pytest.raises(CommunicationError, match="rank 2 has ended"):
        comm.allreduce(X)
    with pytest.raises(CommunicationError, match="failed before"):
        comm.allreduce(X)
