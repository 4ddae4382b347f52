"""Values outside a window, or in another group, have no say in a convolution's result."""

import numpy as np
import pytest

from kusari.kernels.dispatch import plain_versions
from kusari.kernels.windows import windows_over

# Many tiles; ragged tiles, vectors and padding; few tiles with many filters.
SHAPES = pytest.mark.parametrize(
    "batch, size, pad, n_in, n_out",
    [(3, (16, 16), (1, 1), 32, 32), (2, (21, 18), (0, 2), 35, 65), (1, (14, 14), (1, 1), 200, 195)],
)
FILTERS = pytest.mark.parametrize("name", ["convolve", "convolve_transposed"])


class Layer:
    """Normal operands of one of the three kernels, for a test to spoil."""

    def __init__(self, build, draw, name, batch, size, pad, n_in, n_out):
        self.kernel, self.plain = getattr(build, name), plain_versions[name]
        self.windows = windows_over(size, (3, 3), (1, 1), pad, (1, 1))
        x, gy = draw(batch, n_in, *size), draw(batch, n_out, *self.windows.out_size)
        self.source = gy if name == "convolve_transposed" else x
        self.other = gy if name == "convolve_weight_grad" else draw(n_out, n_in, 3, 3)
        self.bias = () if name == "convolve_weight_grad" else (None,)

    def result(self, winograd=True):
        return self.kernel(self.source, self.other, *self.bias, self.windows, 1, winograd)

    def in_float64(self, of_source=np.asarray, of_other=np.asarray):
        operands = of_source(self.source.astype(float)), of_other(self.other.astype(float))
        with np.errstate(invalid="ignore"):
            return self.plain(*operands, *self.bias, self.windows, 1, False)

    def check(self):
        """Each error is small beside the values that meet in the result, and 0 if none do."""
        got, exact = self.result(), self.in_float64()
        finite = np.isfinite(exact)
        np.testing.assert_array_equal(got[~finite], exact[~finite])
        # A weight that happens to be small does not hide its pixel.
        sizes = self.in_float64(np.square, np.ones_like if self.bias else np.square)
        # What is not faint is over 2**-11 of its tile, whose error is within 2**-20 of it.
        bound = 2**-9 * np.sqrt(sizes[finite])
        assert (abs(got[finite] - exact[finite]) <= bound).all()

    def share_by_winograd(self):
        return (self.result() != self.result(winograd=False)).mean()


@pytest.fixture
def layer(build, draw, name, batch, size, pad, n_in, n_out):
    return Layer(build, draw, name, batch, size, pad, n_in, n_out)


def one_pixel(x, rng):
    x[:] = 0
    x[0, :, 7, 5] = rng.standard_normal(x.shape[1])


def object_on_nothing(x, rng):
    x[:, :, :5] = x[:, :, 10:] = x[..., :5] = x[..., 11:] = 0


def scattered_values(x, rng):
    x *= rng.rand(*x.shape) < 0.1 / x.shape[1]


def uneven_pixels(x, rng):
    x *= 10 ** rng.uniform(-15, 15, (len(x), 1, *x.shape[2:]))


def fading_rows(x, rng):
    x *= 100.0 ** -np.arange(x.shape[2])[:, None]


@SHAPES
@FILTERS
@pytest.mark.parametrize(
    "spoil", [one_pixel, object_on_nothing, scattered_values, uneven_pixels, fading_rows]
)
def test_empty_and_faint_windows(layer, rng, spoil):
    spoil(layer.source, rng)
    layer.check()


@SHAPES
@FILTERS
@pytest.mark.parametrize("value", [1e3, 1e5, -1e30, np.inf, np.nan])
def test_a_wild_value_reaches_only_the_windows_that_hold_it(layer, value):
    for row, column in (0, 0), (3, 4), (6, 9), (-1, 1):
        layer.source[0, row, row, column] = value
    layer.check()


@SHAPES
@FILTERS
@pytest.mark.parametrize("spoil", [one_pixel, object_on_nothing])
def test_an_empty_window_gives_exactly_the_bias(layer, draw, rng, spoil):
    spoil(layer.source, rng)
    empty = layer.in_float64(abs, abs) == 0
    layer.bias = (draw(empty.shape[1]),)
    np.testing.assert_array_equal(layer.result()[empty], layer.in_float64()[empty])


@SHAPES
@FILTERS
@pytest.mark.parametrize("mask", ["causal", "blind spot", "cross", "by channel", "pruned"])
def test_masked_weights_take_the_direct_method(layer, rng, mask):
    W = layer.other
    masks = {
        "causal": np.arange(9).reshape(3, 3) < 4,
        "blind spot": np.arange(9).reshape(3, 3) != 4,
        "cross": np.arange(9).reshape(3, 3) % 2,
        "by channel": np.tri(*W.shape[:2])[..., None, None] + (np.arange(9).reshape(3, 3) != 4) > 0,
        "pruned": rng.rand(*W.shape) < 0.5,
    }
    W *= masks[mask]
    assert layer.share_by_winograd() == 0


@SHAPES
@FILTERS
def test_channels_that_see_only_their_own_sparse_input(layer, rng):
    layer.other *= np.eye(*layer.other.shape[:2], dtype=np.float32)[..., None, None]
    layer.source *= rng.rand(*layer.source.shape) < 0.1
    got, unseen = layer.result(), layer.in_float64(abs, abs) == 0
    assert not got[unseen].any()


@SHAPES
@pytest.mark.parametrize("name", ["convolve", "convolve_transposed", "convolve_weight_grad"])
def test_nonnegative_operands_give_a_nonnegative_result(layer, rng):
    layer.source, layer.other = layer.source**8, layer.other**8
    np.testing.assert_allclose(layer.result(), layer.in_float64(), rtol=1e-5)


@SHAPES
@FILTERS
def test_a_nonnegative_channel_among_signed_ones(layer, rng, name):
    own = np.s_[3] if name == "convolve" else np.s_[:, 3]
    layer.other[own] = abs(layer.other[own])
    scattered_values(layer.source, rng)
    layer.source = abs(layer.source)
    assert layer.result()[:, 3].min() == 0


@SHAPES
@pytest.mark.parametrize("name", ["convolve_weight_grad"])
class TestWeightGradient:
    @pytest.mark.parametrize("value", [1e6, 1e30, np.inf, np.nan])
    @pytest.mark.parametrize("where", [(0, 0), (3, 5), (5, 6), (8, 6), (-1, -1)])
    @pytest.mark.parametrize("swapped", [False, True])
    def test_a_wild_value_that_meets_only_zeros(self, layer, value, where, swapped):
        wild, masked = (layer.other, layer.source) if swapped else (layer.source, layer.other)
        shift = (np.array(layer.windows.pad) - 1) * (-1 if swapped else 1)
        row, column = np.mod(where, wild.shape[2:]) + shift
        wild[0, -1, *where] = value
        masked[0, :, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = 0
        layer.check()

    def test_taps_that_meet_nothing(self, layer, rng):
        one_pixel(layer.other, rng)
        layer.source[:, :, 7:] = 0
        layer.check()


@SHAPES
@pytest.mark.parametrize("name", ["convolve", "convolve_transposed", "convolve_weight_grad"])
def test_ordinary_networks_keep_winograd(layer, rng, name):
    """Rectified input with dead channels, and gradients that passed a rectifier and max pooling."""
    if name != "convolve_transposed":
        layer.source = np.maximum(layer.source, 0)
        layer.source[:, ::7] = 0
    if name != "convolve":
        gy = layer.source if name == "convolve_transposed" else layer.other
        gy *= rng.rand(*gy.shape) < 1 / 8
    if name != "convolve_weight_grad":
        layer.other[::5] = layer.other[1, 2, 0, 0] = 0
    assert layer.share_by_winograd() > 0.7


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e38])
@pytest.mark.parametrize("groups, n_in, n_out", [(8, 2, 2), (2, 1, 1), (6, 1, 2), (4, 4, 3)])
@pytest.mark.parametrize("ksize, stride", [(1, 1), (3, 1), (3, 2)])
def test_groups_do_not_leak_into_each_other(build, draw, value, groups, n_in, n_out, ksize, stride):
    windows = windows_over((9, 8), (ksize,) * 2, (stride,) * 2, (ksize // 2,) * 2, (1, 1))
    x, gy = draw(2, groups * n_in, 9, 8), draw(2, groups * n_out, *windows.out_size)
    W = draw(groups * n_out, n_in, ksize, ksize)

    def other_groups():
        rest = windows, groups, True
        return (
            build.convolve(x, W, None, *rest)[:, n_out:],
            build.convolve_transposed(gy, W, None, *rest)[:, n_in:],
            build.convolve_weight_grad(x, gy, *rest)[n_out:],
        )

    clean = other_groups()
    x[1, 0, 2, 2] = gy[1, 0, 2, 2] = value
    for got, wanted in zip(other_groups(), clean, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)
