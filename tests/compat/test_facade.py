"""Runs the tests in as_chainer*.py under ``kusari run -m pytest``, so this process stays clean."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("version, file", [("7", "as_chainer.py"), ("1", "as_chainer_1.py")])
def test_as_chainer(python, tmp_path, version, file):
    (empty := tmp_path / "pytest.ini").touch()
    options = "-q", "-p", "no:cacheprovider", "--noconftest", "-c", empty
    command = "-m", "kusari", "run", "--chainer", version, "-m", "pytest", *options
    result = python(*command, Path(__file__).with_name(file), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert result.returncode == 0, result.stdout + result.stderr
