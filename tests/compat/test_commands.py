"""``kusari run``, ``kusari doctor`` and `install`, each in a process of its own."""

import os
import tomllib
from pathlib import Path

import pytest

import kusari
from kusari.cli import main
from kusari.kernels import native
from kusari.runtime_info import EXTRAS

CHILDREN = """
    import multiprocessing, subprocess, sys

    def owner():
        import chainer
        return chainer.Variable.__module__.split(".")[0]

    if __name__ == "__main__":
        {setup}
        print(owner(), sys.argv[1:], flush=True)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(owner), flush=True)
        code = "import numpy, chainer; print(numpy.int, chainer.__version__)"
        subprocess.run([sys.executable, "-c", code])
"""


def test_children_get_kusari_too_and_arguments_pass_through(kusari_run):
    printed = kusari_run(CHILDREN.format(setup=""), "--help", "a b")
    assert printed == "kusari ['--help', 'a b']\nkusari\n<class 'int'> 7.8.1\n"


def test_install_does_the_same(python):
    script = CHILDREN.format(
        setup="import kusari.compat; kusari.compat.install(); kusari.compat.install()"
    )
    assert python("script.py", script=script).stdout == "kusari []\nkusari\n<class 'int'> 7.8.1\n"


def test_importing_kusari_patches_nothing_and_install_comes_before_old_chainer(python):
    script = """
        import kusari.compat, numpy, chainer
        print(chainer.OLD, hasattr(numpy, "float_"))
        kusari.compat.install()
    """
    result = python("script.py", script=script)
    assert result.stdout == "True False\n" and "imported already" in result.stderr


@pytest.mark.parametrize(
    "ending, status",
    [("sys.exit(7)", 7), ("os.kill(os.getpid(), 15)", 15 if os.name == "nt" else -15)],
)
def test_exit_status_and_signals_pass_through(python, ending, status):
    result = python("-m", "kusari", "run", "-m", "script", script=f"import os, sys; {ending}")
    assert result.returncode == status


def test_start_up_runs_the_users_sitecustomize_and_leaves_numpy_for_the_script(
    kusari_run, tmp_path
):
    (tmp_path / "old" / "sitecustomize.py").write_text("MINE = 1")
    script = """
        import sys, sitecustomize
        assert sitecustomize.MINE == 1 and "numpy" not in sys.modules

        from collections import Iterable
        from inspect import getargspec
        import numpy as np, pkg_resources
        assert np.zeros(1, np.float).dtype == "d" and np.product([2, 3]) == 6
        print(pkg_resources.get_distribution("chainer").version)
    """
    assert kusari_run(script) == "7.8.1\n"


@pytest.mark.parametrize(
    "argv", [["run"], ["run", "-u", "-I", "script.py"], ["run", "--chainer", "1"]]
)
def test_a_run_that_cannot_work_is_refused(argv, capsys):
    assert main(argv) == 2
    assert "kusari run" in capsys.readouterr().err


def test_chainer_1_reaches_children_but_not_another_kusari_run(python, capsys):
    script = """
        import subprocess, sys
        from importlib.metadata import version
        print(version("chainer"), sys.argv[1:], flush=True)
        for way in [], ["-m", "kusari", "run"]:
            code = "import chainer; print(chainer.__version__)"
            subprocess.run([sys.executable, *way, "-c", code])
    """
    command = "-m", "kusari", "run", "-u", "--chainer=1", "script.py", "--chainer", "x"
    printed = python(*command, script=script).stdout
    assert printed == "1.24.0 ['--chainer', 'x']\n1.24.0\n7.8.1\n"
    assert main(["run", "--chainer", "script.py"]) == 2
    assert "from 1 to 7, not 'script.py'" in capsys.readouterr().err


def test_doctor(capsys):
    assert main(["doctor"]) == 0
    lines = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert int(lines["Threads"]) == kusari.get_num_threads()
    assert (native.instruction_set if native.module else "NumPy only") in lines["Kernels"]
    assert "safetensors" in lines["Extras"] and "CuPy" in lines


def test_doctor_knows_every_extra():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    bundles_and_gpus = {"all", "docs", "test", "lint", "cuda12", "cuda13", "cudnn12", "cudnn13"}
    assert project["optional-dependencies"].keys() - bundles_and_gpus == EXTRAS.keys()
