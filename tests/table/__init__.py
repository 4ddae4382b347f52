"""The table of operations: every module here has a list called ROWS.

Nothing in this package imports Kusari, so that the same rows also run on Chainer.
"""

import importlib
import pkgutil


def all_rows():
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "row"]
    return [row for name in names for row in importlib.import_module(f"{__name__}.{name}").ROWS]
