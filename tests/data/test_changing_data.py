import pytest

from kusari import iterators

pytestmark = pytest.mark.parametrize(
    "make",
    [
        lambda data: iterators.MultiprocessIterator(data, 2, False, False, n_processes=2),
        lambda data: iterators.MultithreadIterator(data, 2, False, False, n_threads=2),
    ],
)


def test_after_reset_the_data_set_is_served_as_it_is_now(make):
    data = [0] * 4
    with make(data) as batches:
        for epoch in 1, 2:
            next(batches)
            data[:] = [epoch] * 4
            batches.reset()
            assert next(batches) == [epoch] * 2


def test_a_data_set_that_is_replaced_or_grows(make):
    with make([0] * 6) as batches:
        next(batches)
        batches.dataset = [1] * 6
        assert next(batches) == [1, 1]
        batches.dataset += [2, 2]
        assert list(batches) == [[1, 1], [2, 2]]
