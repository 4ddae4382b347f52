"""A released name keeps working, so the public surface changes only on purpose.

After adding a name, run this file as a program to list it in public_names.txt.
"""

import importlib
import pkgutil
import textwrap
from pathlib import Path

import kusari

LISTING = Path(__file__).with_name("public_names.txt")
INTERNAL = {"kernels"}


def current():
    found = pkgutil.iter_modules(kusari.__path__)
    names = [m.name for m in found if m.name[0] != "_" and m.name not in INTERNAL]
    names += ["backends.cuda", "training.extensions", "training.triggers", "training.updaters"]
    names += ["distributed.functions", "distributed.links", "utils.type_check"]
    modules = [kusari, *(importlib.import_module(f"kusari.{name}") for name in sorted(names))]
    return {module.__name__: sorted(module.__all__) for module in modules}


def test_the_public_names_are_the_listed_ones():
    entries = (entry.split() for entry in LISTING.read_text().split("\n\n"))
    assert current() == {module: names for module, *names in entries}


if __name__ == "__main__":
    entries = (f"{m}\n{textwrap.fill(' '.join(names), 100)}" for m, names in current().items())
    LISTING.write_text("\n\n".join(entries) + "\n")
