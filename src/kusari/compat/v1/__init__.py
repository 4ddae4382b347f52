"""Chainer 1.24's API, which ``kusari run --chainer 1`` puts in force for a whole process.

Variables, links and optimizers in general are changed in place, since Kusari makes and tests for
them itself. Single layers and functions get twins, which only the facades hand out.
Pickles name the twins, so they must stay in their modules.
"""

from __future__ import annotations


def install() -> None:
    from kusari.compat import overlay
    from kusari.compat.v1 import functions, links, optimizers, training, variables

    overlay.version = "1.24.0"
    for part in variables, functions, links, optimizers, training:
        part.install()
