"""Starts real ranks. As a program, each rank runs the functions ``check_*`` of some modules."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SECONDS = 400


def launch(ranks, *arguments, **environment):
    """Run Python on `ranks` ranks, or without mpiexec if that is None."""
    if sys.platform == "win32":
        pytest.skip("MPICH has no wheel for Windows")
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=folders)
    assert mpiexec, "These tests need mpiexec: pip install mpich"
    command = [
        *([mpiexec, "-n", str(ranks)] if ranks else []),
        sys.executable,
        *map(str, arguments),
    ]
    limits = {"MPIEXEC_TIMEOUT": str(SECONDS - 20), "KUSARI_NUM_THREADS": "1"}
    return subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | limits | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=SECONDS,
    )


def run_checks(ranks, folder, *modules):
    result = launch(ranks, "-m", "tests.distributed.job", folder, *modules)
    assert result.returncode == 0, result.stdout
    assert result.stdout.count("all checks passed") == (ranks or 1), result.stdout
    return result.stdout


def main(folder, *modules):
    from kusari import distributed

    os.chdir(folder)
    sys.path.insert(0, str(ROOT))
    comm = distributed.create_communicator("naive", timeout=SECONDS / 2)
    for name in modules:
        module = importlib.import_module(f"tests.distributed.checks.{name}")
        checks = [check for key, check in vars(module).items() if key.startswith("check_")]
        assert checks
        for check in checks:
            check(comm)
    sys.stdout.write("all checks passed\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
