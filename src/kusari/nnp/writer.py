"""Collects NNabla's functions for a `Graph`, within what NNP can say about the batch size.

NNabla replaces a leading -1 in a shape with the batch size, and infers a later -1 in a Reshape.
Every other length that depends on the batch size has to be computed from those two.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kusari.graph import Dim, Value
from kusari.graph.lengths import is_symbolic
from kusari.graph.replay import to_host
from kusari.nnp.structure import OPEN_END, Step
from kusari.utils.array import Shape

BATCH = Dim()
Lengths = Sequence[Any]


class DependsOnBatch(Exception):
    """NNP has no way to write this for every batch size."""


class Stored(NamedTuple):
    """A graph's stored value as it lies in the file, perhaps transposed and in another shape."""

    name: str
    shape: Shape
    transposed: bool

    def array(self, value: Value) -> np.ndarray[Any, Any]:
        array = to_host(value.array)
        return np.array((array.T if self.transposed else array).reshape(self.shape), np.float32)


class Names:
    """Hands out names that are unique, also as paths in an HDF5 file."""

    def __init__(self) -> None:
        self._taken: dict[str, int] = {}
        self._groups: set[str] = set()

    def unique(self, name: str) -> str:
        new = name
        while new in self._taken or new in self._groups:
            self._taken[name] = count = self._taken.get(name, 0) + 1
            new = f"{name}_{count}"
        self._taken[new] = 0
        return new

    def path(self, name: str) -> str:
        *groups, leaf = [part for part in name.split("/") if part.strip(".")] or ["constant"]
        prefix = ""
        for group in groups:
            prefix += group
            while prefix in self._taken and prefix not in self._groups:
                prefix += "_"
            self._groups.add(prefix)
            prefix += "/"
        return self.unique(prefix + leaf)


class Writer:
    """Calling it appends a function, and returns the name of the result.

    Attributes:
        scope: The name of the node that is being written.
        names: The variable that holds each of the graph's results and inputs.
        views: For a result that only reshapes a stored value: that, and whether it is transposed.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.scope = ""
        self.names: dict[Value, str] = {}
        self.views: dict[Value, tuple[Value, bool]] = {}
        self.stored: dict[Value, Stored] = {}
        self.weight_names, self._step_names = Names(), Names()

    def several(self, count: int, kind: str, *inputs: str | Value, **arguments: Any) -> list[str]:
        if is_symbolic(tuple(arguments.values())):
            raise DependsOnBatch
        read = tuple(x if isinstance(x, str) else self.read(x) for x in inputs)
        name = self._step_names.unique(f"{self.scope}/{kind}")
        outputs = [f"\0{name}_out{f'_{i}' * bool(i)}" for i in range(count)]  # \0: not yet named
        self.steps.append(Step(name, kind, read, tuple(outputs), arguments))
        return outputs

    def __call__(self, kind: str, *inputs: str | Value, **arguments: Any) -> str:
        return self.several(1, kind, *inputs, **arguments)[0]

    def source(self, x: Value) -> tuple[Value, bool] | None:
        return (x, False) if x.array is not None else self.views.get(x)

    def constant(self, array: Any) -> Value:
        array = np.asarray(array, np.float32)
        return Value(f"{self.scope}/constant", array.shape, array.dtype, "constant", array)

    def read(self, x: Value, shape: Lengths | None = None) -> str:
        """Return the variable that holds `x`, in `shape` if that is given."""
        shape = x.shape if shape is None else tuple(shape)
        if source := self.source(x):
            return self._read_stored(*source, shape)
        return self.names[x] if shape == x.shape else self.reshape(self.names[x], shape)

    def _read_stored(self, value: Value, transposed: bool, shape: Shape) -> str:
        """Store a value as its first reader wants it. Other readers share it through functions."""
        if value not in self.stored:
            self.stored[value] = Stored(self.weight_names.path(value.name), shape, transposed)
        name, held, is_transposed = self.stored[value]
        if transposed != is_transposed:
            matrix = value.shape[::-1] if is_transposed else value.shape
            name = name if held == matrix else self.reshape(name, matrix)
            name, held = self("Transpose", name, axes=(1, 0)), matrix[::-1]
        return name if held == shape else self.reshape(name, shape)

    def transposed(self, x: Value) -> Value:
        """Return the transpose of a matrix, which costs nothing for a stored one."""
        y, source = Value("", x.shape[::-1], x.dtype), self.source(x)
        if source and source[0].shape == (y.shape if source[1] else x.shape):
            self.views[y] = source[0], not source[1]
        else:
            self.names[y] = self("Transpose", x, axes=(1, 0))
        return y

    def aligned(self, x: Value, rank: int) -> str:
        """NNabla broadcasts only between equal ranks."""
        return self.read(x, (1,) * (rank - x.ndim) + x.shape)

    def reshape(self, x: str, shape: Lengths) -> str:
        written = tuple(-1 if isinstance(n, Dim) else n for n in shape)
        leads = bool(shape) and shape[0] == BATCH
        if written[leads:].count(-1) > 1:
            raise DependsOnBatch
        if written[:1] == (-1,) and not leads:  # only a later -1 is inferred
            return self("Sum", self("Reshape", x, shape=(1, *written)), axes=(0,))
        return self("Reshape", x, shape=written)

    def ones(self, length: Dim) -> str:
        if length.symbols != BATCH.symbols or length.scale < 1:
            raise DependsOnBatch
        y = self("Constant", val=1.0, shape=(-1,))
        y = y if length.scale == 1 else self("Tile", y, reps=(length.scale,))
        if length.offset > 0:
            return self("Pad", y, pad_width=(0, length.offset), mode="constant", constant_value=1.0)
        stop = length.offset or OPEN_END
        return y if stop > 0 else self("Slice", y, start=(0,), stop=(stop,), step=(1,))

    def broadcast(self, x: Value, shape: Lengths) -> str:
        y, shape = self.aligned(x, len(shape)), tuple(shape)
        old = (1,) * (len(shape) - x.ndim) + x.shape
        if old == shape:
            return y
        if not is_symbolic(shape[shape[0] == BATCH :]):
            return self("Broadcast", y, shape=tuple(-1 if n == BATCH else n for n in shape))
        grown = [1 if was == n else n for was, n in zip(old, shape, strict=True)]
        reps = tuple(1 if isinstance(n, Dim) else n for n in grown)
        y = y if set(reps) == {1} else self("Tile", y, reps=reps)
        for axis, n in enumerate(grown):
            if isinstance(n, Dim):
                line = [n if i == axis else 1 for i in range(len(shape))]
                y = self("Mul2", y, self.reshape(self.ones(n), line))
        return y

    def holding(self, name: str, shape: Lengths) -> Value:
        """Return a Value for a variable that the graph itself lacks."""
        value = Value("", tuple(shape), np.dtype(np.float32))
        self.names[value] = name
        return value
