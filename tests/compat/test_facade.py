"""Runs the tests in as_chainer.py under ``kusari run -m pytest``, so this process stays clean."""

from pathlib import Path


def test_as_chainer(python):
    folder = Path(__file__).parent
    options = "-q", "-p", "no:cacheprovider", "--noconftest", "-c", "/dev/null"
    result = python("-m", "kusari", "run", "-m", "pytest", *options, folder / "as_chainer.py")
    assert result.returncode == 0, result.stdout + result.stderr
