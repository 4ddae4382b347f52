"""Other data and other sizes to try a model on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from kusari.backend import get_device_from_array
from kusari.graph.replay import to_host
from kusari.graph.structure import Graph
from kusari.utils.array import Array, Shape

Style = Literal["high", "low", "flat", "shuffled", "repeated"]
Axes = tuple[int | None, ...]
LONGEST = 2**20
"""A larger number in a model's code is not taken for a length."""
MOST_WORK = 2**26
"""The most elements that all the results of a run at a far length may have together."""


def other_data(example: Array, shape: Shape, style: Style, rng: Any) -> Array:
    """Return an array of `shape` that is like `example`.

    ``repeated`` keeps its structure, and ``shuffled`` the range of its values. ``high`` and ``low``
    leave that range, to reach the other side of a model's conditions and the usual padding ids.
    ``flat`` has one small integer throughout, which shows a use of the largest.
    """
    x = to_host(example)
    if not x.size:
        y = np.zeros(shape)
    elif style == "repeated":
        y = x[np.ix_(*(np.arange(new) % old for new, old in zip(shape, x.shape, strict=True)))]
        y = y * rng.uniform(0.95, 1) if x.dtype.kind == "f" else y
    elif x.dtype.kind == "b":
        y = rng.random(shape) < 0.7
    else:
        y = x.ravel()[rng.integers(0, x.size, shape)]
        if x.dtype.kind == "f":
            y = y * rng.uniform(0.7, 1, shape) if x.any() else rng.uniform(-1, 1, shape)
            y = {"high": 4 * abs(y) + 0.5, "low": -0.1 * abs(y)}.get(style, y)
        elif style == "flat":
            y = np.full(shape, max(1, int(x.min()) - 1))
        elif style != "shuffled":
            small = rng.integers(0, max(2, min(x.max(), 3)), shape)
            y = np.where(
                rng.random(shape) < 0.5, y, small - (style == "low" and x.dtype.kind == "i")
            )
    return get_device_from_array(example).send(np.asarray(y).astype(x.dtype))


def candidate_axes(shapes: Sequence[Shape]) -> Iterator[Axes]:
    """Yield ways to give each input a batch axis or none: earlier axes and more inputs first."""
    by_axis = itertools.chain.from_iterable(itertools.zip_longest(*shapes))
    for length in dict.fromkeys(filter(None, by_axis)):
        options = [[*(i for i, n in enumerate(shape) if n == length), None] for shape in shapes]
        for first in options[0]:
            choices = itertools.islice(itertools.product([first], *options[1:]), 4096)
            for axes in sorted(choices, key=lambda axes: axes.count(None))[:16]:
                if axes.count(None) < len(axes):
                    yield axes


def ladders(length: int, is_batch: bool) -> list[tuple[int, int, int]]:
    """Return three lengths to try for a free axis, and more for a model that refuses those.

    The last are no longer than the example, for a model with a table of positions.
    """
    n = max(length, 2)
    first = (2, 3, 5) if is_batch else (n, 2 * n + 1, n + n // 2 + 1)
    shorter = first if is_batch or n < 4 else (n, n // 2, n - n // 4)
    return [first, (n, 2 * n, 3 * n), shorter]


def far_lengths(bounds: Collection[int], is_batch: bool) -> list[int]:
    """Return rising lengths: 1, each of `bounds`, and powers of two that go well past them.

    Past a stride, a model compares a fraction of the length. Unless this is the batch, they also
    reach the usual limits, which the search for `bounds` may have missed.
    """
    reach = 2 * max(bounds, default=0) if is_batch else max(1024, 32 * max(bounds, default=0))
    powers = (2**k for k in range(min(reach, LONGEST).bit_length()))
    return sorted({1, *powers, *bounds} - {0})


def work_of(graph: Graph) -> int:
    """Count the elements of all results, and a thousand for each node."""
    return sum(1000 + math.prod(y.shape) for node in graph.nodes for y in node.outputs)
