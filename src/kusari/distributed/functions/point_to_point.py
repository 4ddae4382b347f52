"""Differentiable `send` and `recv`, and the link that keeps them in the backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from kusari.autograd import Operand, Variable
from kusari.autograd.function_node import Arrays
from kusari.distributed import parcels
from kusari.distributed.channel import GRADIENT
from kusari.distributed.communicators import Communicator
from kusari.distributed.functions.base import Crossing, anchored, token_like, wants_gradient
from kusari.distributed.shared_docs import RANKS
from kusari.utils.array import Array
from kusari.utils.docstrings import shares

__all__ = ["pseudo_connect", "recv", "send"]


class _Recorded(list[Any]):
    """Parcels whose sender waits for their gradients, which must come back under `number`."""

    number: int


class _Address(NamedTuple):
    group: Any
    number: int


# A gradient can only reach the call that it belongs to, whatever was skipped or reordered.
_senders: weakref.WeakValueDictionary[_Address, Send] = weakref.WeakValueDictionary()


class Send(Crossing):
    """Sends its first `count` inputs. Any others only come before it in the graph."""

    def __init__(self, comm: Communicator, peer_rank: int, peer_tag: int) -> None:
        self.comm, self.peer_rank, self.peer_tag = comm, comm._peer(peer_rank), comm._tag(peer_tag)
        self.count: int | None = None
        self.expects_gradient = True
        self._arrived: list[Any] = []

    def carry(self, inputs: Arrays) -> Arrays:
        channel, message = self.comm._channel, _Recorded(parcels.pack(inputs[: self.count]))
        message.number = channel.next_number("send") if self.expects_gradient else 0
        if message.number:
            _senders[_Address(channel.group.name, message.number)] = self
        channel.send(message, self.peer_rank, self.peer_tag)
        return (token_like(*inputs),)

    def carry_back(self, gys: Arrays) -> Sequence[Array]:
        if not self.expects_gradient:
            return ()
        channel = self.comm._channel
        while not self._arrived:
            number, grads = channel.recv(self.peer_rank, GRADIENT)
            if (sender := _senders.get(_Address(channel.group.name, number))) is not None:
                sender._arrived.append(grads)
        return parcels.unpack(self._arrived.pop(0))


class Recv(Crossing):
    """Gives the arrays that arrive, and then a delegate."""

    def __init__(self, comm: Communicator, peer_rank: int, peer_tag: int) -> None:
        self.comm, self.peer_rank, self.peer_tag = comm, comm._peer(peer_rank), comm._tag(peer_tag)

    def carry(self, inputs: Arrays) -> Arrays:
        message = self.comm._channel.recv(self.peer_rank, self.peer_tag)
        self._number = getattr(message, "number", 0)
        xs = parcels.unpack(message)
        xs = xs if isinstance(xs, tuple) else (xs,)
        return *xs, token_like(*xs)

    def carry_back(self, gys: Arrays) -> Sequence[Array]:
        if self._number:
            message = self._number, parcels.pack(gys[:-1])
            self.comm._channel.send(message, self.peer_rank, GRADIENT)
        return ()


class PseudoConnect(Crossing):
    """Inputs: the Variables to pass on, and then the delegate."""

    def carry(self, inputs: Arrays) -> Arrays:
        return inputs[:-1]

    def backward(self, indexes: tuple[int, ...], grad_outputs: tuple[Any, ...]) -> Sequence[Any]:
        self._check_seeded(grad_outputs)
        given = *grad_outputs, None
        zeros = self._filled(given, self._input_forms)
        return [Variable(z) if gy is None else gy for gy, z in zip(given, zeros, strict=True)]


def send_after(
    delegate: Variable | None, x: Any, comm: Communicator, rank: int, tag: int = 0
) -> Variable:
    """Like `send`; the backward pass goes on to `delegate` afterwards."""
    xs = tuple(x) if isinstance(x, tuple | list) else (x,)
    node = Send(comm, rank, tag)
    node.count, node.expects_gradient = len(xs), wants_gradient(xs)
    (result,) = node.apply(xs if delegate is None else (*xs, delegate))
    result.name = "delegate_variable"
    return result


def recv_after(
    delegate: Variable | None, comm: Communicator, rank: int, tag: int = 0
) -> tuple[tuple[Variable, ...], Variable]:
    """Return the Variables that arrive, and a delegate for this call."""
    *xs, own = Recv(comm, rank, tag).apply(anchored() if delegate is None else anchored(delegate))
    return tuple(xs), own


@shares(RANKS)
def send(x: Any, communicator: Communicator, rank: int, tag: int = 0) -> Variable:
    """Send a Variable or a tuple of them to `rank`, and return an empty delegate Variable.

    The delegate's ``backward()`` receives the gradient and carries on from `x`. To make that part
    of another backward pass, give the delegate to `recv` or `pseudo_connect`.

    Args:
        x: A Variable of any shape, or a tuple of them.
        rank: The receiver.

    Returns:
        The delegate.
    """
    return send_after(None, x, communicator, rank, tag)


@shares(RANKS)
def recv(
    communicator: Communicator,
    rank: int,
    delegate_variable: Variable | None = None,
    tag: int = 0,
    force_tuple: bool = False,
) -> Any:
    """Return what `rank` passed to `send`. The backward pass sends its gradient back.

    Args:
        rank: The sender.
        delegate_variable: The result of an earlier `send`, where the backward pass goes next.
        force_tuple: Return a tuple even of one Variable.

    Returns:
        A Variable, or a tuple if several were sent.
    """
    xs, _ = recv_after(delegate_variable, communicator, rank, tag)
    return xs[0] if len(xs) == 1 and not force_tuple else xs


def pseudo_connect(delegate_variable: Variable | None, *actual_variables: Operand) -> Any:
    """Return a tuple of `actual_variables` whose backward pass also runs that of the delegate.

    Args:
        delegate_variable: The result of `send`.
        *actual_variables: Variables of any shapes.

    Returns:
        The same values, as new Variables.

    >>> x, hidden = Variable(np.ones(2)), Variable(np.ones(3))
    >>> (y,) = pseudo_connect(2 * hidden, x)
    >>> F.sum(y).backward()
    >>> x.grad, hidden.grad
    (array([1., 1.]), array([0., 0., 0.]))
    """
    if delegate_variable is None:
        return actual_variables
    return PseudoConnect().apply((*actual_variables, delegate_variable))
