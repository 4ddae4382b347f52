"""Joining arrays along an axis, and taking them apart."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kusari.autograd import Op, Operand, Variable, peek
from kusari.autograd.function_node import Arrays
from kusari.backend import get_array_module
from kusari.functions.array.indexing import GetItemGrad
from kusari.functions.array.shapes import reshape
from kusari.functions.checks import check_axis
from kusari.functions.composition import Grads, along
from kusari.functions.shared_docs import JOINING, REARRANGING
from kusari.kernels import layout
from kusari.utils.array import Array, Shape
from kusari.utils.docstrings import shares
from kusari.utils.type_check import InvalidType

__all__ = ["concat", "dstack", "hstack", "separate", "split_axis", "stack", "vstack"]


_LARGE_PIECE = 16384  # elements; below this a Python loop over pieces costs more than threads gain


def _check_alike(xs: Sequence[Array]) -> Array:
    if not xs:
        raise InvalidType("There is nothing to join: the list of arrays is empty.")
    dtype = xs[0].dtype
    for i, x in enumerate(xs):
        if x.dtype != dtype:
            raise InvalidType(f"Input {i} is {x.dtype}, but input 0 is {dtype}.")
    return xs[0]


def _joined(xs: Sequence[Array], axis: int) -> Array:
    """Concatenate along the non-negative `axis`, in the memory order of the first piece."""
    first, xp = xs[0], get_array_module(xs[0])
    if xp is not np:
        return _joined_on_gpu(xs, axis)
    if first.size < _LARGE_PIECE:
        return xp.concatenate(xs, axis)
    stops = list(itertools.accumulate(x.shape[axis] for x in xs))
    y = layout.empty_like(first, (*first.shape[:axis], stops[-1], *first.shape[axis + 1 :]))
    for x, stop in zip(xs, stops, strict=True):
        layout.assign(y[along(axis, slice(stop - x.shape[axis], stop))], x)
    return y


def _joined_on_gpu(xs: Sequence[Array], axis: int) -> Array:
    first, shape = xs[0], xs[0].shape
    if first.flags.c_contiguous and all(x.shape == shape for x in xs):
        joined = *shape[:axis], len(xs) * shape[axis], *shape[axis + 1 :]
        return layout.stack(first, tuple(xs), axis).reshape(joined)
    order = sorted(range(first.ndim), key=lambda i: -abs(first.strides[i]))
    y = get_array_module(first).concatenate([x.transpose(order) for x in xs], order.index(axis))
    return y.transpose(*map(order.index, range(first.ndim)))


def _or_zeros(gys: Sequence[Any], shapes: Iterable[Shape]) -> list[Any]:
    """Stand in for the gradients of the outputs that were not used."""
    if len(present := [gy for gy in gys if gy is not None]) == len(gys):
        return present
    model = present[0]
    xp, dtype = get_array_module(model), model.dtype
    zeros = functools.cache(lambda shape: xp.zeros(shape, dtype))
    return [zeros(shape) if gy is None else gy for gy, shape in zip(gys, shapes, strict=False)]


class Concat(Op):
    def __init__(self, axis: int = 1) -> None:
        self.axis = operator.index(axis)

    def check(self, *xs: Array) -> None:
        first = _check_alike(xs)
        check_axis(first, self.axis)
        axis, ndim = self.axis % first.ndim, first.ndim
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for i, x in enumerate(xs):
            if x.ndim != ndim or x.shape[:axis] != before or x.shape[axis + 1 :] != after:
                raise InvalidType(
                    f"Input {i} has shape {x.shape}, but input 0 has {first.shape}. "
                    f"They may differ on axis {self.axis} alone."
                )

    def forward(self, inputs: Arrays) -> Arrays:
        return (_joined(inputs, self.axis % inputs[0].ndim),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        starts = itertools.accumulate(x.shape[self.axis] for x in self.inputs[:-1])
        return SplitAxis(list(starts), self.axis).on_all(gy)

    def to_graph(self, g: Any, *xs: Any) -> Any:
        return g.concat(xs, self.axis)


class SplitAxis(Op):
    """Attributes: `sections`, a number of equal pieces, or else `indices`, where pieces begin."""

    indices: Any = None
    sections: Any = None
    fresh_grads = True

    def __init__(self, indices_or_sections: Any, axis: int) -> None:
        self.axis, cuts = axis, peek(indices_or_sections)
        cuts = cuts.tolist() if hasattr(cuts, "tolist") else cuts
        if isinstance(cuts, Iterable):
            self.indices = list(map(operator.index, cuts))
        else:
            self.sections = operator.index(cuts)

    @property
    def indices_or_sections(self) -> Any:
        return self.sections if self.indices is None else self.indices

    def check(self, x: Array) -> None:
        check_axis(x, self.axis)
        length = x.shape[self.axis]
        if self.indices is None and (self.sections < 1 or length % self.sections):
            raise InvalidType(
                f"Axis {self.axis} of shape {x.shape} does not divide into {self.sections} equal "
                "pieces. For unequal ones, pass a list of the positions where they begin."
            )
        if self.indices and max(self.indices) > length:
            raise InvalidType(
                f"Cannot cut at {max(self.indices)}: axis {self.axis} has length {length}."
            )

    def _slices(self, length: int) -> list[slice]:
        cuts = self.indices
        if cuts is None:
            cuts = [i * (length // self.sections) for i in range(1, self.sections)]
        return list(map(slice, [0, *cuts], [*cuts, length]))

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        axis, slices = self.axis % x.ndim, self._slices(x.shape[self.axis])
        if isinstance(x, np.ndarray) or any(not 0 <= s.start <= s.stop for s in slices):
            whole = (slice(None),) * axis
            pieces = tuple([x[(*whole, piece)] for piece in slices])
        else:  # CuPy makes views twice as quickly this way
            pieces = tuple(get_array_module(x).split(x, [s.start for s in slices[1:]], axis))
        self._shapes = [piece.shape for piece in pieces]
        return pieces

    def vjp(self, needs: Sequence[int], *gys: Any) -> Grads:
        shape = self.inputs[0].shape
        pieces = _or_zeros(gys, self._shapes)
        gx = Concat(self.axis).on(*pieces)
        if gx.shape != shape:  # positions that step back make the pieces overlap
            positions = np.arange(shape[self.axis])
            read = np.concatenate([positions[piece] for piece in self._slices(len(positions))])
            gx = GetItemGrad(along(self.axis % len(shape), read), shape).on(gx)
        return (gx,)

    def to_graph(self, g: Any, x: Any) -> Any:
        return [g.cut(x, self.axis, s.start, s.stop) for s in self._slices(x.shape[self.axis])]


class Stack(Op):
    def __init__(self, axis: int) -> None:
        self.axis = axis

    def check(self, *xs: Array) -> None:
        first = _check_alike(xs)
        check_axis(first[None], self.axis)
        shape = first.shape
        for i, x in enumerate(xs):
            if x.shape != shape:
                raise InvalidType(
                    f"Input {i} has shape {x.shape}, but input 0 has {shape}. "
                    "For sequences of several lengths, use pad_sequence."
                )

    def forward(self, inputs: Arrays) -> Arrays:
        axis = self.axis % (inputs[0].ndim + 1)
        if not isinstance(inputs[0], np.ndarray):
            return (layout.stack(inputs[0], inputs, axis),)
        new_axis = along(axis, None)
        return (_joined([x[new_axis] for x in inputs], axis),)

    def vjp(self, needs: Sequence[int], gy: Any) -> Grads:
        return Separate(self.axis).on_all(gy)

    def to_graph(self, g: Any, *xs: Any) -> Any:
        axis, shape = self.axis % (xs[0].ndim + 1), xs[0].shape
        return g.concat([g.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in xs], axis)


class Separate(Op):
    fresh_grads = True

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def check(self, x: Array) -> None:
        check_axis(x, self.axis)

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        if self.axis:
            x = get_array_module(x).moveaxis(x, self.axis, 0)
        self._shape = x.shape[1:]
        if not isinstance(x, np.ndarray) and x.ndim > 1 and x.size and x.flags.c_contiguous:
            return tuple(get_array_module(x).split(x.reshape(-1, *x.shape[2:]), len(x)))
        return tuple(x if x.ndim > 1 else [x[i, ...] for i in range(len(x))])

    def vjp(self, needs: Sequence[int], *gys: Any) -> Grads:
        return (Stack(self.axis).on(*_or_zeros(gys, itertools.repeat(self._shape))),)

    def to_graph(self, g: Any, x: Any) -> Any:
        return [g.reshape(g.cut(x, self.axis, i, i + 1), shape) for i, shape in enumerate(g.shapes)]


@shares(JOINING)
def concat(xs: Iterable[Operand], axis: int = 1) -> Variable:
    """Join arrays of one dtype along an axis that they already have.

    Args:
        axis: The axis to join along. The default is that of the channels or features.

    >>> concat([np.ones((2, 3)), np.ones((2, 1))]).shape
    (2, 4)
    """
    return Concat(axis).apply(xs)[0]


@shares(REARRANGING)
def split_axis(x: Operand, indices_or_sections: Any, axis: int, force_tuple: bool = True) -> Any:
    """Cut `x` along `axis` into a tuple of views.

    Args:
        indices_or_sections: A number of equal pieces, or the positions of the cuts.
        axis: The axis to cut.
        force_tuple: If false, a single piece is returned as it is.

    Returns:
        A tuple of the pieces. Each has the shape of `x`, but for that axis.

    >>> split_axis(np.arange(3.0), [1], 0)
    (variable([0.]), variable([1., 2.]))
    """
    pieces = SplitAxis(indices_or_sections, axis).apply((x,))
    return pieces if force_tuple or len(pieces) > 1 else pieces[0]


def stack(xs: Iterable[Operand], axis: int = 0) -> Variable:
    """Join arrays of one shape along a new axis.

    Args:
        xs: A sequence of arrays of one shape and dtype.
        axis: The position of the new axis in the result.

    Returns:
        A new array, whose length on that axis is ``len(xs)``.

    >>> stack([np.ones(3), np.ones(3)], axis=1).shape
    (3, 2)
    """
    return Stack(axis).apply(xs)[0]


@shares(REARRANGING)
def separate(x: Operand, axis: int = 0) -> tuple[Variable, ...]:
    """Return a view for each position along `axis`: the inverse of `stack`.

    Args:
        axis: The axis to take apart.

    Returns:
        A tuple of ``x.shape[axis]`` arrays, which lack that axis.
    """
    return Separate(axis).apply((x,))


@shares(JOINING)
def hstack(xs: Sequence[Operand]) -> Variable:
    """Join along axis 1, or along the only axis of vectors."""
    xs = [x if x.ndim else reshape(x, 1) for x in xs]
    return concat(xs, 1 if xs and xs[0].ndim > 1 else 0)


@shares(JOINING)
def vstack(xs: Sequence[Operand]) -> Variable:
    """Join along axis 0; a vector is one row."""
    return concat([x if x.ndim > 1 else reshape(x, (1, x.size)) for x in xs], 0)


@shares(JOINING)
def dstack(xs: Sequence[Operand]) -> Variable:
    """Join along axis 2; a vector counts as ``(1, n, 1)``, and a matrix as ``(m, n, 1)``."""
    return concat([x if x.ndim > 2 else reshape(x, (1, 1, *x.shape, 1)[-3:]) for x in xs], 2)
