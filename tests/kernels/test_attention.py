"""Attention, and the random stream behind dropout."""

import numpy as np
import pytest

from kusari.kernels import dropout


def state_after(draws, odd_words=0):
    generator = np.random.MT19937(7)
    np.random.RandomState(generator).random_sample(draws)
    generator.random_raw(odd_words)
    return dropout._state_of(generator)


@pytest.mark.parametrize("before, odd", [(0, 0), (5, 1), (311, 1), (312, 0)])
@pytest.mark.parametrize("draws", [1, 32, 307, 312, 624, 5001])
def test_the_stream_is_numpys(build, before, odd, draws):
    state = state_after(before, odd)
    for name, argument in ("draw_survivors", 0.3), ("mark_stream", min(draws, 7)):
        wanted = getattr(dropout, name).__wrapped__(state, draws, argument)
        for got, exact in zip(getattr(build, name)(state, draws, argument), wanted, strict=True):
            np.testing.assert_array_equal(got, exact)


def test_a_draw_is_compared_to_its_last_bit(build):
    state = state_after(0)
    draw = dropout._sampled(state, (41,))[0][40]
    for ratio, survives in (draw, True), (np.nextafter(draw, 1), False):
        assert dropout.unpacked(build.draw_survivors(state, 41, ratio)[0], (41,))[40] == survives


@pytest.mark.parametrize("shape", [(5,), (3, 4, 11), (9, 40, 31, 17)])
def test_scaling_survivors(agree, draw, shape):
    bits, _ = agree.build.draw_survivors(state_after(0), int(np.prod(shape)), 0.4)
    for plain in True, False:
        agree("scale_survivors", draw(*shape, plain=plain), bits, 1.5)


def masks(rng, heads, queries, keys):
    yield None
    yield np.where(np.arange(keys) < rng.randint(keys + 1, size=(heads, 1, 1)), 0, -np.inf)
    yield np.where(rng.rand(queries, keys) < 0.3, -np.inf, rng.randn(queries, keys))
    yield np.where(rng.rand(queries, 1) < 0.3, -np.inf, 0)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "heads, queries, keys, size, value_size",
    [(2, 1, 1, 1, 1), (3, 1, 70, 16, 24), (2, 2, 9, 5, 3), (7, 19, 23, 8, 5), (2, 70, 9, 3, 17),
     (1, 200, 210, 20, 33), (4, 130, 97, 1, 100)],
)  # fmt: skip
def test_attention(agree, draw, rng, heads, queries, keys, size, value_size, causal):
    marks, _ = agree.build.mark_stream(state_after(3, 1), heads * queries * keys, heads)
    for i, mask in enumerate(masks(rng, heads, queries, keys)):
        q, k, v = draw(heads, queries, size), draw(heads, keys, size), draw(keys, value_size)
        inputs = q, k, v, None if mask is None else mask.astype(np.float32)
        for name, more in ("attention", ()), ("dropping_attention", (marks, 0.25)):
            options = causal, size**-0.5, *more
            y, log_totals = agree(name, *inputs, *options)
            gy = draw(*y.shape) if i else np.broadcast_to(np.float32(1), y.shape)
            agree(name + "_grad", *inputs, y, log_totals, gy, *options, tolerance=5e-6)


def test_keys_that_repeat_in_memory(agree, draw):
    same = np.broadcast_to(draw(1, 6), (30, 6))
    agree("attention", draw(20, 6), same, np.broadcast_to(draw(30, 1), (30, 4)), None, True, 1.0)
