"""Quotients, ties, slopes at edges and float16 sums, against their mathematical values."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari import Variable

DTYPES = ["float16", "float32", "float64"]
each_dtype = pytest.mark.parametrize("dtype", DTYPES)
both_passes = pytest.mark.parametrize("recorded", [False, True])


def slopes(y, *xs, recorded=False, seed=1):
    gy = np.full(y.shape, seed, y.dtype)
    return kusari.grad([y], xs, [gy], enable_double_backprop=recorded)


@each_dtype
def test_a_whole_multiple_divides_exactly(dtype):
    multiples = np.arange(-8, 9).astype(dtype)
    for n in range(1, 128):
        x = Variable(multiples * n)
        for y in x / n, x // n, F.floor(x / n), x // np.float64(n), x // np.full(17, n, dtype):
            np.testing.assert_array_equal(y.array, multiples, strict=True)
        assert (n * 3 // Variable(np.array(n, dtype))).item() == 3
        assert (slopes(x / n, x, seed=n)[0].array == 1).all()
        assert F.mean(np.ones(n, dtype)).item() == 1


@each_dtype
def test_every_mean_of_ones_is_one(dtype):
    for n in range(1, 128):
        x = np.ones((1, 1, n), dtype)
        means = F.average_pooling_1d(x, n), F.average(x, 2, x[0, 0]), F.mean_squared_error(x, 0 * x)
        assert [mean.item() for mean in means] == [1, 1, 1]


def test_a_float16_quotient_is_not_rounded_up_before_its_floor():
    assert (Variable(np.float16([4100])) // 3).item() == 1366


def test_integers_floor_divide_as_in_python():
    x = Variable(np.int64([-7, 7, 2**60 + 1]))
    assert (x // 2).array.tolist() == [-4, 3, 2**59]
    assert (15 // x).array.tolist() == [-3, 2, 0]
    assert (x // x).array.tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_floor_division_by_pythons_zero_raises(dtype):
    with pytest.raises(ZeroDivisionError):
        Variable(np.ones(1, dtype)) // 0


def test_numbers_beyond_float16_still_combine_with_it():
    x, small = Variable(np.float16([60000])), Variable(np.float16([0.25]))
    found = x / 1.2e5, x * 1e-8, small * 1e5, 1.2e5 / x, x - 7e4, 7e4 - x
    assert all(y.dtype == np.float16 for y in found)
    np.testing.assert_allclose([y.item() for y in found], [0.5, 6e-4, 25e3, 2, -1e4, 1e4], 1e-3)


@each_dtype
@both_passes
@pytest.mark.parametrize("extreme, sign", [(F.max, 1), (F.min, -1)])
def test_tied_extremes_share_the_gradient(extreme, sign, dtype, recorded):
    x = Variable(sign * np.array([[3, 3, 1, 0], [0, 2, 1, 0], [3, 3, 3, 3]], dtype))
    (gx,) = slopes(extreme(x, 1), x, recorded=recorded)
    assert gx.dtype == dtype
    assert gx.array.tolist() == [[0.5, 0.5, 0, 0], [0, 1, 0, 0], [0.25] * 4]
    (gx,) = slopes(extreme(x), x, recorded=recorded, seed=6)
    np.testing.assert_array_equal(gx.array, abs(x.array) == 3)


def test_a_nan_does_not_hide_a_tie():
    x = Variable(np.float32([[np.nan, 1], [2, 2]]))
    assert slopes(F.max(x, 1), x)[0].array.tolist() == [[0, 0], [0.5, 0.5]]


def test_more_ties_than_float16_can_count():
    x = Variable(np.zeros(2**17, np.float16))
    assert (slopes(F.max(x), x, seed=1024)[0].array == 2**-7).all()


@each_dtype
def test_a_polynomial_has_its_derivatives_at_zero(dtype):
    x = Variable(np.array([0, np.finfo(dtype).smallest_subnormal, 2], dtype))
    y = x[:, None] ** np.arange(4, dtype=dtype)
    np.testing.assert_allclose(slopes(y, x)[0].array, [1, 1, 17])
    (first,) = slopes(y, x, recorded=True)
    np.testing.assert_allclose(slopes(first, x)[0].array, [2, 2, 14])


def test_mixed_derivatives_of_a_power():
    a, b = Variable(np.array([0.0, 4.0])), Variable(np.array([2.0, 0.0]))
    ga, gb = slopes(a**b, a, b, recorded=True)
    np.testing.assert_allclose(slopes(ga, b)[0].array, [0, 0.25])
    np.testing.assert_allclose(slopes(gb, a)[0].array, [0, 0.25])


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_slope_of_an_angle_far_from_unit_length(size):
    a, b = Variable(np.float32([3 * size])), Variable(np.float32([4 * size]))
    found = [g.item() * size for g in slopes(F.arctan2(a, b), a, b)]
    np.testing.assert_allclose(found, [4 / 25, -3 / 25], 1e-5)


def test_float16_weights_are_summed_widely():
    x = Variable(np.full(70_000, 3, np.float16))
    for axis in None, 0:
        y = F.average(x, axis, np.ones_like(x.array))
        assert y.dtype == np.float16 and y.item() == 3
    np.testing.assert_allclose(slopes(y, x, seed=1024)[0].array, 1024 / 70_000, 1e-3)


def test_a_float16_mean_keeps_a_scaled_gradient():
    x = Variable(np.zeros(3_000_000, np.float16))
    np.testing.assert_allclose(slopes(F.mean(x), x, seed=3000)[0].array[0], 1e-3, 1e-3)


def test_many_float16_terms_do_not_stall():
    assert F.add(*[np.ones((), np.float16)] * 3000).item() == 3000


def test_a_class_without_hits_has_an_f_score_of_zero():
    # Classes 1 and 2 are confused, 3 is never predicted, 4 never occurs, and 5 is unused.
    y, t = np.eye(6)[[0, 2, 1, 4]], np.int32([0, 1, 2, 3])
    precision, recall, f_score, _ = F.classification_summary(y, t, 6, beta=2)
    np.testing.assert_array_equal(precision.array, [1, 0, 0, np.nan, 0, np.nan])
    np.testing.assert_array_equal(recall.array, [1, 0, 0, 0, np.nan, np.nan])
    np.testing.assert_array_equal(f_score.array, [1, 0, 0, 0, 0, np.nan])
