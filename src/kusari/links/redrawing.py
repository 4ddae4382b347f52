"""Copies of a link that start as a new one does."""

from __future__ import annotations

import copy
import random
import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from kusari import initializers
from kusari.configuration import using_config

AnyLink = TypeVar("AnyLink")


def _generators(initializer: Any, depth: int = 3) -> Iterator[Any]:
    """Yield the random generators in an initializer, and in those that it wraps."""
    if isinstance(initializer, np.random.RandomState | np.random.Generator | random.Random):
        yield initializer
    elif depth and callable(initializer):
        parts = [*getattr(initializer, "__dict__", {}).values()]
        parts += getattr(initializer, "keywords", {}).values()  # of a functools.partial
        for part in parts:
            yield from _generators(part, depth - 1)


def fresh_copy(link: AnyLink) -> AnyLink:
    """Return a deep copy whose parameters are drawn again."""
    original: Any = link
    sources = [param.initializer for param in original.params()]
    for part in original.links():
        sources += [x for x in vars(part).values() if isinstance(x, initializers.Initializer)]
    # Copies of a generator would all draw the same numbers.
    shared = {id(rng): rng for source in sources for rng in _generators(source)}
    twin = copy.deepcopy(original, shared)
    kept = []
    for path, param in twin.namedparams(include_uninit=False):
        if isinstance(param.initializer, initializers.NaN):  # it was filled by hand, if at all
            kept += [] if param.xp.isnan(param.array).all() else [path]
        elif callable(param.initializer):
            with using_config("dtype", param.dtype):
                param.initialize(param.shape)
    for part in twin.links():
        part._finish_redrawing()
    if kept:
        warnings.warn(
            f"There is no initializer to draw {', '.join(kept[:5])} from, so the copy has the "
            "original's values. Give the Parameter an initializer, or use mode='copy'.",
            stacklevel=3,
        )
    fresh: AnyLink = twin
    return fresh
