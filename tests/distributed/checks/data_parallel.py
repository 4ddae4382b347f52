import io
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import distributed, optimizer_hooks, optimizers, training
from kusari.distributed import extensions, gradients
from kusari.distributed.links import create_mnbn_model
from kusari.iterators import SerialIterator
from kusari.serializers import load_npz, save_npz
from kusari.training.extensions import Evaluator, snapshot
from kusari.utils.files import DamagedFileError
from tests.distributed.checks.batch_norm import count_collectives

IMAGES = np.random.RandomState(1).randn(6, 12, 2, 4, 4).astype("f")  # 6 batches of 12
LABELS = np.random.RandomState(2).randint(3, size=(6, 12), dtype="i")


def network(seed):
    np.random.seed(seed)
    layers = L.Convolution2D(2, 3, 3, nobias=True), L.BatchNormalization(3), F.tanh, L.Linear(3)
    return L.Classifier(kusari.Sequential(*layers))


def momentum(model, comm=None, **options):
    optimizer = optimizers.MomentumSGD(0.1)
    if comm is not None:
        optimizer = distributed.create_multi_node_optimizer(optimizer, comm, **options)
    optimizer.setup(model).add_hook(optimizer_hooks.GradientClipping(1))
    return optimizer


def train(optimizer, comm, steps):
    mine = slice(comm.rank, None, comm.size)
    for step in steps:
        optimizer.update(optimizer.target, IMAGES[step, mine], LABELS[step, mine])


def weights(model):
    return np.concatenate([param.array.ravel() for param in model.params()])


def check_training_equals_one_process_on_the_joined_batch(comm):
    for double_buffering in False, True:
        model = create_mnbn_model(network(comm.rank), comm)
        optimizer = momentum(model, comm, double_buffering=double_buffering)
        optimizer.lr = 0.05
        train(optimizer, comm, range(6))

        alone = network(0)
        plain, late = momentum(alone), None
        plain.lr = 0.05
        for x, t in zip(IMAGES[1:], LABELS[1:], strict=True):  # the first update only broadcasts
            alone.cleargrads()
            alone(x, t).backward()
            if double_buffering:
                grads, late = late, [param.grad for param in alone.params()]
                if grads is None:
                    continue
                for param, grad in zip(alone.params(), grads, strict=True):
                    param.grad = grad
            plain.update()
        assert optimizer.t == plain.t == 5 - double_buffering
        assert_allclose(weights(model), weights(alone), atol=1e-5)
        assert_array_equal(weights(model), comm.bcast(weights(model)))


def check_a_step_takes_five_collectives(comm):
    optimizer = momentum(network(0), comm)
    train(optimizer, comm, range(2))
    assert count_collectives(comm, lambda: train(optimizer, comm, [2])) == 5


def check_a_resumed_optimizer_loses_no_step(comm):
    for double_buffering, stop in (False, 1), (True, 3):
        whole, resumed = (
            momentum(network(seed), comm, double_buffering=double_buffering) for seed in (0, 1)
        )
        train(whole, comm, range(stop))
        for source, target in (whole.target, resumed.target), (whole, resumed):
            save_npz(file := io.BytesIO(), source)
            load_npz(io.BytesIO(file.getvalue()), target)
        for optimizer in whole, resumed:
            train(optimizer, comm, range(stop, 5))
        assert_array_equal(weights(resumed.target), weights(whole.target))


def check_state_that_only_rank_0_has_reaches_the_others(comm):
    optimizer = momentum(model := network(comm.rank), comm)
    if comm.rank == 0:
        optimizer.actual_optimizer.update(model, IMAGES[0], LABELS[0])
    train(optimizer, comm, range(3))
    assert optimizer.t == 3
    assert_array_equal(weights(model), comm.bcast(weights(model)))


def check_missing_gradients_loss_scales_and_many_buffers(comm):
    model = kusari.ChainList(*(L.Parameter(np.zeros(3, dtype)) for dtype in "feff"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gradients, "_BUFFER_BYTES", 20)
        model.cleargrads()
        if comm.rank == 0:
            model[0].W.grad = np.full(3, comm.size, "f")
        model[1].W.grad = np.full(3, 48000, "e")  # a sum would overflow
        model[2].W.grad = np.full(6, 2 * comm.rank, "f")[::2]
        comm.multi_node_mean_grad(model)
    for link, mean in zip(model[:3], (1, 48000, comm.size - 1), strict=True):
        assert_allclose(link.W.grad, np.full(3, mean, link.W.dtype), rtol=1e-6, strict=True)
    assert model[3].W.grad is None

    optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(1), comm).setup(model)
    optimizer.set_loss_scale(64)
    for _ in range(2):
        optimizer.update(lambda: F.sum(model[2 if comm.rank else 0].W))
    assert_allclose(model[0].W.array, -1 / comm.size, rtol=1e-6)
    assert_allclose(model[2].W.array, 1 / comm.size - 1, rtol=1e-6)


def check_evaluators(comm):
    class Reporting(kusari.Link):
        def forward(self, x):
            kusari.report({"mean": x.mean()}, self)
            return x.tolist()

    def share():  # one rank of four gets nothing
        part = distributed.scatter_dataset([1.0, 2.0, 6.0], comm, force_equal_length=False)
        return SerialIterator(part, 1, repeat=False, shuffle=False)

    weighted = Evaluator(share(), Reporting(), weight_by_batch_size=True)
    assert distributed.create_multi_node_evaluator(weighted, comm)() == {"main/mean": 3}

    class Collecting(extensions.GenericMultiNodeEvaluator):
        def aggregate(self, results):
            return sorted(results)

    assert Collecting(comm, share(), Reporting())() == (None if comm.rank else [[1], [2], [6]])


def trainer_for(comm, stop_trigger, out="out"):
    examples = list(zip(IMAGES[comm.rank], LABELS[comm.rank], strict=True))
    optimizer = momentum(network(comm.rank), comm)
    updater = training.StandardUpdater(SerialIterator(examples, 4, shuffle=False), optimizer)
    return training.Trainer(updater, stop_trigger, out)


def check_means_of_statistics_and_observations(comm):
    layer = L.BatchNormalization(2, initial_avg_mean=2 * comm.rank)
    extensions.AllreducePersistent(layer, comm)()
    assert (layer.avg_mean.tolist(), layer.avg_var.tolist()) == ([comm.size - 1] * 2, [1, 1])

    # Rank 0 alone sees an improvement, and must stop with the others.
    stop = extensions.MultiNodeEarlyStoppingTrigger(
        comm, monitor="x", patience=2, check_trigger=(1, "iteration")
    )
    trainer = trainer_for(comm, stop)
    slope = 1 if comm.rank else 1 - comm.size
    trainer.extend(lambda t: kusari.report({"x": slope * t.updater.iteration}), priority=300)
    trainer.extend(extensions.ObservationAggregator(comm, "x", "mean"))
    trainer.run()
    assert (trainer.updater.iteration, trainer.observation["mean"]) == (3, 0)


def check_one_snapshot_for_all_replicas(comm):
    finals = []
    for stops in [5], [2, 5]:
        for stop in stops:
            trainer = trainer_for(comm, (stop, "iteration"), f"shared{len(stops)}")
            saver = extensions.multi_node_snapshot(comm, snapshot(autoload=True), [])
            trainer.extend(saver, trigger=(2, "iteration"))
            trainer.run()
        finals.append(weights(trainer.updater.get_optimizer("main").target))
    assert_array_equal(*finals)
    assert sorted(os.listdir("shared2")) == ["snapshot_iter_2", "snapshot_iter_4"]


def check_checkpoints(comm):
    folder, last = Path(f"disk{comm.rank}"), comm.rank == comm.size - 1
    link = L.Parameter(np.zeros(1))

    def checkpointer(comm=comm):
        return distributed.create_multi_node_checkpointer("job", comm, 3, 2, folder)

    def steps():
        return sorted(int(file.suffix[1:]) for file in folder.iterdir())

    first = checkpointer()
    assert first.maybe_load(link) is None
    for step in range(5, 12):
        link.W.array[:] = 100 * comm.rank + step
        first.save(link, step)
    assert steps() == [8, 9, 10, 11]
    if comm.size > 1:
        alone = comm.split(comm.rank, 0)
        if comm.rank == 0:
            with pytest.raises(ValueError, match=f"of {comm.size} ranks"):
                checkpointer(alone).maybe_load(link)
    if last:
        (folder / f"job.{comm.rank}.11").unlink()
    if comm.rank == 0:
        (folder / "job.0.10").write_bytes(b"PK")
    second = checkpointer()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *args, **kwargs: None)
        assert second.maybe_load(link) == 9
    assert (link.W.array[0], steps()) == (100 * comm.rank + 9, [8, 9, 10, 11][: 4 - last])

    if comm.size > 1:
        lost = distributed.create_multi_node_checkpointer(
            "job", comm, path="new" if last else folder
        )
        with pytest.raises(DamagedFileError, match="every rank"):
            lost.maybe_load(link)
    second.finalize()
    assert steps() == []


def saved_twice(comm, name):
    """Return a link, saved with the values 1 and 2, and a maker of checkpointers for it."""
    link = L.Parameter(np.zeros(1))

    def checkpointer():
        return distributed.create_multi_node_checkpointer(name, comm, path=f"{name}{comm.rank}")

    first = checkpointer()
    for step in 1, 2:
        link.W.array[:] = step
        first.save(link, step)
    return link, checkpointer


def check_a_passing_failure_costs_no_checkpoint(comm):
    link, checkpointer = saved_twice(comm, "short")
    read_array = np.lib.format.read_array

    def fail_on_weights(*args, **kwargs):
        if (array := read_array(*args, **kwargs)).ndim:
            raise MemoryError
        return array

    with pytest.MonkeyPatch.context() as patch:
        if comm.rank == 0:
            patch.setattr(np.lib.format, "read_array", fail_on_weights)
        with pytest.raises(distributed.CommunicationError if comm.rank else MemoryError):
            checkpointer().maybe_load(link)
    assert checkpointer().maybe_load(link) == 2


def check_steps_of_two_runs_do_not_pair_up(comm):
    link, checkpointer = saved_twice(comm, "mixed")
    file = Path(f"mixed{comm.rank}/mixed.{comm.rank}.2")
    of_the_first_run = file.read_bytes()
    checkpointer().save(link, 2)
    if comm.rank == 1:  # as if the second run had been killed before this rank wrote
        file.write_bytes(of_the_first_run)
    third = checkpointer()
    assert third.maybe_load(link) == link.W.array[0] == (1 if comm.size > 1 else 2)
    assert file.exists()
    third.save(link, 3)
    assert file.exists() == (comm.size == 1)


def check_a_checkpoint_that_one_rank_lacks_is_kept(comm):
    link = L.Parameter(np.zeros(1))
    distributed.create_multi_node_checkpointer("only", comm, path="only").save(link, 7)
    elsewhere = "unmounted" if comm.rank else "only"
    found = distributed.create_multi_node_checkpointer("only", comm, path=elsewhere).maybe_load(
        link
    )
    assert found == (None if comm.size > 1 else 7)
    assert os.path.exists(f"only/only.{comm.rank}.7")


def check_checkpoints_that_name_no_run_load(comm):
    os.makedirs("older", exist_ok=True)
    np.savez(f"older/older.{comm.rank}.npz", W=[4.0], **{"checkpointer/ranks": comm.size})
    os.rename(f"older/older.{comm.rank}.npz", f"older/older.{comm.rank}.4")
    link = L.Parameter(np.zeros(1))
    checkpointer = distributed.create_multi_node_checkpointer("older", comm, path="older")
    assert checkpointer.maybe_load(link) == link.W.array[0] == 4


def check_checkpoints_outlive_a_failure(comm):
    def fail(trainer):
        raise KeyboardInterrupt

    trainer = trainer_for(comm, (3, "iteration"), "failed")
    trainer.extend(distributed.create_multi_node_checkpointer("job", comm))
    trainer.extend(fail, trigger=(2, "iteration"))
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    assert os.path.exists(f"failed/job.{comm.rank}.2")
