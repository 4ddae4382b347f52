import numpy as np
from numpy.testing import assert_allclose

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import Variable, initializers
from kusari.compat import multi_node
from kusari.distributed.links import MultiNodeBatchNormalization, create_mnbn_model

ROWS = [0, 5, 1, 3]  # of each rank, in a job of several


def share(comm):
    rows = ROWS[: comm.size] if comm.size > 1 else [4]
    return sum(rows), slice(sum(rows[: comm.rank]), sum(rows[: comm.rank + 1]))


def run(layer, x, gy, twice=False, **options):
    x = Variable(x)
    layer.cleargrads()
    y = layer(x, **options)
    loss = F.sum(y * gy)
    if twice:
        loss = F.sum(kusari.grad([loss], [x], enable_double_backprop=True)[0] ** 2 * gy)
    loss.backward()
    return y.array, x.grad


def compare(comm, shape, dtype, mean, tolerance, twice=False, finetune=False, **options):
    """The reference is plain batch norm in float64, on the joined batch."""
    total, mine = share(comm)
    x, gy = np.random.RandomState(0).randn(2, total, *shape)
    x, gy = (
        (x + mean + np.arange(total).reshape(-1, *[1] * len(shape))).astype(dtype),
        gy.astype(dtype),
    )
    options |= {"initial_gamma": 1.5, "initial_beta": -1}
    ours = MultiNodeBatchNormalization(shape[0], comm, dtype=dtype, **options)
    plain = L.BatchNormalization(shape[0], dtype="d", **options)
    for _ in range(2):
        found = run(ours, x[mine], gy[mine], twice, finetune=finetune)
        wanted = run(plain, x.astype("d"), gy.astype("d"), twice, finetune=finetune)
    pairs = [(a, b[mine]) for a, b in zip(found, wanted, strict=True)]
    pairs += [(ours.avg_mean, plain.avg_mean), (ours.avg_var, plain.avg_var)]
    for param, reference in zip(ours.params(), plain.params(), strict=True):
        if reference.grad is not None:
            pairs.append((comm.allreduce(param.grad) / 10, reference.grad / 10))
    for a, b in pairs:
        assert a.dtype == dtype
        assert_allclose(a, b, rtol=tolerance, atol=tolerance)
    assert ours.N == plain.N == 2 * finetune


def check_equals_plain_batch_norm_on_the_joined_batch(comm):
    compare(comm, (3,), "f", 0, 1e-5)
    compare(comm, (40, 2, 3), "f", 0, 1e-5, finetune=True)
    compare(comm, (3, 4), "e", 0, 1e-2)
    compare(comm, (3, 4), "d", 0, 1e-10, use_gamma=False, use_beta=False)


def check_large_means(comm):
    compare(comm, (3, 4), "f", 1e4, 2e-3)
    compare(comm, (3, 4), "d", 1e9, 1e-6)


def check_second_derivatives(comm):
    compare(comm, (3, 2), "d", 0, 1e-9, twice=True)


def count_collectives(comm, action):
    ledger = comm._channel.group.watch.ledger
    before = ledger.copy()
    action()
    return sum(n for (_, lane), n in (ledger - before).items() if lane != "collective")


def check_one_collective_each_way(comm):
    layer, x = MultiNodeBatchNormalization(3, comm), np.ones((2, 3), "f")
    run(layer, x, x)
    assert count_collectives(comm, lambda: run(layer, x, x)) == 2


def check_a_batch_that_is_empty_everywhere(comm):
    layer, x = MultiNodeBatchNormalization(3, comm), np.ones((0, 3), "f")
    assert run(layer, x, x, finetune=True)[1].shape == (0, 3)
    assert (layer.N, layer.avg_var.tolist(), layer.gamma.grad.tolist()) == (0, [1] * 3, [0] * 3)


def check_initializers_stay_as_they_were(comm):
    initializer = initializers.Constant(2)
    layer = MultiNodeBatchNormalization(2, comm, dtype="d", initial_gamma=initializer)
    assert initializer.dtype is None
    assert layer.gamma.array.tolist() == [2, 2]


def check_the_running_variance_under_chainers_name(comm):
    x = np.array([[-1], [1]], "f")  # the variance is 1
    old = multi_node.MultiNodeBatchNormalization(1, comm)
    new = multi_node.MultiNodeBatchNormalization(1, comm, initial_avg_var=1)
    old(x), new(x)
    assert_allclose(old.avg_var, 0.1 * 2, 1e-6)
    assert_allclose(new.avg_var, 0.9 + 0.1 * 2 * comm.size / (2 * comm.size - 1), 1e-6)
    converted = multi_node.create_mnbn_model(L.BatchNormalization(1), comm)
    converted(x)
    assert (type(converted), converted.avg_var) == (type(new), new.avg_var)


def check_converted_models(comm):
    class Doubled(L.BatchNormalization):
        def forward(self, x):
            return 2 * super().forward(x)

    total, mine = share(comm)
    plain = kusari.Sequential(
        Doubled(3, initial_beta=1), F.tanh, L.BatchNormalization(axis=0, decay=0.5)
    )
    ours = create_mnbn_model(plain, comm)
    x = np.random.RandomState(0).randn(total, 3).astype("f")
    assert_allclose(ours(x[mine]).array, plain(x).array[mine], atol=1e-4)
    assert type(plain[2]) is L.BatchNormalization
    assert_allclose(ours[2].avg_mean, plain[2].avg_mean, atol=1e-5)
    if comm.rank == 0:
        with kusari.using_config("train", False):
            assert_allclose(ours(x).array, plain(x).array, atol=1e-4)
