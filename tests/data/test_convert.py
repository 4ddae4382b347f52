import pickle

import numpy as np
import pytest

import kusari
from kusari.dataset import Converter, concat_examples, converter
from kusari.dataset.convert import _call_converter


def test_examples_are_stacked_field_by_field(rng):
    x, t = rng.randn(4, 2, 3).astype("f"), np.arange(4, dtype="i")
    xs, ts = concat_examples(list(zip(x, t, strict=True)), -1)
    np.testing.assert_array_equal(xs, x, strict=True)
    np.testing.assert_array_equal(ts, t, strict=True)
    named = concat_examples([{"x": row, "n": 1.5} for row in x])
    np.testing.assert_array_equal(named["x"], x, strict=True)
    assert named["n"].tolist() == [1.5] * 4


def test_a_batch_of_one_is_a_copy():
    x = np.zeros(3)
    assert not np.shares_memory(concat_examples([x]), x)


def test_padding_fills_every_axis_and_may_differ_by_field():
    batch = [(np.ones((1, 2), "f"), [1]), (np.ones((2, 1), "f"), [])]
    x, t = concat_examples(batch, padding=(0, -1))
    assert x.dtype == np.float32 and x.tolist() == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]
    assert t.dtype.kind == "i" and t.tolist() == [[1], [-1]]


def test_padding_never_truncates_later_examples():
    assert concat_examples([np.array([1]), np.array([0.5, 2])], padding=0)[1, 0] == 0.5


@pytest.mark.parametrize(
    "batch, error, message",
    [
        ([], ValueError, "empty"),
        ([np.ones(2), np.ones(3)], ValueError, r"\(2,\) and \(3,\).*padding"),
        ([(1,), (1, 2)], ValueError, r"\[1, 2\] fields"),
        ([kusari.Variable(np.ones(2))], TypeError, r"\.array"),
    ],
)
def test_bad_batches_are_explained(batch, error, message):
    with pytest.raises(error, match=message):
        concat_examples(batch)


def test_a_converter_gets_a_device_and_a_plain_function_a_number():
    def device_of(batch, device):
        return device

    cpu = kusari.get_device(-1)
    assert _call_converter(device_of, [], cpu) == -1
    assert _call_converter(device_of, [], None) is None
    assert converter()(device_of)([], device=-1) == cpu
    assert isinstance(concat_examples, Converter)
    assert pickle.loads(pickle.dumps(concat_examples)) is concat_examples
