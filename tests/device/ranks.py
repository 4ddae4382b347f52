"""What each of two ranks runs for `test_distributed`."""

import contextlib
import sys
import warnings

import numpy as np

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import distributed
from tests.device.conftest import has_gpu
from tests.device.standin import MODULES
from tests.device.waiting import no_waiting


def trained(device, paths, guard=contextlib.nullcontext, dtype=None, double_buffering=False):
    """Return the weights after a few steps, and whether NCCL was started."""
    comm = distributed.create_communicator(allreduce_grad_dtype=dtype)
    np.random.seed(comm.rank)
    layers = L.Linear(3, 4, nobias=True), L.BatchNormalization(4), L.Linear(4, 2)
    model, device = kusari.Sequential(*layers).to_device(device), kusari.get_device(device)
    optimizer = distributed.create_multi_node_optimizer(
        kusari.optimizers.SGD(0.1), comm, double_buffering
    ).setup(model)
    x = device.send(np.random.randn(5, 3).astype(np.float32))
    with kusari.using_config("gpu_paths", paths):
        for step in range(4):
            # The first step broadcasts, and the second checks NCCL.
            with guard() if step > 1 else contextlib.nullcontext():
                optimizer.update(lambda: F.mean(F.sin(model(x))))
    return kusari.cuda.to_cpu(model[0].W.array), comm._ring._nccl is not None


def check_collectives(comm, gpu):
    x = gpu.send(np.full(2, comm.rank + 1.0))
    assert comm.allreduce(x).get().tolist() == [3, 3]
    assert [part.get()[0] for part in comm.allgather(x)] == [1, 2]
    norm = distributed.links.MultiNodeBatchNormalization(2, comm, dtype=float).to_device(gpu)
    F.sum(F.sin(y := norm(x[None]))).backward()
    np.testing.assert_allclose(y.array.get(), [[2 * comm.rank - 1] * 2], atol=1e-3)


def main():
    kusari.global_config.gpu_paths = "none"
    if not has_gpu():
        sys.modules.update(MODULES)
    cuda, comm = sys.modules["cupy"].cuda, distributed.create_communicator()
    own = comm.rank % cuda.runtime.getDeviceCount()
    has_two = cuda.runtime.getDeviceCount() > 1
    with kusari.using_device(own):
        check_collectives(comm, kusari.get_device(own))
    for options in {}, {"dtype": "float16"}, {"double_buffering": True}:
        wanted = trained(-1, "", **options)[0]
        for device, paths, uses_nccl in [
            (own, "", False),
            (own, "nccl", has_two),
            (0, "nccl", False),  # shared
            (own, "nccl" * comm.rank, False),
            (-comm.rank, "nccl", False),
        ]:
            guard = no_waiting if uses_nccl else contextlib.nullcontext
            with warnings.catch_warnings(action="ignore"):
                found, used_nccl = trained(device, paths, guard, **options)
            assert used_nccl == uses_nccl, (device, paths)
            np.testing.assert_allclose(found, wanted, atol=1e-3)
    print("all checks passed")


if __name__ == "__main__":
    main()
