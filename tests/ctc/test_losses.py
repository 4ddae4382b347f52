import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari import ctc
from kusari.utils.type_check import InvalidType
from tests.ctc.enumeration import loss_and_grad, random_case

ctc_loss = F.connectionist_temporal_classification


def through_labels(x, texts, grams, frames):
    table, lengths = grams.table(texts)
    table[np.arange(table.shape[1]) >= lengths[:, None]] = 999
    if table.shape[2] == 1:
        return ctc_loss(x, table[..., 0], grams.blank, frames, lengths, "no")
    return F.gram_ctc(
        F.separate(x), table[..., 0], table[..., 1], grams.blank, frames, lengths, "no"
    )


def through_text(x, texts, grams, frames):
    return ctc.gram_ctc_loss(x, texts, grams, frames, "no")


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    ("longest", "loss_of"),
    [
        (1, through_labels),
        (2, through_labels),
        (1, through_text),
        (3, through_text),
        (4, through_text),
    ],
)
def test_loss_and_gradient_match_all_paths(longest, loss_of, seed):
    logits, frames, texts, grams = random_case(seed, longest)
    weights, wanted, wanted_grad = np.array([1, -2, 0.5]), np.zeros(3), np.zeros_like(logits)
    for b, n in enumerate(frames):
        wanted[b], wanted_grad[:n, b] = loss_and_grad(logits[:n, b], grams, texts[b])
    for dtype, tolerance in (("float64", 1e-10), ("float32", 2e-5)):
        x = kusari.Variable(logits.astype(dtype))
        loss = loss_of(x, texts, grams, frames)
        (grad,) = kusari.grad([loss], [x], [weights.astype(dtype)])
        assert loss.dtype == grad.dtype == dtype
        np.testing.assert_allclose(loss.array, wanted, tolerance, tolerance)
        np.testing.assert_allclose(grad.array, wanted_grad * weights[:, None], 0, tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_confident_mistakes_cost_what_they_should(dtype):
    x = kusari.Variable(np.tile(np.array([200, 0, -np.inf], dtype), (1, 2, 1)))
    loss = ctc_loss(x, [[1], [2]], 0, reduce="no")
    assert loss.array.tolist() == pytest.approx([200, 1e10])
    np.testing.assert_allclose(kusari.grad([loss], [x])[0].array, [[[1, -1, 0], [0, 0, 0]]])


def test_long_unlikely_input_keeps_its_digits_in_float32(rng):
    logits, labels = rng.randn(1500, 1, 9).astype(np.float32) * 6, rng.randint(1, 9, (1, 300))
    results = []
    for dtype in ("float32", "float64"):
        x = kusari.Variable(logits.astype(dtype))
        loss = ctc_loss(x, labels, 0)
        results.append((loss.array, kusari.grad([loss], [x])[0].array))
    np.testing.assert_allclose(results[0][0], results[1][0], 1e-6)
    np.testing.assert_allclose(results[0][1], results[1][1], 0, 5e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_impossible_samples_can_be_zeroed(dtype):
    x, labels = np.zeros((2, 2, 3), dtype), [[1, 1], [1, 2]]
    assert float(ctc_loss(x, labels, 0).array) >= 1e9
    loss = ctc_loss(x, labels, 0, zero_infinity=True)
    assert loss.dtype == dtype and loss.array == pytest.approx(np.log(9) / 2, 1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_broken_frame_spoils_its_own_sample_alone(value, dtype):
    x = kusari.Variable(np.zeros((3, 2, 4), dtype))
    x.array[1, 0, 3] = value
    loss = ctc_loss(x, [[1], [1]], 0, reduce="no", zero_infinity=True)
    (grad,) = kusari.grad([loss], [x])
    assert np.isnan(loss.array).tolist() == [True, False]
    assert np.isnan(grad.array).any((0, 2)).tolist() == [True, False]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nothing_at_all(dtype):
    x = kusari.Variable(np.zeros((2, 2, 3), dtype))
    assert ctc_loss(x, [[], []], 0).array == pytest.approx(np.log(9))
    assert ctc_loss(x, [[1], [1]], 0, [0, 0], [0, 1], "no").array.tolist() == [0, 1e10]
    for empty in (ctc_loss(x[:, :0], np.ones((0, 2), int), 0), ctc_loss(x[:0], [[], []], 0)):
        assert empty.array == 0 and not kusari.grad([empty], [x])[0].array.any()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_any_integer_type(dtype):
    x, labels = np.zeros((200, 1, 300), np.float32), np.array([[1, np.iinfo(dtype).max]], dtype)
    loss = F.gram_ctc(x, labels, labels, 299, np.array([2], dtype), np.array([1], dtype))
    assert loss.array == pytest.approx(np.log(300**2 / 3))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"t": [[1, 2], [1, 37]]}, ValueError, "sample 1 holds 37 at position 1"),
        ({"t": [[1, 2], [2**32 + 1, 1]]}, ValueError, "sample 1 holds 4294967297"),
        ({"t": [[1, -1], [1, 1]]}, ValueError, "sample 0 holds -1"),
        ({"t": [[1, 2], [0, 1]]}, ValueError, "sample 1 holds 0 .* the blank"),
        ({"t": [[1.0], [2.0]]}, InvalidType, "integers"),
        ({"t": [[1]] * 3}, InvalidType, "has 3 samples"),
        ({"blank_symbol": 4}, ValueError, "blank_symbol is 4"),
        ({"blank_symbol": 0.0}, TypeError, "integer"),
        ({"input_length": [3, 37]}, ValueError, "input_length of sample 1 is 37"),
        ({"label_length": [-1, 1]}, ValueError, "label_length of sample 0 is -1"),
        ({"label_length": [1, 3]}, ValueError, "label_length of sample 1 is 3"),
        ({"x": np.zeros((3, 4))}, InvalidType, "time, batch, symbols"),
        ({"reduce": "sum"}, ValueError, "'mean', 'no'"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        ctc_loss(**{"x": np.zeros((3, 2, 4)), "t": [[1, 2], [2, 1]], "blank_symbol": 0} | change)


@pytest.mark.parametrize("bigram", [0, -2, 4])
def test_bad_bigram_is_named(bigram):
    with pytest.raises(ValueError, match=f"label_bigram of sample 0 holds {bigram} at position 1"):
        F.gram_ctc(np.zeros((3, 1, 4)), [[1, 2]], [[-1, bigram]], 0)


def test_backward_repeats_and_a_second_derivative_is_refused(rng):
    x = kusari.Variable(rng.randn(4, 2, 3).astype(np.float32))
    loss = ctc_loss(x, [[1], [2]], 0)
    (first,) = kusari.grad([loss], [x])
    wanted = first.array.copy()
    first.array[...] = 0
    (again,) = kusari.grad([loss], [x], enable_double_backprop=True)
    np.testing.assert_array_equal(again.array, wanted)
    with pytest.raises(NotImplementedError, match="second derivative"):
        kusari.grad([again], [x])
