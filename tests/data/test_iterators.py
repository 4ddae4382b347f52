import copy
import functools
import operator
import random
import threading

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import iterators, serializers, training
from kusari.datasets import TransformDataset

Threads = functools.partial(iterators.MultithreadIterator, n_threads=2)
Processes = functools.partial(iterators.MultiprocessIterator, n_processes=2, n_prefetch=3)
every_kind = pytest.mark.parametrize(
    "kind", [iterators.SerialIterator, Threads, Processes], ids=["serial", "threads", "processes"]
)


def saved(iterator):
    serializer = serializers.DictionarySerializer()
    serializer.save(iterator)
    return serializer.target


def exhausted(_):
    raise StopIteration


def augment(i):
    return (np.random.randn(3) + random.random()).astype("f"), np.int32(i % 2)


def noisy(i):
    return i, np.random.randn(), random.random()


@every_kind
@pytest.mark.parametrize("batch_size", [1, 3, 5, 12])
def test_batches_are_cut_from_successive_permutations(kind, batch_size):
    stream = np.random.RandomState(0)
    wanted = stream.permutation(5).tolist()
    with kind(range(5), batch_size) as iterator:
        assert iterator.previous_epoch_detail is None
        for start in range(0, 8 * batch_size, batch_size):
            end = start + batch_size
            while len(wanted) <= end:
                wanted += stream.permutation(5).tolist()
            assert iterator.next() == wanted[start:end]
            assert (iterator.epoch, iterator.current_position) == divmod(end, 5)
            assert iterator.is_new_epoch == (end // 5 > start // 5)
            assert iterator.previous_epoch_detail == pytest.approx(start / 5)
            assert np.random.rand() == stream.rand()  # as dropout would draw


@every_kind
def test_one_pass_ends_and_can_be_reset(kind):
    with kind(range(5), 2, repeat=False, shuffle=False) as iterator:
        for _ in range(2):
            assert list(iterator) == [[0, 1], [2, 3], [4]]
            assert iterator.epoch_detail == 1
            iterator.reset()
    assert list(kind([], 2, repeat=False)) == []
    with pytest.raises(ValueError, match="empty"):
        next(kind([], 2))


@every_kind
def test_a_sampler_sets_the_epochs_length_and_may_shuffle_in_place(kind):
    def sampler(order, position):
        order[:] = order[::-1].copy()
        return order[:3]

    with kind(range(5), 2, order_sampler=sampler) as iterator:
        assert [next(iterator) for _ in range(3)] == [[4, 3], [2, 2], [3, 4]]
        assert iterator.epoch == 2


@every_kind
def test_batch_size_may_change_and_copies_go_their_own_way(kind):
    with kind(range(9), 2, shuffle=False) as iterator:
        next(iterator)
        with copy.copy(iterator) as twin:
            iterator.batch_size = 3
            assert next(iterator) == [2, 3, 4]
            assert next(twin) == [2, 3]
        assert next(iterator) == [5, 6, 7]


@every_kind
@pytest.mark.filterwarnings("ignore:The data set draws")
@pytest.mark.parametrize("stop", [0, 2, 3, 7])
@pytest.mark.parametrize("private", [None, np.random.RandomState, np.random.default_rng])
def test_resuming_repeats_batches_augmentation_and_the_main_stream(kind, stop, private):
    def build(seed):
        sampler = iterators.ShuffleOrderSampler(private and private(seed))
        return kind(TransformDataset(range(7), noisy), 3, order_sampler=sampler)

    def run(iterator, steps):
        return [(next(iterator), np.random.rand()) for _ in range(steps)]

    with build(1) as first:
        run(first, stop)
        entries, states = saved(first), (np.random.get_state(), random.getstate())
        wanted = run(first, 6)
    with build(2) as second:
        run(second, 1)
        serializers.NpzDeserializer(entries).load(second)
        np.random.set_state(states[0])
        random.setstate(states[1])
        assert run(second, 6) == wanted


@every_kind
@pytest.mark.parametrize("key", ["order", "_order"])
def test_chainers_entries_load(kind, key):
    entries = {"current_position": 2, "epoch": 1, "is_new_epoch": False, key: [3, 1, 0, 2]}
    entries = {name: np.array(value) for name, value in entries.items()}
    with kind("abcd", 2) as iterator:
        serializers.NpzDeserializer(entries).load(iterator)
        assert (iterator.epoch_detail, iterator.previous_epoch_detail) == (1.5, 1)
        assert next(iterator) == ["a", "c"]


def test_a_position_beyond_the_data_set_is_refused():
    long = iterators.SerialIterator(range(9), 5, shuffle=False)
    next(long)
    with pytest.raises(ValueError, match=r"example 5 .* 3 examples"):
        serializers.NpzDeserializer(saved(long)).load(iterators.SerialIterator("abc", 1, True, 0))


@every_kind
def test_a_data_sets_error_reaches_the_caller_and_the_walk_goes_on(kind):
    with kind(
        TransformDataset([1, 0, 2], functools.partial(operator.floordiv, 2)), 1, shuffle=False
    ) as iterator:
        assert next(iterator) == [2]
        with pytest.raises(ZeroDivisionError):
            next(iterator)
        assert next(iterator) == [1]


@every_kind
def test_a_data_set_cannot_end_the_epoch_by_accident(kind):
    data = TransformDataset([1], exhausted)
    with kind(data, 1) as iterator, pytest.raises(RuntimeError, match="StopIteration"):
        next(iterator)


def test_threads_load_together_and_ahead():
    barrier, ahead = threading.Barrier(2, timeout=20), threading.Event()

    def load(i):
        barrier.wait()
        if i == 3:
            ahead.set()
        return i

    with Threads(TransformDataset(range(4), load), 2, False, False) as iterator:
        assert next(iterator) == [0, 1]
        assert ahead.wait(20)
    assert not [thread for thread in threading.enumerate() if "kusari-data" in thread.name]


def test_threads_give_way_to_a_data_set_that_draws():
    def batches(kind):
        np.random.seed(0)
        random.seed(0)
        return list(kind(TransformDataset(range(9), noisy), 4, repeat=False))

    with pytest.warns(UserWarning, match="MultiprocessIterator"):
        assert batches(Threads) == batches(iterators.SerialIterator)


def test_dali_epochs_follow_the_readers_size():
    class Pipeline:
        batch_size = 2

        def build(self):
            self.outputs = iter("abcdef")

        def epoch_size(self):
            return {"reader": 5}

        def run(self):
            return next(self.outputs)

    iterator = iterators.DaliIterator(Pipeline(), repeat=False)
    seen = [(batch, iterator.epoch_detail) for batch in iterator]
    assert seen == [("a", 0.4), ("b", 0.8), ("c", 1)]


@every_kind
@pytest.mark.filterwarnings("ignore:The data set draws")
def test_a_trainer_with_augmentation_and_dropout_resumes_bit_for_bit(kind, tmp_path):
    def run(seed, snapshot=None):
        np.random.seed(seed)
        random.seed(seed)
        model = L.Classifier(kusari.Sequential(L.Linear(3, 8), F.dropout, L.Linear(8, 2)))
        data = TransformDataset(range(10), augment)
        updater = training.StandardUpdater(kind(data, 3), kusari.optimizers.Adam().setup(model))
        trainer = training.Trainer(updater, (4, "epoch"), out=str(tmp_path))
        trainer.extend(training.extensions.Evaluator(kind(data, 4, False, False), model))
        trainer.extend(log := training.extensions.LogReport(["validation/main/loss"]))
        trainer.extend(training.extensions.snapshot(), trigger=(5, "iteration"))
        if snapshot:
            serializers.load_npz(tmp_path / snapshot, trainer)
        trainer.run()
        losses = [entry["validation/main/loss"] for entry in log.log]
        return losses, [param.array.tolist() for param in model.params()]

    assert run(1) == run(2, "snapshot_iter_5") == run(3, "snapshot_iter_10")
