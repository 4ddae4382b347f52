"""Run the device tests on a real GPU, then time four workloads beside eager PyTorch."""

import argparse
import importlib.util
import subprocess
import sys
from pathlib import Path

import kusari
from benchmarks.__main__ import header, milliseconds, row
from benchmarks.cases import GPU_WORKLOADS
from benchmarks.harness import Side, compare

BUDGET_SECONDS = 1.0

# Kusari's paths, and whether both sides may round the operands of products to TF32.
SETTINGS = [("cudnn,fused", False), ("cudnn,fused", True), ("none", False)]


def describe_machine(torch_python):
    """Name the GPU and the libraries, or stop at once if one is missing."""
    try:
        cupy = kusari.get_device(0).xp
    except RuntimeError as error:
        raise SystemExit(error) from None
    if importlib.util.find_spec("cudnn") is None:
        raise SystemExit("cuDNN is missing. Install Kusari's 'cudnn12' or 'cudnn13' extra.")
    probe = "import torch; assert torch.cuda.is_available(); print(torch.__version__)"
    torch = subprocess.run([torch_python, "-c", probe], capture_output=True, text=True)
    if torch.returncode:
        raise SystemExit(f"{torch_python} has no PyTorch with CUDA. Name another with --torch.")
    gpu = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return f"{gpu}, CuPy {cupy.__version__}, PyTorch {torch.stdout.strip()}"


def time_workloads(torch_python, rounds):
    """Print the table, and return whether every workload ran."""
    header("Workload", "Paths", "Precision", "Ratio", "Spread", "Kusari ms", "PyTorch ms")
    all_ran = True
    for paths, has_tf32 in SETTINGS:
        environment = {"KUSARI_GPU_PATHS": paths, "CUPY_TF32": str(int(has_tf32))}
        for name, case in GPU_WORKLOADS.items():
            labels = name, paths, "TF32" if has_tf32 else "float32"
            try:
                with (
                    Side(sys.executable, "kusari_gpu", **environment) as ours,
                    Side(torch_python, "torch_gpu", **environment) as theirs,
                ):
                    r = compare(ours, theirs, case, rounds, BUDGET_SECONDS)
            except SystemExit:  # time on a GPU is too short to stop at the first failure
                row(*labels, "failed", "", "", "")
                all_ran = False
            else:
                times = map(milliseconds, (r.seconds, r.peer_seconds))
                row(*labels, f"{r.ratio:.2f}", r.spread, *times)
    return all_ran


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--torch", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-tests", action="store_true", help="only take the times")
    args = parser.parse_args()
    print(describe_machine(args.torch), flush=True)
    tests = Path(__file__).parents[1] / "tests" / "device"
    # CuPy compiles each kernel on first use, which takes most of the first run.
    command = sys.executable, "-m", "pytest", "-q", "-rfEs", "-n", "4", "-m", "device", tests
    have_passed = args.no_tests or subprocess.run(command).returncode == 0
    all_ran = time_workloads(args.torch, args.rounds)
    if not (have_passed and all_ran):
        raise SystemExit("A test or a workload has failed, so the times prove nothing.")


if __name__ == "__main__":
    main()
