"""GPU arrays, on the stand-in for CuPy. It stays in place, so these checks come last."""

import sys

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import kusari
import kusari.functions as F
from kusari import Variable, distributed
from kusari.distributed import functions as M
from kusari.distributed.links import create_mnbn_model
from tests.device.standin import MODULES
from tests.distributed.checks.data_parallel import IMAGES, LABELS, momentum, network


def gpu_of(comm):
    sys.modules.update(MODULES)
    device = kusari.get_device(comm.intra_rank % 2)
    device.use()
    return device


def check_arrays_arrive_on_the_receivers_gpu(comm):
    gpu, values = gpu_of(comm), np.arange(6, dtype="f").reshape(2, 3)
    x = Variable(gpu.send(values).T)
    assert_array_equal(comm.allreduce(x.array).get(), comm.size * values.T)
    ys = M.allgather(comm, x)
    assert all(y.device == gpu for y in ys)
    F.sum(ys[comm.rank]).backward()
    assert_array_equal(x.grad.get(), np.ones((3, 2)))
    if comm.rank == 0:
        F.sum(M.recv(comm, 1, M.send(x, comm, 1))).backward()
        assert_array_equal(x.grad.get(), np.full((3, 2), 4))
    elif comm.rank == 1:
        M.send(3 * M.recv(comm, 0), comm, 0).backward()


def check_training_equals_that_on_the_cpu(comm):
    half = distributed.create_communicator("pure_nccl", allreduce_grad_dtype="float16")
    results = []
    for device, used in (kusari.get_device(-1), comm), (gpu_of(comm), comm), (gpu_of(comm), half):
        model = create_mnbn_model(network(0), used)
        model(IMAGES[0], LABELS[0])
        model.to_device(device)
        optimizer = momentum(model, used, double_buffering=True)
        for step in range(4):
            optimizer.update(model, *device.send((IMAGES[step + comm.rank], LABELS[step])))
        distributed.extensions.AllreducePersistent(model, used)()
        results.append(np.concatenate([p.array.ravel() for p in model.to_cpu().params()]))
    assert_allclose(results[1], results[0], atol=1e-5)
    assert_allclose(results[2], results[0], atol=1e-3)
