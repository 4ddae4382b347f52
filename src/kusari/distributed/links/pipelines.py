"""Models whose parts run on different ranks, one after another."""

from __future__ import annotations

from collections import deque
from typing import Any

from kusari.autograd import Variable
from kusari.distributed.communicators import Communicator
from kusari.distributed.functions.point_to_point import pseudo_connect, recv_after, send_after
from kusari.distributed.shared_docs import RANKS
from kusari.links.chain import Chain, ChainList
from kusari.links.link import Link
from kusari.links.rnn.n_step import NStepRNNBase
from kusari.utils.docstrings import shares


def _connected(delegate: Variable | None, y: Any) -> Any:
    if isinstance(y, tuple | list):
        return type(y)(pseudo_connect(delegate, *y))
    return pseudo_connect(delegate, y)[0]


@shares(RANKS)
class MultiNodeChainList(ChainList):
    """This rank's parts of a model. They run in the order in which they were added.

    Call:
        ``model(*inputs)`` returns the output of the part that has no `rank_out`, or else a delegate
        Variable. Either way, every rank calls ``backward()`` on the result, or on a loss computed
        from it.
    """

    def __init__(self, comm: Communicator) -> None:
        super().__init__()
        self._comm = comm
        self._rank_inouts: list[tuple[list[int] | None, list[int] | None]] = []

    def _ranks(self, ranks: Any, role: str) -> list[int] | None:
        if ranks is None:
            return None
        return [
            self._comm._member(r, role) for r in (ranks if hasattr(ranks, "__iter__") else [ranks])
        ]

    def add_link(self, link: Link, rank_in: Any = None, rank_out: Any = None) -> None:
        """Add a part. This rank's own number hands a value from one part to a later one.

        Args:
            rank_in: The rank, or list of ranks, that send its arguments. With None it gets the
                arguments of the call.
            rank_out: The rank, or list of ranks, to send its result to. With None that is returned.
        """
        ends = self._ranks(rank_in, "rank_in"), self._ranks(rank_out, "rank_out")
        super().add_link(link)
        self._rank_inouts = [*self._rank_inouts, ends]

    def _check_plan(self) -> None:
        if len(self._rank_inouts) != len(self):
            raise ValueError("Add the parts of a MultiNodeChainList with add_link alone.")
        if sum(rank_out is None for _, rank_out in self._rank_inouts) > 1:
            raise ValueError("Only one part of a MultiNodeChainList can have rank_out=None.")
        me, held = self._comm.rank, 0
        for rank_in, rank_out in self._rank_inouts:
            held -= (rank_in or []).count(me)
            if held < 0:
                break
            held += (rank_out or []).count(me)
        if held:
            raise ValueError(
                f"Rank {me} is its own peer, but its parts do not pair up: each rank_out={me} "
                f"needs a later part with rank_in={me}."
            )

    def forward(self, *inputs: Any) -> Any:
        self._check_plan()
        comm, result = self._comm, None
        held: deque[Any] = deque()
        # Each message hangs on the one before, so the backward pass meets them all, in reverse.
        delegate = None
        for link, (rank_in, rank_out) in zip(self, self._rank_inouts, strict=True):
            xs = list(inputs) if rank_in is None else []
            for rank in rank_in or ():
                if rank == comm.rank:
                    xs.append(held.popleft())
                else:
                    received, delegate = recv_after(delegate, comm, rank)
                    xs.append(received[0] if len(received) == 1 else received)
            y = link(*xs)
            if rank_out is None:
                result = y
            for rank in rank_out or ():
                if rank == comm.rank:
                    held.append(y)
                else:
                    delegate = send_after(delegate, y, comm, rank)
        return delegate if result is None else _connected(delegate, result)


class _MultiNodeNStepRNN(Chain):
    def __init__(self, link: NStepRNNBase, comm: Communicator, rank_in: Any, rank_out: Any) -> None:
        super().__init__()
        self.communicator = comm
        self.rank_in, self.rank_out = (
            r if r is None else comm._peer(r) for r in (rank_in, rank_out)
        )
        with self.init_scope():
            self.actual_rnn = link

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        comm, count = self.communicator, self.actual_rnn.n_cells
        states: list[Any] = [None] * count
        delegate = None
        if self.rank_in is not None:
            for i in range(count):
                (states[i],), delegate = recv_after(delegate, comm, self.rank_in)
        outputs = self.actual_rnn(*states, *inputs)
        if self.rank_out is None:
            return *outputs, None
        for state in outputs[:count]:
            delegate = send_after(delegate, state, comm, self.rank_out)
        return *outputs, delegate


@shares(RANKS)
def create_multi_node_n_step_rnn(
    actual_link: Any,
    communicator: Communicator,
    rank_in: int | None = None,
    rank_out: int | None = None,
) -> Chain:
    """Wrap an n-step RNN that starts from the last states of `rank_in`, and sends on its own.

    The result is called with the sequences alone. It returns the RNN's outputs, and then a
    delegate Variable, or None if there is no `rank_out`.

    Args:
        actual_link: An `NStepLSTM` or one of its relatives.
        rank_in: The rank that the first states come from; None for zeros.
        rank_out: The rank that the last states go to, or None.

    Returns:
        A chain that holds the link.
    """
    if not hasattr(actual_link, "n_cells"):
        raise ValueError(f"A {type(actual_link).__name__} is no n-step RNN, such as NStepLSTM.")
    return _MultiNodeNStepRNN(actual_link, communicator, rank_in, rank_out)
