"""Lays buffers out in one stretch of memory, so that those in use together lie apart."""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict

from kusari.compiler.places import Buffer

_LINE, _CACHED = 16, 1 << 20  # floats


def _extent(buffer: Buffer) -> int:
    """An odd number of cache lines, so that equal arrays do not compete for the same sets."""
    return (-(-buffer.size // _LINE) | 1) * _LINE


def lay_out(buffers: list[Buffer]) -> int:
    """Give each buffer its `start`, and return the size of the arena.

    A buffer that fits the caches follows only one of its own size. The threads cut the two alike,
    so each writes where it has written before, and takes no cache lines from another core.
    """
    top = _pack([buffer for buffer in buffers if buffer.size > _CACHED])
    free: dict[int, list[int]] = defaultdict(list)
    live: list[tuple[int, int, int]] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.first):
        while live and live[0][0] < buffer.first:
            _, size, start = heapq.heappop(live)
            free[size].append(start)
        if buffer.size <= _CACHED:
            if free[buffer.size]:
                buffer.start = free[buffer.size].pop()
            else:
                buffer.start, top = top, top + _extent(buffer)
            heapq.heappush(live, (buffer.last, buffer.size, buffer.start))
    return top


def _pack(buffers: list[Buffer]) -> int:
    """Put each buffer into the smallest gap that takes it."""
    gaps: list[tuple[int, int]] = []  # sorted starts and ends
    live: list[tuple[int, int, int]] = []
    top = 0
    for buffer in sorted(buffers, key=lambda buffer: (buffer.first, -buffer.size)):
        while live and live[0][0] < buffer.first:
            _, start, end = heapq.heappop(live)
            at = bisect.bisect(gaps, (start, end))
            if at < len(gaps) and gaps[at][0] == end:
                end = gaps.pop(at)[1]
            if at and gaps[at - 1][1] == start:
                start = gaps.pop(at := at - 1)[0]
            gaps.insert(at, (start, end))
        extent = _extent(buffer)
        fitting = [(end - start, i) for i, (start, end) in enumerate(gaps) if end - start >= extent]
        if fitting:
            start, end = gaps.pop(at := min(fitting)[1])
            if start + extent < end:
                gaps.insert(at, (start + extent, end))
        else:
            start = gaps.pop()[0] if gaps and gaps[-1][1] == top else top
            top = start + extent
        buffer.start = start
        heapq.heappush(live, (buffer.last, start, start + extent))
    return top
