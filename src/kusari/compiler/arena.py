"""Lays buffers out in one stretch of memory, so that those in use together lie apart."""

from __future__ import annotations

import bisect
import heapq

from kusari.compiler.places import Buffer

_LINE = 16  # floats


def _extent(buffer: Buffer) -> int:
    """An odd number of cache lines, so that equal arrays do not compete for the same sets."""
    return (-(-buffer.size // _LINE) | 1) * _LINE


def lay_out(buffers: list[Buffer]) -> int:
    """Give each buffer its `start`, and return the size of the arena."""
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
