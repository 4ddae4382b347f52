"""Throughput of two ranks over that of one, each with one thread and the `resnet` workload's batch.

As a program this is one rank: ``python -m benchmarks.distributed VARIANT [STORE RANK]``.
The variable MPIEXEC chooses another launcher.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.cases import WORKLOADS

SIZES = WORKLOADS["resnet"][1]
WARM_UP, STEPS = 3, 6  # fixed, since all ranks must take equally many
VARIANTS = {
    "kusari": "Kusari",
    "kusari-double": "Kusari, double buffering",
    "kusari-norm": "Kusari, multi-node batch norm",
    "kusari-apart": "Two Kusari processes that do not communicate",
    "torch": "PyTorch DistributedDataParallel on gloo",
}


def kusari_step(variant):
    from benchmarks import kusari_side as side
    from kusari import distributed, optimizers

    comm = distributed.create_communicator("flat")
    if comm.size == 1 or variant == "kusari-apart":
        return side.resnet(**SIZES), comm.rank
    model, batch, size = side.resnet_model(SIZES["widths"]), SIZES["batch"], SIZES["size"]
    if variant == "kusari-norm":
        model = distributed.links.create_mnbn_model(model, comm)
    optimizer = distributed.create_multi_node_optimizer(
        optimizers.MomentumSGD(), comm, double_buffering=variant == "kusari-double"
    )
    x, t = side.normal(batch, 3, size, size), side.classes(10, batch)
    return side.classifier_step(model, optimizer, x, t), comm.rank


def torch_step(store=None, rank=0):
    import torch

    from benchmarks import torch_side as side

    if store is None:
        return side.resnet(**SIZES), 0
    torch.distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=int(rank))
    parallel = torch.nn.parallel.DistributedDataParallel
    options = {"forward_sync_buffers": False, "gradient_as_bucket_view": True}
    return side.resnet(**SIZES, wrap=lambda model: parallel(model, **options)), int(rank)


def run_rank(variant, *meeting):
    step, rank = torch_step(*meeting) if variant == "torch" else kusari_step(variant)
    times = []
    for _ in range(WARM_UP + STEPS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(statistics.median(times[WARM_UP:]))


def step_seconds(python, variant, count):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= {"OMP_NUM_THREADS": "1", "KUSARI_NUM_THREADS": "1"}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    program = [python, "-m", "benchmarks.distributed", variant]
    with tempfile.TemporaryDirectory() as folder:
        if count == 1:
            commands = [program]
        elif variant == "torch":
            commands = [[*program, f"{folder}/store", str(rank)] for rank in range(count)]
        else:
            beside = shutil.which("mpiexec", path=os.path.dirname(python))
            mpiexec = os.environ.get("MPIEXEC") or beside or "mpiexec"
            commands = [[mpiexec, "-n", str(count), *program]]
        jobs = [subprocess.Popen(c, env=environment, stdout=subprocess.PIPE) for c in commands]
        outputs = [job.communicate()[0] for job in jobs]
    if any(job.returncode for job in jobs):
        raise SystemExit(f"{commands} failed.")
    return float(outputs[0])


def distributed(args):
    one, two = {"kusari": [], "torch": []}, {variant: [] for variant in VARIANTS}
    for _ in range(args.rounds):
        for variant in VARIANTS:
            python = args.torch if variant == "torch" else sys.executable
            if variant in one:
                one[variant].append(step_seconds(python, variant, 1))
            two[variant].append(step_seconds(python, variant, 2))
    print("\n| Job | Two ranks over one | Spread | One rank, images/s | Two ranks |")
    print("|---" * 5 + "|")
    for variant, title in VARIANTS.items():
        alone, paired = one[variant.partition("-")[0]], two[variant]
        gains = [2 * a / b for a, b in zip(alone, paired, strict=True)]
        rates = [n * SIZES["batch"] / statistics.median(t) for n, t in ((1, alone), (2, paired))]
        print(
            f"| {title} | {statistics.median(gains):.2f} | {min(gains):.2f}-{max(gains):.2f} "
            f"| {rates[0]:.0f} | {rates[1]:.0f} |"
        )


if __name__ == "__main__":
    run_rank(*sys.argv[1:])
