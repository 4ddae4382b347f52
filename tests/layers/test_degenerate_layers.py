"""Layers that are given nothing to work on say so, and their neighbours do not."""

import itertools
import warnings

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.serializers import NpzDeserializer


def warnings_of(call, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = call(*args, **kwargs)
    caught = [w for w in caught if w.category is UserWarning]
    assert all(w.filename == __file__ for w in caught)
    return y, " ".join(str(w.message) for w in caught)


def test_max_pooling_warns_exactly_when_a_window_is_empty():
    for size, ksize, stride, pad in itertools.product((3, 4, 7), (1, 2, 3), (1, 2, 3), (0, 1, 2)):
        x = np.ones((1, 1, size), np.float32)
        y, message = warnings_of(F.max_pooling_1d, x, ksize, stride, pad)
        assert bool(message) == np.isinf(y.array).any()
        assert ("cover_all=False" in message) == (bool(message) and pad < ksize)


def test_a_mean_of_only_padding_warns():
    x = np.ones((1, 1, 4), np.float32)
    assert "NaN" in warnings_of(F.average_pooling_1d, x, 2, 2, 2, pad_value=None)[1]
    assert not warnings_of(F.average_pooling_1d, x, 2, 2, 2)[1]


@pytest.mark.parametrize("pool", [F.roi_max_pooling_2d, F.roi_max_align_2d])
@pytest.mark.parametrize("edge", [4, 16])
def test_bins_outside_the_image_warn(pool, edge):
    box = np.array([[0.0, 0, edge, edge]])
    y, message = warnings_of(pool, np.ones((1, 1, 4, 4)), box, np.int32([0]), 2, 1.0)
    assert bool(message) == np.isinf(y.array).any() == (edge > 4)


@pytest.mark.parametrize(
    "make, lone, enough",
    [
        (lambda: L.GroupNormalization(4), (3, 4, 1, 1), (1, 4, 2)),
        (lambda: L.GroupNormalization(4), (3, 4), (1, 8)),
        (L.LayerNormalization, (3, 1), (1, 2)),
        (lambda: L.DecorrelatedBatchNormalization(4, 2), (1, 4), (1, 4, 5)),
    ],
)
def test_statistics_of_one_value_warn(make, lone, enough):
    assert "one value" in warnings_of(make(), np.ones(lone, np.float32))[1]
    assert not warnings_of(make(), np.ones(enough, np.float32))[1]


@pytest.mark.parametrize(
    "setting, dtype", [("float16", "float16"), ("float64", "float64"), (kusari.mixed16, "float32")]
)
def test_lazy_group_normalization_keeps_its_dtype(setting, dtype):
    with kusari.using_config("dtype", setting):
        link = L.GroupNormalization(2, initial_beta=np.arange(4))
    link(np.ones((1, 4), np.float16))
    assert link.gamma.dtype == link.beta.dtype == dtype


@pytest.mark.parametrize("groups", [1, 3])
def test_statistics_shared_by_all_groups_load(groups):
    old = {"avg_mean": np.float32([1, 2]), "avg_projection": np.float32([[2, 1], [1, 3]]), "N": 5}
    link = L.DecorrelatedBatchNormalization(2 * groups, groups)
    _, message = warnings_of(NpzDeserializer(old).load, link)
    assert bool(message) == (groups > 1) and link.N == 5
    with kusari.using_config("train", False):
        assert link(np.full((1, 2 * groups), 2, np.float32)).array.tolist() == [[2, 1] * groups]

    wider = L.DecorrelatedBatchNormalization(3 * groups, groups)
    with pytest.raises(ValueError, match="shape"):
        NpzDeserializer(old).load(wider)
    assert wider.avg_mean.shape == (groups, 3) and wider.N == 0
