"""Makes ``import chainer`` mean Kusari. ``kusari run`` does so for a whole program."""

from __future__ import annotations

import importlib
import os
import sys

__all__ = ["install", "python_path"]

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")
_PACKAGES = ("chainer", "chainermn", "chainerx", "onnx_chainer")


def python_path() -> str:
    """Return the PYTHONPATH under which a new Python process takes Kusari for Chainer."""
    current = os.environ.get("PYTHONPATH")
    others = current.split(os.pathsep) if current else []
    return os.pathsep.join([_SITE, *(folder for folder in others if folder != _SITE)])


def install() -> None:
    """Make ``import chainer`` mean Kusari from now on, here and in processes started from here.

    This also restores the names, such as ``numpy.int``, that programs of Chainer's time use.
    """
    from kusari.compat.facade import Facade

    for name in _PACKAGES:
        if sys.modules.get(name) is not None and not isinstance(sys.modules[name], Facade):
            raise RuntimeError(
                f"Another {name} has been imported already. Restart Python, and call "
                "kusari.compat.install() before importing it."
            )
    sys.path[:] = [_SITE, *(folder for folder in sys.path if folder != _SITE)]
    os.environ["PYTHONPATH"] = python_path()
    importlib.import_module("_kusari_removed_names").restore()
