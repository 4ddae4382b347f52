"""What the table cannot say about array operations: views, layouts, bounds and long sums."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.autograd import peek


def gradient(function, x):
    x = kusari.Variable(x)
    return kusari.grad([function(x)], [x])[0].array


@pytest.mark.parametrize("side", [2, 48])
def test_concat_keeps_images_channels_last(side, rng):
    xs = [rng.rand(2, side, side, n).astype(np.float32).transpose(0, 3, 1, 2) for n in (5, 3)]
    y = peek(F.concat(xs))
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
    np.testing.assert_array_equal(y, np.concatenate(xs, 1))


def test_pieces_are_views_of_one_node():
    x = kusari.Variable(np.zeros((500, 2)))
    for pieces in F.separate(x), F.split_axis(x, 500, 0):
        assert len({id(piece.creator) for piece in pieces}) == 1
        assert all(np.shares_memory(piece.array, x.array) for piece in pieces)


def test_degenerate_splits():
    assert F.separate(np.zeros((0, 2))) == ()
    assert F.split_axis(np.zeros(4), 1, 0, force_tuple=False).shape == (4,)
    assert F.transpose_sequence([]) == ()


@pytest.mark.parametrize("index", [37, -37])
def test_an_index_out_of_range_is_named(index):
    x, t = np.zeros((2, 2)), np.array([0, index])
    sparse = kusari.utils.CooMatrix(np.ones(2), abs(t), np.array([0, 1]), (2, 2))
    for call in (
        lambda: F.select_item(x, t),
        lambda: F.permutate(x, t),
        lambda: F.scatter_add(x, t, x),
        lambda: F.sparse_matmul(sparse, x),
    ):
        with pytest.raises(IndexError, match="37"):
            call()


def test_only_a_permutation_has_an_inverse():
    with pytest.raises(ValueError, match="once"):
        F.permutate(np.zeros(3), np.array([0, 0, 1]), inv=True)


def test_what_where_does_not_choose_never_matters():
    x = kusari.Variable(np.array([1.0, np.nan]))
    y = F.where(np.array([True, False]), x, np.zeros(2))
    (gx,) = kusari.grad([y], [x], [np.array([2.0, np.inf])])
    assert (y.array.tolist(), gx.array.tolist()) == ([1, 0], [2, 0])


@pytest.mark.parametrize(
    "copies",
    [
        lambda x: F.tile(x, 5000),
        lambda x: F.repeat(x, 5000),
        lambda x: F.repeat(x, (5000, 5000)),
        lambda x: F.pad(x, 4999, "edge"),
        lambda x: F.pad(x, 4999, "wrap"),
        lambda x: x[np.arange(10000) % 2],
    ],
)
def test_float16_gradients_of_many_copies_do_not_stall(copies):
    assert gradient(copies, np.ones(2, np.float16)).tolist() == [5000, 5000]


def test_float16_scatter_add_does_not_stall():
    y = F.scatter_add(np.zeros(1, np.float16), np.zeros(5000, int), np.ones(5000, np.float16))
    assert y.item() == 5000


def test_pad_with_a_function_has_a_value_but_no_gradient():
    y = F.pad(kusari.Variable(np.ones(1)), 1, lambda vector, *_: vector.fill(vector[1]))
    assert y.array.tolist() == [1, 1, 1]
    with pytest.raises(NotImplementedError, match="pad"):
        F.sum(y).backward()


def test_integer_arrays_keep_their_dtype():
    x = np.arange(3, dtype=np.int32)
    for y in F.concat([x, x], 0), F.stack([x]), F.pad_sequence([x, x[:1]], padding=-1), F.sign(x):
        assert y.dtype == np.int32


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
@pytest.mark.parametrize("other", [(), (70,), (50, 70)])
def test_where_on_large_arrays(dtype, other, rng):
    values = [0, 3, -7] if dtype == "int32" else [-0.0, 1.5, np.nan, -np.inf]
    x, y = (np.asarray(rng.choice(values, shape), dtype) for shape in [(70, 50), other])
    mask, x = rng.rand(50, 70) < 0.5, kusari.Variable(x.T)
    z = F.where(mask, x, y)
    assert z.array.tobytes() == np.where(mask, x.array, y).tobytes()
    if dtype != "int32":
        (gx,) = kusari.grad([z], [x], [x.array])
        np.testing.assert_array_equal(gx.array, np.where(mask, x.array, 0))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8])
@pytest.mark.parametrize("rest", [(), (...,), (slice(None),)])
def test_rows_that_are_read_again_add_up_their_gradients(rng, dtype, rest):
    index = rng.randint(0 if dtype == np.uint8 else -100, 100, (20, 30)).astype(dtype)
    x = kusari.Variable(np.zeros((300, 3, 2), np.float32))
    gy = rng.randint(9, size=(20, 30, 3, 2)).astype(np.float32)
    expected = np.zeros_like(x.array)
    for row, g in zip(index.ravel(), gy.reshape(-1, 3, 2), strict=True):
        expected[int(row)] += g
    (gx,) = kusari.grad([x[(index, *rest)]], [x], [gy])
    np.testing.assert_array_equal(gx.array, expected)


def _shuffle_channels(x):
    return F.reshape(F.swapaxes(F.reshape(x, (-1, 3, 4, 16, 18)), 1, 2), (-1, 12, 16, 18))


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "rearrange", [lambda x: F.depth2space(x, 2), lambda x: F.space2depth(x, 2), _shuffle_channels]
)
def test_rearranged_images_stay_channels_last(rng, rearrange, batch):
    x = rng.rand(2 * batch, 16, 18, 12).astype(np.float32).transpose(0, 3, 1, 2)
    y = peek(rearrange(x))
    np.testing.assert_array_equal(y, rearrange(x.copy(order="C")).array)
    assert y.transpose(0, 2, 3, 1).flags.c_contiguous
