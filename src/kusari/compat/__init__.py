"""Makes ``import chainer`` mean Kusari. ``kusari run`` does so for a whole program."""

from __future__ import annotations

import importlib
import os
import sys

__all__ = ["install", "python_path"]

_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")
_VERSION_1 = os.path.join(_SITE, "version-1")
_PACKAGES = ("chainer", "chainermn", "chainerx", "onnx_chainer")


def _with_site(folders: list[str], chainer: int) -> list[str]:
    if chainer not in (1, 7):
        raise ValueError(f"chainer is {chainer!r}; use 1, or 7 for Chainer 2 to 7.")
    others = [folder for folder in folders if folder not in (_VERSION_1, _SITE)]
    return [_VERSION_1, _SITE, *others] if chainer == 1 else [_SITE, *others]


def python_path(chainer: int = 7) -> str:
    """Return the PYTHONPATH under which a new Python process takes Kusari for Chainer.

    Args:
        chainer: 1 for the API of Chainer 1.24; 7 serves programs for Chainer 2 to 7.
    """
    current = os.environ.get("PYTHONPATH")
    return os.pathsep.join(_with_site(current.split(os.pathsep) if current else [], chainer))


def install(chainer: int | None = None) -> None:
    """Make ``import chainer`` mean Kusari from now on, here and in processes started from here.

    This also restores the names, such as ``numpy.int``, that programs of Chainer's time use.

    Args:
        chainer: 1 for the API of Chainer 1.24, or 7. By default 7, unless 1 is in force.
    """
    from kusari.compat.facade import Facade

    in_force = 1 if _VERSION_1 in sys.path else 7
    chainer = in_force if chainer is None else chainer
    folders = _with_site(sys.path, chainer)
    for name in _PACKAGES:
        module = sys.modules.get(name)
        if module is not None and (chainer != in_force or not isinstance(module, Facade)):
            raise RuntimeError(
                f"Another {name} has been imported already. Restart Python, and call "
                "kusari.compat.install() before importing it."
            )
    sys.path[:] = folders
    os.environ["PYTHONPATH"] = python_path(chainer)
    importlib.import_module("_kusari_removed_names").restore()
