"""Throughput of two ranks over that of one, each with one thread and the `resnet` workload's batch.

A job of two ranks alternates single steps: one rank alone on the plain workload, then both
together. So each ratio's two times meet the same state of the machine. As a program, this file
is one rank. The variable MPIEXEC chooses another launcher.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.cases import WORKLOADS

SIZES = WORKLOADS["resnet"][1]
WARM_UP, TURNS_PER_ROUND = 3, 6


def kusari_rank():
    """Return the rank, a barrier, the plain step, and the steps of both ranks by title."""
    from benchmarks import kusari_side as side
    from kusari import distributed, optimizers

    comm = distributed.create_communicator("flat")
    batch, size = SIZES["batch"], SIZES["size"]

    def step(convert=lambda model, comm: model, **options):
        model = convert(side.resnet_model(SIZES["widths"]), comm)
        actual = optimizers.MomentumSGD()
        optimizer = distributed.create_multi_node_optimizer(actual, comm, **options)
        x, t = side.normal(batch, 3, size, size), side.classes(10, batch)
        return side.classifier_step(model, optimizer, x, t)

    plain = side.resnet(**SIZES)
    steps = {
        "Kusari": step(),
        "Kusari, multi-node batch norm": step(distributed.links.create_mnbn_model),
        "Kusari, no communication": plain,
    }
    return comm.rank, comm.barrier, plain, steps


def torch_rank(store, rank):
    import torch

    from benchmarks import torch_side as side

    def parallel(model):
        options = {"forward_sync_buffers": False, "gradient_as_bucket_view": True}
        return torch.nn.parallel.DistributedDataParallel(model, **options)

    torch.distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=int(rank))
    steps = {"PyTorch DistributedDataParallel, gloo": side.resnet(**SIZES, wrap=parallel)}
    return int(rank), torch.distributed.barrier, side.resnet(**SIZES), steps


def run_rank(turns, *meeting):
    rank, barrier, plain, steps = torch_rank(*meeting) if meeting else kusari_rank()

    def seconds(step):
        start = time.perf_counter()
        step()
        barrier()
        return time.perf_counter() - start

    rows = [
        (
            seconds(plain if rank == turn % 2 else lambda: None),
            {title: seconds(step) for title, step in steps.items()},
        )
        for turn in range(WARM_UP + int(turns))
    ]
    if rank == 0:
        print(json.dumps(rows[WARM_UP:]))


def measure(*commands):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= {"OMP_NUM_THREADS": "1", "KUSARI_NUM_THREADS": "1"}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    jobs = [subprocess.Popen(c, env=environment, stdout=subprocess.PIPE) for c in commands]
    outputs = [job.communicate()[0] for job in jobs]
    if any(job.returncode for job in jobs):
        raise SystemExit(f"{commands} failed.")
    return json.loads(outputs[0])


def distributed(args):
    beside = shutil.which("mpiexec", path=os.path.dirname(sys.executable))
    mpiexec = os.environ.get("MPIEXEC") or beside or "mpiexec"
    program = ["-m", "benchmarks.distributed", str(args.rounds * TURNS_PER_ROUND)]
    ours = measure([mpiexec, "-n", "2", sys.executable, *program])
    with tempfile.TemporaryDirectory() as folder:
        theirs = measure(*([args.torch, *program, f"{folder}/store", rank] for rank in "01"))
    print("\n| Job | Two ranks over one | Quartiles | One rank, images/s | Two ranks |")
    print("|---" * 5 + "|")
    for rows in ours, theirs:
        for title in rows[0][1]:
            pairs = [(SIZES["batch"] / one, 2 * SIZES["batch"] / two[title]) for one, two in rows]
            low, middle, high = statistics.quantiles(two / one for one, two in pairs)
            one, two = map(statistics.median, zip(*pairs, strict=True))
            print(f"| {title} | {middle:.2f} | {low:.2f}-{high:.2f} | {one:.0f} | {two:.0f} |")


if __name__ == "__main__":
    run_rank(*sys.argv[1:])
