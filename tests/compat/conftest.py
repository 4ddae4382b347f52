import os
import subprocess
import sys
import textwrap

import pytest

import kusari

collect_ignore = ["as_chainer.py", "as_chainer_1.py", "old_files"]


@pytest.fixture
def python(tmp_path):
    """Run Python in an empty folder, with a copy of old Chainer that must never be imported."""
    (tmp_path / "old" / "chainer").mkdir(parents=True)
    (tmp_path / "old" / "chainer" / "__init__.py").write_text("OLD = True")
    found_at = os.path.dirname(os.path.dirname(kusari.__file__))
    path = os.pathsep.join([str(tmp_path / "old"), found_at])

    def run(*arguments, script="", **environment):
        (tmp_path / "script.py").write_text(textwrap.dedent(script))
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": path, **environment},
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def kusari_run(python):
    """Run a script under ``kusari run``, require success, and return what it printed."""

    def run(script, *arguments):
        result = python("-m", "kusari", "run", "script.py", *arguments, script=script)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
