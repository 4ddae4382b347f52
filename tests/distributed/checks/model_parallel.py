"""Each needs two ranks or more."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import Variable, distributed
from kusari.distributed import functions as M
from kusari.distributed.links import create_multi_node_n_step_rnn

X = np.arange(6, dtype="f").reshape(2, 3) / 6


def same_gradients(link, reference):
    for ours, theirs in zip(link.params(), reference.params(), strict=True):
        assert_allclose(ours.grad, theirs.grad, atol=1e-6)


def check_plain_messages(comm):
    from mpi4py import MPI  # importing it starts MPI, which pytest's own process must not

    if comm.rank == 0:
        comm.send([X.T, np.int8(3)], 1, 7)
        comm.send_obj({"a": 1}, 1, 5)
        comm.send(X, 1, 2)
    elif comm.rank == 1:
        assert_array_equal(comm.recv(0, 2), X)
        transposed, scalar = comm.recv(0, 7)
        assert_array_equal(transposed, X.T)
        assert (scalar.dtype, scalar.shape) == (np.int8, ())
        assert comm.recv_obj(MPI.ANY_SOURCE, status := MPI.Status()) == {"a": 1}
        assert (status.source, status.tag) == (0, 5)


def check_large_messages_that_cross(comm):
    if comm.rank < 2:
        comm.send(np.full(2**20, comm.rank), 1 - comm.rank, 0)
        assert (comm.recv(1 - comm.rank, 0) == 1 - comm.rank).all()


def check_tuples_tags_and_delegates(comm):
    if comm.rank == 0:
        x, unused = Variable(X), Variable(X)
        first = M.send((x.T, unused, np.arange(2)), comm, 1, tag=3)
        (y,) = M.recv(comm, 1, first, tag=4, force_tuple=True)
        F.sum(y).backward()
        assert_allclose(x.grad, 2 * X * [[0], [1]])
        assert_array_equal(unused.grad, 0 * X)
    elif comm.rank == 1:
        x, _, mask = M.recv(comm, 0, tag=3)
        M.send(x * x * mask.array.astype("f"), comm, 0, tag=4).backward()


def check_gradients_find_their_own_send(comm):
    """Rank 0 skips the first backward pass, and runs the other two in another order."""
    if comm.rank == 0:
        xs = [Variable(X) for _ in range(3)]
        M.send(xs[0], comm, 1)
        for delegate in [M.send(x, comm, 1) for x in xs[1:]][::-1]:
            delegate.backward()
        assert [x.grad[0, 0] for x in xs[1:]] == [2, 3]
    elif comm.rank == 1:
        for factor, y in enumerate([M.recv(comm, 0) for _ in range(3)], 1):
            F.sum(factor * y).backward()


def check_a_second_derivative_is_refused(comm):
    x = Variable(X)
    F.sum(M.allgather(comm, x)[0] ** 2).backward(enable_double_backprop=True)
    with pytest.raises(RuntimeError, match="again"):
        F.sum(x.grad_var).backward()


class Adding(kusari.Link):
    def forward(self, *xs):
        return sum(F.sin(x) * (1 + i) for i, x in enumerate(xs))


def check_a_ring_with_branches_equals_one_process(comm):
    """Rank 0 feeds rank 1 and keeps a copy. The value goes round, and joins the copy again."""
    np.random.seed(0)
    me, last = comm.rank, comm.size - 1
    layers = [L.Linear(3, 3) for _ in range(comm.size)]
    model = distributed.MultiNodeChainList(comm)
    if me == 0:
        model.add_link(layers[0].copy(), None, [1, 0])
        model.add_link(Adding(), [0, last], None)
    else:
        model.add_link(layers[me].copy(), me - 1, (me + 1) % comm.size)
    model.cleargrads()
    y = model() if me else F.sum(model(X))
    y.backward()

    whole = kusari.Sequential(*layers)
    whole.cleargrads()
    wanted = F.sum(Adding()(layers[0](X), whole(X)))
    wanted.backward()
    same_gradients(model[0], layers[me])
    assert me or y.item() == pytest.approx(wanted.item())


def check_a_star_with_an_unused_input(comm):
    class First(kusari.Link):
        def forward(self, x, *unused):
            return x

    model, own = distributed.MultiNodeChainList(comm), L.Parameter(X)
    if comm.rank:
        model.add_link(own, None, 0)
    else:
        model.add_link(First(), range(1, comm.size))
    model.cleargrads()
    (model() if comm.rank else F.sum(model())).backward()
    if comm.rank:
        assert_array_equal(own.W.grad, np.full_like(X, comm.rank == 1))


def check_bad_plans(comm):
    model = distributed.MultiNodeChainList(comm)
    with pytest.raises(ValueError, match="rank_out"):
        model.add_link(Adding(), None, comm.size)
    model.add_link(Adding(), comm.rank)
    with pytest.raises(ValueError, match="own peer"):
        model()
    with pytest.raises(ValueError, match="own peer"):
        create_multi_node_n_step_rnn(L.NStepGRU(1, 1, 1, 0), comm, comm.rank)


def check_recurrent_states_pass_from_rank_to_rank(comm):
    me, last = comm.rank, comm.size - 1
    for kind in L.NStepLSTM, L.NStepGRU:
        np.random.seed(0)
        rnns = kusari.ChainList(*(kind(2, 3, 2, 0) for _ in range(comm.size)))
        ends = me - 1 if me else None, me + 1 if me < last else None
        model = create_multi_node_n_step_rnn(rnns[me].copy(), comm, *ends)
        *_, ys, delegate = model([X, X[:1]])
        M.pseudo_connect(delegate, F.sum(F.concat(ys, 0)))[0].backward()

        rnns.cleargrads()
        states, loss = [None] * rnns[0].n_cells, 0
        for rnn in rnns:
            *states, ys = rnn(*states, [X, X[:1]])
            loss += F.sum(F.concat(ys, 0))
        loss.backward()
        same_gradients(model, rnns[me])
