"""Differentiable collectives. All ranks call each of them, and all run its backward pass."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from kusari.autograd import Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.distributed import parcels
from kusari.distributed.communicators import Communicator
from kusari.distributed.functions.base import Crossing, anchored, token_like, wants_gradient
from kusari.distributed.shared_docs import RANKS
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["allgather", "alltoall", "bcast", "gather", "scatter"]


class _Collective(Crossing):
    """Any input after those that are sent is that of `anchored`."""

    def __init__(self, comm: Communicator, root: int = 0) -> None:
        self.comm, self.root = comm, comm._member(root, "root")
        self.is_root = comm.rank == root

    def run(self, *xs: Any) -> tuple[Variable, ...]:
        channel, name = self.comm._channel, type(self).__name__.lower()
        self._count = len(xs)
        # The backward pass is a collective too: all ranks take part, or none.
        (wanted,) = channel.pool(f"functions.{name}", [wants_gradient(xs)])
        # The number keeps the gradients of two calls apart, should ranks order them differently.
        self._back = f"the backward pass of {name}, call {channel.next_number('collective')}"
        return self.apply(anchored(*xs) if wanted else xs)

    def _return(self, gys: Sequence[Array | None]) -> list[Array]:
        """Send ``gys[i]`` to rank i, and return the arrays that arrive."""
        outgoing = [None if gy is None else parcels.pack(gy) for gy in gys]
        arrived = self.comm._channel.alltoall(self._back, outgoing)
        return [parcels.unpack(parcel) for parcel in arrived if parcel is not None]

    def _return_to_root(self, gy: Array) -> list[Array]:
        return self._return([gy if rank == self.root else None for rank in range(self.comm.size)])


def _total(arrays: list[Array]) -> list[Array]:
    if not arrays:
        return []
    wide = arrays[0].astype("f") if arrays[0].dtype == "e" else arrays[0]
    return [functools.reduce(operator.add, arrays[1:], wide).astype(arrays[0].dtype, copy=False)]


class AllGather(_Collective):
    def carry(self, inputs: Arrays) -> Arrays:
        return self.comm.allgather(inputs[0])

    def carry_back(self, gys: Arrays) -> Sequence[Array]:
        return _total(self._return(gys))


class AllToAll(_Collective):
    def carry(self, inputs: Arrays) -> Arrays:
        return self.comm.alltoall(inputs[: self._count])

    def carry_back(self, gys: Arrays) -> Sequence[Array]:
        return self._return(gys)


class Bcast(_Collective):
    def carry(self, inputs: Arrays) -> Arrays:
        return (self.comm.bcast(inputs[0] if self.is_root else None, self.root),)

    def carry_back(self, gys: Arrays) -> Sequence[Array]:
        return _total(self._return_to_root(gys[0]))


class Gather(_Collective):
    def carry(self, inputs: Arrays) -> Arrays:
        return self.comm.gather(inputs[0], self.root) or (token_like(*inputs),)

    def carry_back(self, gys: Arrays) -> Sequence[Array]:
        return self._return(gys if self.is_root else [None] * self.comm.size)


class Scatter(_Collective):
    def carry(self, inputs: Arrays) -> Arrays:
        return (self.comm.scatter(inputs[: self._count], self.root),)

    def carry_back(self, gys: Arrays) -> Sequence[Array]:
        return self._return_to_root(gys[0])


@shares(RANKS)
def allgather(comm: Communicator, x: Operand) -> tuple[Variable, ...]:
    """Return every rank's `x`. Its gradient is the sum of those on all ranks.

    Returns:
        A tuple with a Variable from each rank.
    """
    return AllGather(comm).run(x)


@shares(RANKS)
def alltoall(comm: Communicator, xs: Sequence[Operand]) -> tuple[Variable, ...]:
    """Send ``xs[i]`` to rank i, and return what each rank has sent to this one.

    Returns:
        A tuple with a Variable from each rank.
    """
    comm._check_one_each(xs, "alltoall")
    return AllToAll(comm).run(*xs)


@shares(RANKS)
def bcast(comm: Communicator, x: Operand | None, root: int = 0) -> Variable:
    """Return the root's `x`; the other ranks pass None.

    Returns:
        A Variable in the shape of the root's `x`.
    """
    node = Bcast(comm, root)
    return (node.run(x) if node.is_root else node.run())[0]


@shares(RANKS)
def gather(comm: Communicator, x: Operand, root: int = 0) -> Any:
    """Return every rank's `x` on the root. The others get a delegate, as from `send`.

    Returns:
        On the root, a tuple with a Variable from each rank.
    """
    node = Gather(comm, root)
    ys = node.run(x)
    return ys if node.is_root else ys[0]


@shares(RANKS)
def scatter(comm: Communicator, xs: Any, root: int = 0) -> Variable:
    """Return this rank's entry of the root's `xs`; the other ranks pass None.

    Returns:
        A Variable in the shape of that entry.
    """
    node = Scatter(comm, root)
    if not node.is_root:
        return node.run()[0]
    comm._check_one_each(xs, "scatter")
    return node.run(*xs)[0]
