import numpy as np
import pytest

from kusari import datasets


def test_combinations_index_like_lists():
    assert datasets.TupleDataset("abc", [1, 2, 3])[::-2] == [("c", 3), ("a", 1)]
    assert datasets.DictDataset(x="abc")[1:] == [{"x": "b"}, {"x": "c"}]
    joined = datasets.ConcatenatedDataset("ab", "", "c")
    assert list(joined) == ["a", "b", "c"] and joined[-1] == "c"
    assert datasets.TransformDataset("abc", str.upper)[np.array([2, 0])] == ["C", "A"]
    with pytest.raises(ValueError, match="0: 3, 1: 2"):
        datasets.TupleDataset("abc", "ab")


def test_seeded_splits_follow_numpys_permutation():
    order = np.random.RandomState(1).permutation(7).tolist()
    first, second = datasets.split_dataset_random(range(7), 3, seed=1)
    assert (first[:], second[:]) == (order[:3], order[3:])
    parts = datasets.split_dataset_n_random(range(7), 3, seed=1)
    assert [part[:] for part in parts] == [order[:2], order[2:4], order[4:6]]


def test_folds_are_chainers():
    folds = datasets.get_cross_validation_datasets(range(7), 3)
    assert [(train[:], valid[:]) for train, valid in folds] == [
        ([0, 1, 2, 3], [4, 5, 6]),
        ([4, 5, 6, 0, 1], [2, 3]),
        ([2, 3, 4, 5, 6], [0, 1]),
    ]


@pytest.mark.parametrize("at, error", [(-1, ValueError), (4, ValueError), (1.5, TypeError)])
def test_a_bad_split_is_refused(at, error):
    with pytest.raises(error, match=str(at)):
        datasets.split_dataset("abc", at)
