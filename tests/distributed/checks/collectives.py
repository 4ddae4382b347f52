import copy
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kusari.functions as F
from kusari import Variable, distributed
from kusari.distributed import functions as M
from kusari.distributed.iterators import create_multi_node_iterator, create_synchronized_iterator
from kusari.iterators import SerialIterator
from kusari.serializers import load_npz, save_npz


def same(found, wanted):
    assert found.flags.writeable
    assert_array_equal(found, wanted, strict=True)


def awkward(rank, other=0, dtype="f"):
    """An array that is not contiguous or writable, and whose shape depends on the ranks."""
    values = np.arange(rank * (other + 2) * 6).reshape(3, -1, 2) + 10 * rank + other
    array = values.astype(dtype).transpose(1, 2, 0)[:, ::-1]
    array.flags.writeable = False
    return array


def check_array_collectives(comm):
    ranks, me, root = range(comm.size), comm.rank, comm.size - 1
    for dtype in "e", "f", "d", "i", "?":
        for rank, found in zip(ranks, comm.allgather(awkward(me, 0, dtype)), strict=True):
            same(found, awkward(rank, 0, dtype))
    gathered = comm.gather(awkward(me), root)
    assert (gathered is None) == (me != root)
    for rank, found in enumerate(gathered or ()):
        same(found, awkward(rank))
    for rank, found in enumerate(comm.alltoall([awkward(me, to) for to in ranks])):
        same(found, awkward(rank, me))
    same(comm.scatter([awkward(r) for r in ranks] if me == root else None, root), awkward(me))
    same(comm.scatter(np.arange(comm.size)), np.array(me))
    assert_array_equal(comm.bcast(awkward(3) if me == root else None, root), awkward(3))
    for dtype in "e", "f", "d", "i", ">f4":
        same(comm.allreduce(awkward(2, 0, dtype)), (awkward(2) * comm.size).astype(dtype))
    same(comm.allreduce(np.float32(me)), np.array(sum(ranks), "f"))
    same(comm.allreduce(np.zeros((0, 2))), np.zeros((0, 2)))


def check_object_collectives(comm):
    everyone = list(range(comm.size))
    assert comm.allreduce_obj([comm.rank]) == everyone
    assert comm.gather_obj(comm.rank) == (None if comm.rank else everyone)
    text = "long" * 100
    assert comm.bcast_obj(text * (comm.rank == everyone[-1]), 128, everyone[-1]) == text


def check_layout_of_ranks(comm):
    assert (comm.intra_rank, comm.intra_size) == (comm.rank, comm.size)
    assert (comm.inter_rank, comm.inter_size) == (0, 1)
    half = comm.split(comm.rank % 2, -comm.rank)
    assert half.allreduce_obj([comm.rank]) == list(range(comm.rank % 2, comm.size, 2))[::-1]
    assert copy.deepcopy([comm])[0] is comm
    with half.config_scope():
        half.colour = "red"
    assert half.get_config() == {"batched_copy": True, "colour": "red"}


def check_bad_arguments(comm):
    x = np.ones(2)
    for peer in comm.rank, comm.size, -1, 0.5:
        for call in comm.send, comm.send_obj, lambda x, peer: M.send(x, comm, peer):
            with pytest.raises(ValueError, match="peer"):
                call(x, peer)
        for call in comm.recv, lambda peer: M.recv(comm, peer):
            with pytest.raises(ValueError, match="peer"):
                call(peer)
    with pytest.raises(ValueError, match="root"):
        M.bcast(comm, x, comm.size)
    with pytest.raises(ValueError, match="for each of"):
        M.alltoall(comm, [x] * (comm.size + 1))
    with pytest.raises(TypeError, match="_obj"):
        comm.allgather("text")
    with pytest.raises(TypeError, match="no gradient to start from"):
        M.allgather(comm, Variable(x))[0].backward()
    with pytest.raises(ValueError, match="naive"):
        distributed.create_communicator("fast")
    with pytest.raises(ValueError, match="seconds"):
        distributed.create_communicator(timeout="soon")


def check_gradients_of_collectives(comm):
    """Rank r weighs what it receives from rank s by `weight(r, s)`."""
    ranks, me, root = range(comm.size), comm.rank, comm.size - 1

    def weight(receiver, sender):
        return 1.0 + 10 * receiver + sender

    def backward(ys, senders):
        sum(F.sum(y.T) * weight(me, s) for y, s in zip(ys, senders, strict=True)).backward()

    def expect(x, value):
        assert_allclose(x.grad, np.full(x.shape, value, "f"), strict=True)

    x = Variable(awkward(me + 1))
    backward(M.allgather(comm, x), ranks)
    expect(x, sum(weight(r, me) for r in ranks))

    xs = [Variable(awkward(me + 1, to)) for to in ranks]
    backward(M.alltoall(comm, xs)[:1], [0])  # the other outputs go unused
    for to in ranks:
        expect(xs[to], weight(to, 0) * (me == 0))

    x = Variable(awkward(1))
    backward([M.bcast(comm, x if me == root else None, root)], [root])
    if me == root:
        expect(x, sum(weight(r, root) for r in ranks))

    x = Variable(awkward(me + 1))
    gathered = M.gather(comm, x, root)
    backward(gathered, ranks) if me == root else gathered.backward()
    expect(x, weight(root, me))

    xs = [Variable(awkward(to + 1)) for to in ranks]
    backward([M.scatter(comm, xs if me == root else None, root)], [root])
    for to in ranks if me == root else ():
        expect(xs[to], weight(to, root))

    assert not M.allgather(comm, np.ones(1))[0].requires_grad


def check_shares_of_a_data_set(comm):
    data, root = list(range(7)), comm.size - 1
    for equal in True, False:
        mine = distributed.scatter_dataset(
            data if comm.rank == root else None, comm, root, True, 3, 16, force_equal_length=equal
        )
        start, end = distributed.scatter_index(7, comm, force_equal_length=equal)
        assert mine[:] == np.random.RandomState(3).permutation(7)[start:end].tolist()
        joined = sorted(comm.allreduce_obj(mine[:]))
        assert (sorted(set(joined)) if equal else joined) == data
        assert not equal or len(joined) == len(mine) * comm.size
    with pytest.raises(ValueError, match="None on rank 0"):
        distributed.scatter_dataset(None, comm)


def check_iterators(comm):
    root = comm.size - 1

    def shared(repeat):
        actual = SerialIterator("abcde", 2, repeat, False) if comm.rank == root else None
        return create_multi_node_iterator(actual, comm, root)

    once = shared(False)
    for _ in range(2):
        assert list(once) == [["a", "b"], ["c", "d"], ["e"]]
        assert (once.epoch, once.is_new_epoch, once.repeat) == (1, True, False)
        once.reset()
    first, second, file = shared(True), shared(True), io.BytesIO()
    first.next(), first.next()
    save_npz(file, first)
    load_npz(io.BytesIO(comm.bcast_obj(file.getvalue(), root=root)), second)
    assert (second.epoch_detail, second.previous_epoch_detail) == (0.8, 0.4)
    assert (second.next(), second.epoch, second.is_new_epoch) == (["e", "a"], 1, True)

    np.random.seed(comm.rank)
    synchronized = create_synchronized_iterator(SerialIterator(range(7), 4), comm)
    # Chainer's order, from these seeds.
    assert synchronized.next() + synchronized.next() == [6, 2, 5, 3, 0, 1, 4, 1]
