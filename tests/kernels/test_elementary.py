"""Elementary functions, float16, and the kernels that work along one axis."""

import numpy as np
import pytest
import scipy.special

from kusari.kernels import elementwise
from kusari.kernels.elementary import BINARY, UNARY, elementary
from kusari.kernels.windows import windows_over

SPECIAL_VALUES = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 2, 1e-45, 3e38, 1e7, -1e7])


def exact(name, *xs):
    xs = [x.astype(float) for x in xs]
    own = {"rsqrt": lambda x: 1 / np.sqrt(x), "trigamma": lambda x: scipy.special.polygamma(1, x)}
    function = own.get(name) or getattr(np, name, None) or getattr(scipy.special, name)
    return function(*xs).astype(np.float32)


def arguments(rng):
    sizes = np.geomspace(1e-38, 1e30, 3000), rng.rand(3000), rng.rand(3000) * 30
    near_one = 1 - np.geomspace(1e-7, 1, 500)
    x = np.concatenate([*sizes, near_one, np.arange(500) * np.pi / 2]).astype(np.float32)
    return np.concatenate([x, -x, SPECIAL_VALUES])


def check(y, is_unfinished, wanted, share):
    done = np.isfinite(y)
    assert is_unfinished == (not done.all()) and done.sum() > share * np.isfinite(wanted).sum()
    np.testing.assert_allclose(y[done], wanted[done], 2.5e-7, 3e-45)
    np.testing.assert_array_equal(np.signbit(y[done & (y != 0)]), wanted[done & (y != 0)] < 0)


@pytest.mark.parametrize("name", UNARY)
@np.errstate(all="ignore")
def test_unary_functions_keep_their_digits(build, rng, name):
    x = arguments(rng)
    x = x[~(x < -100)] if name == "trigamma" else x  # SciPy would take minutes
    check(*build.unary(x, UNARY.index(name)), exact(name, x), 0.4)


@pytest.mark.parametrize("name", BINARY)
@np.errstate(all="ignore")
def test_binary_functions_keep_their_digits(build, rng, name):
    a, b = arguments(rng), rng.permutation(arguments(rng))
    if name == "zeta":
        a, b = rng.uniform(0.5, 9, len(b)).astype(np.float32), abs(b)
    check(*build.binary(a, b, BINARY.index(name)), exact(name, a, b), 0.4)


@pytest.mark.parametrize("name", [name for name in UNARY + BINARY if hasattr(np, name)])
@np.errstate(all="ignore")
def test_special_values_are_numpys(name):
    xs = [SPECIAL_VALUES] if name in UNARY else [SPECIAL_VALUES, SPECIAL_VALUES[:, None]]
    got, wanted = elementary(name, *xs), getattr(np, name)(*xs)
    np.testing.assert_allclose(got, wanted, 3e-7, 3e-45)
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


def test_whole_results_are_exact_and_numpy_still_warns():
    powers = np.arange(11, dtype=np.float32)
    for name, base in ("log2", 2), ("log10", 10):
        np.testing.assert_array_equal(
            elementary("power", np.array(base, "f"), powers), base**powers
        )
        np.testing.assert_array_equal(elementary(name, base**powers), powers)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert elementary("log", powers)[0] == -np.inf


def test_every_float16_converts_as_in_numpy(build):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[:-1]
    singles = build.from_halves(halves)
    np.testing.assert_array_equal(singles, halves.astype(np.float32), strict=True)
    finite = np.sort(singles[np.isfinite(singles)])
    ties = (finite[1:] + finite[:-1]) / 2
    for x in finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf):
        np.testing.assert_array_equal(build.to_halves(x).view("u2"), x.astype("e").view("u2"))
    np.testing.assert_array_equal(build.to_halves(singles), halves)
    assert build.to_halves(np.float32([65520])) is NotImplemented


def test_float16_in_any_layout_computes_as_in_numpy(draw):
    for _ in range(10):
        a, b = draw(9, 30, 20).astype("e"), draw(9, 30, 20).astype("e")[:, ::-1]
        np.testing.assert_array_equal(elementwise.multiply(a, b), a * b, strict=True)
        np.testing.assert_array_equal(elementwise.scale(a, 0.1), a * 0.1, strict=True)


@pytest.mark.parametrize("shape", [(1,), (300,), (4, 9, 70), (130, 1, 3)])
def test_along_an_axis(agree, draw, rng, shape):
    for axis, length in enumerate(shape):
        x = 1 + draw(*shape) / 10
        x[rng.random_sample(shape) < 0.01] = 0
        agree("running_product", x, axis)
        agree("running_product_grad", x, draw(*shape), axis)
        indexes = rng.randint(-length, length, (*shape[:axis], 5, *shape[axis + 1 :]), np.int32)
        y = agree("take_along", x, indexes, axis, tolerance=0)
        agree("add_along", y, indexes, axis, length)
        assert agree.build.take_along(x, indexes * 0 + length, axis) is NotImplemented


def test_sampling_between_pixels(agree, draw):
    x, rows, columns = draw(3, 5, 4, 19), 2 + 3 * draw(3, 200), 2 + 3 * draw(3, 200)
    rows[0, :4] = np.inf, -np.inf, 1e30, 4
    y = agree("sample_points", x, rows, columns)
    agree("sample_points_grad", x, rows, columns, draw(*y.shape))


@pytest.mark.parametrize("ksize, stride", [(70, 70), (66, 3), (13, 1)])
def test_pooling_of_large_windows(agree, draw, ksize, stride):
    size = max(ksize + 4, 30)
    windows = windows_over((size, size), (ksize,) * 2, (stride,) * 2, (1, 1), (1, 1))
    y = agree("sum_pool", draw(1, 9, size, size), windows, 0.5)
    agree("sum_pool_transposed", y, windows, 0.5)
