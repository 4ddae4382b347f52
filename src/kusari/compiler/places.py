"""Where values lie: as strided views of buffers, which get their addresses last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kusari.compiler.jobs import FLOAT, Region

Order = tuple[int, ...]  # the axes, from the slowest in memory


@dataclass(eq=False, slots=True)
class Buffer:
    """A stretch of memory.

    Attributes:
        slot: Which of a run's arrays it is in. Without one, it awaits a place in the arena.
        is_steady: It is filled when the weights change, not at each call.
        is_fresh: Each run makes it anew, so it can be handed out.
        first, last: The steps that use it.
    """

    size: int
    slot: int | None = None
    start: int = 0
    is_steady: bool = False
    is_fresh: bool = True
    first: int = -1
    last: int = -1


def channels_last(ndim: int, axis: int = 1) -> Order:
    return (*(i for i in range(ndim) if i != axis), axis)


def dense(buffer: Buffer, shape: Sequence[int], order: Order, dtype: Any = FLOAT) -> Place:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return Place(buffer, 0, tuple(shape), tuple(strides), dtype)


class Place(NamedTuple):
    """Offset and strides count elements. Only float32 is ever less than a whole buffer."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any = FLOAT

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def repeats(self) -> bool:
        return any(n > 1 and not step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> Order:
        """Axes of length 1, and repeated ones, keep their positions."""
        telling = [i for i, n in enumerate(self.shape) if n > 1 and self.strides[i]]
        ranked = iter(sorted(telling, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if axis in telling else axis for axis in range(self.ndim))

    def is_dense(self, order: Order | None = None) -> bool:
        step = 1
        for axis in reversed(self.order if order is None else order):
            if self.shape[axis] > 1 and self.strides[axis] != step:
                return False
            step *= self.shape[axis]
        return True

    @property
    def is_whole(self) -> bool:
        return math.prod(self.shape) == self.buffer.size and self.is_dense()

    def runs_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def transposed(self, axes: Sequence[int]) -> Place:
        shape, strides = (tuple(part[axis] for axis in axes) for part in (self.shape, self.strides))
        return Place(self.buffer, self.offset, shape, strides)

    def sliced(self, region: Region) -> Place:
        pairs = list(zip(region, self.strides, strict=True))
        offset = self.offset + sum(part.start * step for part, step in pairs)
        strides = tuple(part.step * step for part, step in pairs)
        return Place(self.buffer, offset, tuple(map(len, region)), strides)

    def broadcast(self, shape: tuple[int, ...]) -> Place:
        if shape == self.shape:
            return self
        own = (step if n > 1 else 0 for n, step in zip(self.shape, self.strides, strict=True))
        return Place(self.buffer, self.offset, shape, (*[0] * (len(shape) - self.ndim), *own))

    def reshaped(self, shape: Sequence[int]) -> Place | None:
        """Return the same elements in C order under another shape, if strides can say that."""
        runs: list[list[int]] = []  # a length and the stride of its fastest part
        for n, step in zip(self.shape, self.strides, strict=True):
            if n > 1 and runs and runs[-1][1] == n * step:
                runs[-1] = [runs[-1][0] * n, step]
            elif n > 1:
                runs.append([n, step])
        strides = []
        for n in reversed(shape):
            if n == 1:
                strides.append(1)
                continue
            if runs[-1][0] % n:
                return None
            strides.append(runs[-1][1])
            runs[-1] = [runs[-1][0] // n, runs[-1][1] * n]
            if runs[-1][0] == 1:
                runs.pop()
        return Place(self.buffer, self.offset, tuple(shape), tuple(reversed(strides)))

    def rows(self, axis: int) -> Place | None:
        """Return it as a matrix whose contiguous rows run along `axis`, if it is one."""
        width = self.shape[axis]
        if not self.runs_along(axis):
            return None
        turned = self.transposed(channels_last(self.ndim, axis))
        return turned.reshaped((math.prod(self.shape) // width, width))

    def as_argument(self) -> tuple[Any, ...]:
        return self.buffer.slot, self.buffer.start + self.offset, self.shape, self.strides

    def view(self, slots: list[Any]) -> Any:
        """Return it as an array."""
        array = slots[self.buffer.slot]  # type: ignore[index]
        if self.dtype != FLOAT or not self.buffer.size:
            return array
        flat = array if array.flags.c_contiguous else array.ravel("K")
        strides = [4 * step for step in self.strides]
        return np.ndarray(self.shape, FLOAT, flat, 4 * (self.buffer.start + self.offset), strides)
