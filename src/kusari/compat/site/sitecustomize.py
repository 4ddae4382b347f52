"""Runs as each Python process under ``kusari run`` starts.

It imports neither Kusari nor NumPy: programs set variables such as OMP_NUM_THREADS before they
import those, and tools started by a program may use another Python.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

import _kusari_removed_names


def _run_the_one_that_this_hides():
    others = [
        folder
        for folder in sys.path
        if not os.path.exists(os.path.join(folder, "_kusari_removed_names.py"))
    ]
    spec = PathFinder.find_spec(__name__, others)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


_kusari_removed_names.restore()
_run_the_one_that_this_hides()
