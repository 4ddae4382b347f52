import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.kernels import native

PRESENT = np.array([[1, 1, 1, 0], [1, 1, 0, 0]], bool)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mask", [PRESENT[:, None], np.where(PRESENT[:, None], 0, -np.inf)])
def test_hidden_keys_never_matter(mask, dtype, rng):
    def run(filling):
        q, k, v = (kusari.Variable(x.astype(dtype)) for x in arrays)
        k.array[~PRESENT] = v.array[~PRESENT] = filling
        y = F.scaled_dot_product_attention(q, k, v, mask)
        return [x.array for x in (y, *kusari.grad([y * y], [q, k, v]))]

    arrays = rng.randn(3, 2, 4, 5)
    for got, wanted in zip(run(np.nan), run(1.0), strict=True):
        np.testing.assert_allclose(got, wanted, equal_nan=False)


def test_float16_scores_do_not_overflow():
    x = np.array([[300, 300], [-300, 300]], np.float16)
    y = F.scaled_dot_product_attention(x, x, x, scale=1)
    assert y.dtype == np.float16
    np.testing.assert_array_equal(y.array, x)


def test_dropout_acts_on_the_weights_in_training_only():
    arguments = np.zeros((9, 1)), np.zeros((4, 1)), np.eye(4)
    assert {*F.scaled_dot_product_attention(*arguments, dropout_ratio=0.5).array.flat} == {0, 0.5}
    with kusari.using_config("train", False):
        assert (F.scaled_dot_product_attention(*arguments, dropout_ratio=0.5).array == 0.25).all()


def test_the_link_is_its_heads_side_by_side(rng):
    link = L.MultiHeadAttention(6, 2, key_size=4, value_size=5)
    for parameter in link.params():
        parameter.array[...] = rng.randn(*parameter.shape) / 2
    inputs = [rng.randn(2, *shape).astype(np.float32) for shape in [(3, 6), (4, 4), (4, 5)]]
    offsets = rng.randn(2, 3, 4).astype(np.float32)

    def affine(layer, x):
        return x @ layer.W.array.T + layer.b.array

    q, k, v = map(affine, (link.query, link.key, link.value), inputs)
    hidden = np.where(PRESENT[:, None], offsets, -np.inf)
    heads = [
        softmax(q[..., part] @ k[..., part].mT / np.sqrt(3) + hidden, -1) @ v[..., part]
        for part in (slice(3), slice(3, 6))
    ]
    y = link(*inputs, mask=offsets, key_mask=PRESENT)
    np.testing.assert_allclose(y.array, affine(link.output, np.concatenate(heads, -1)), atol=1e-5)


def test_padding_reaches_neither_results_nor_gradients_of_the_link(rng):
    link, x = L.MultiHeadAttention(4, 2), rng.randn(2, 4, 4).astype(np.float32)
    x[~PRESENT] = np.nan
    link.cleargrads()
    y = link(x, key_mask=PRESENT, mask=np.ones((4, 4), bool))
    F.sum(y[PRESENT]).backward()
    np.testing.assert_allclose(y.array[1, :2], link(x[1:, :2]).array[0], atol=1e-6, equal_nan=False)
    assert all(np.isfinite(parameter.grad).all() for parameter in link.params())


def test_decoding_step_by_step_equals_one_causal_call(rng):
    link, x = L.MultiHeadAttention(4, 2), rng.randn(2, 5, 4).astype(np.float32)
    steps = [link(x[:, t : t + 1], x[:, : t + 1], causal=True) for t in range(5)]
    np.testing.assert_allclose(F.concat(steps).array, link(x, causal=True).array, atol=1e-6)


def test_heads_must_divide_the_size():
    with pytest.raises(ValueError, match="n_heads=4"):
        L.MultiHeadAttention(6, 4)


@pytest.mark.parametrize("padding", [0.5, np.nan, np.inf])
def test_a_copy_of_the_query_is_as_good_a_key(padding, rng):
    link, x = L.MultiHeadAttention(4, 2), rng.randn(2, 4, 4).astype(np.float32)
    x[~PRESENT] = padding
    wanted = link(x, key_mask=PRESENT).array
    for key in x, x.copy():
        link.cleargrads()
        y = link(x, key, key.copy(), key_mask=PRESENT)
        np.testing.assert_array_equal(y.array, wanted)
        F.sum(y[PRESENT]).backward()
        assert all(np.isfinite(parameter.grad).all() for parameter in link.params())


def test_the_key_mask_leaves_the_queries_of_another_sequence_alone(rng):
    link, (query, key) = L.MultiHeadAttention(4, 2), rng.randn(2, 2, 4, 4).astype(np.float32)
    key[~PRESENT] = np.nan
    y = link(query, key, key_mask=PRESENT)
    np.testing.assert_allclose(y.array[1:], link(query[1:], key[1:, :2]).array, atol=1e-6)


def attended(arrays, dtype, mask, order=1, **options):
    """Return the result, its derivatives up to `order`, and the next random number."""
    np.random.seed(1)
    inputs = [kusari.Variable(x.astype(dtype)) for x in arrays]
    found = [F.scaled_dot_product_attention(*inputs, mask, **options)]
    for left in reversed(range(order)):
        found += kusari.grad([F.sin(found[-1])], inputs, enable_double_backprop=left > 0)
    return [*(x.array for x in found), np.random.rand()]


@pytest.mark.parametrize("order, ratio", [(1, 0), (1, 0.3), (2, 0), (2, 0.3)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("queries, keys", [(70, 100), (100, 70)])
def test_the_float32_kernel_equals_the_float64_formula(queries, keys, causal, order, ratio, rng):
    arrays = rng.randn(2, 3, queries, 8), rng.randn(2, 1, keys, 8), rng.randn(2, 1, keys, 5)
    for shape in None, (2, 1, 1, keys), (queries, keys), (queries, 1):
        mask = shape and np.broadcast_to(rng.rand(*shape) < 0.6, (2, 3, queries, keys))
        got, wanted = (
            attended(arrays, dtype, mask, order, causal=causal, dropout_ratio=ratio)
            for dtype in (np.float32, np.float64)
        )
        for ours, exact in zip(got, wanted, strict=True):
            np.testing.assert_allclose(ours, exact, atol=2e-5 * np.abs(exact).max())


@pytest.mark.parametrize("lowest", [-1e9, np.finfo(np.float32).min])
def test_a_query_masked_by_a_finite_number_averages_the_values(lowest, rng):
    q, k, v = (kusari.Variable(x) for x in rng.randn(3, 20, 4).astype(np.float32))
    y = F.scaled_dot_product_attention(q, k, v, np.full((20, 20), lowest, np.float32))
    F.sum(y).backward()
    np.testing.assert_allclose(y.array[3], v.array.mean(0), atol=1e-6)
    np.testing.assert_allclose(v.grad, 1, atol=1e-6)


@pytest.mark.skipif(native.module is None, reason="NumPy keeps the scores")
def test_long_attention_keeps_no_scores(rng):
    q = kusari.Variable(rng.randn(1, 2, 1500, 8).astype(np.float32))
    tracemalloc.start()
    y = F.scaled_dot_product_attention(
        q, q, q, np.arange(1500) < 1400, causal=True, dropout_ratio=0.1
    )
    F.sum(y).backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500**2 / 2
    kept, node = [], y.creator
    while node:
        kept += [x.data.size for x in node.inputs if x.data is not None]
        node = node.inputs[0].creator
    assert max(kept) == q.size


def test_a_learned_scale_and_a_learned_mask_get_gradients(rng):
    arrays = *rng.randn(3, 4, 5), rng.randn(4, 4), np.array(0.5)
    found = []
    for dtype in np.float32, np.float64:
        q, k, v, mask, scale = (kusari.Variable(x.astype(dtype)) for x in arrays)
        for learned, options in (mask, {"mask": mask}), (scale, {"scale": scale}):
            y = F.scaled_dot_product_attention(q, k, v, **options)
            found.append(kusari.grad([y * y], [learned])[0].array)
    for got, wanted in zip(found[:2], found[2:], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
