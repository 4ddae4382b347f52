import numpy as np
import pytest

from kusari.kernels.windows import windows_over
from tests.kernels.rounding import convolution_errors


def random_windows(rng, dilated=True):
    rank = rng.randint(1, 4)

    def axes(low, high):
        return tuple(int(n) for n in rng.randint(low, high + 1, rank))

    while True:
        size, dilate = axes(1, [40, 13, 6][rank - 1]), axes(1, 1 + dilated)
        windows = windows_over(size, axes(1, 4), axes(1, 3), axes(0, 2), dilate, rng.rand() < 0.3)
        if min(windows.out_size) > 0:
            return windows


def check_convolution(agree, draw, windows, batch, groups, n_in, n_out, winograd=False):
    x = draw(batch, groups * n_in, *windows.in_size)
    gy = draw(batch, groups * n_out, *windows.out_size)
    weight = draw(groups * n_out, n_in, *windows.ksize)
    rest = windows, groups, winograd
    errors = convolution_errors(windows, batch, n_in, n_out, winograd)
    for biases in (None, None), (draw(groups * n_out), draw(groups * n_in)):
        agree("convolve", x, weight, biases[0], *rest, error=errors[0])
        agree("convolve_transposed", gy, weight, biases[1], *rest, error=errors[1])
    agree("convolve_weight_grad", x, gy, *rest, error=errors[2])


def test_random_convolutions(agree, draw, rng):
    for _ in range(120):
        n_in, n_out = rng.choice([1, 2, 3, 8, 17, 35], 2)
        sizes = rng.randint(1, 4), rng.choice([1, 1, 2, 3, 6]), n_in, n_out
        check_convolution(agree, draw, random_windows(rng), *sizes)


def test_random_depthwise_convolutions(agree, draw, rng):
    for _ in range(60):
        groups = rng.choice([1, 3, 16, 37, 115])
        check_convolution(agree, draw, random_windows(rng), rng.randint(1, 4), groups, 1, 1)


@pytest.mark.parametrize("ksize, stride", [(1, 1), (1, 2), (3, 1), (3, 2)])
def test_convolutions_of_several_blocks(agree, draw, ksize, stride):
    windows = windows_over((5, 6), (ksize,) * 2, (stride,) * 2, (ksize // 2,) * 2, (1, 1))
    check_convolution(agree, draw, windows, 2, 1, 530, 139)
    check_convolution(agree, draw, windows, 40, 1, 20, 70)


@pytest.mark.parametrize(
    "batch, size, pad, n_in, n_out",
    [
        (3, (16, 16), (1, 1), 32, 32),
        (2, (21, 18), (0, 2), 35, 70),
        (1, (14, 15), (3, 0), 81, 200),
        (1, (12, 12), (1, 1), 200, 195),
        (2, (16, 16), (1, 1), 256, 256),
        (30, (15, 16), (1, 1), 33, 40),
    ],
)
def test_winograd(agree, build, draw, batch, size, pad, n_in, n_out):
    windows = windows_over(size, (3, 3), (1, 1), pad, (1, 1))
    check_convolution(agree, draw, windows, batch, 1, n_in, n_out, winograd=True)
    operands = draw(batch, n_in, *size), draw(n_out, n_in, 3, 3), None, windows, 1
    on, off = build.convolve(*operands, True), build.convolve(*operands, False)
    assert not np.array_equal(on, off), "this shape does not reach Winograd's algorithm"


@pytest.mark.parametrize("threads", [2, 5, 16, 64])
@pytest.mark.parametrize(
    "batch, size, n_in, n_out", [(1, 14, 72, 136), (9, 16, 24, 150), (9, 24, 16, 24)]
)
def test_convolutions_at_many_thread_counts(agree, draw, threads, batch, size, n_in, n_out):
    agree.build.set_threads(threads)
    windows = windows_over((size, size), (3, 3), (1, 1), (1, 1), (1, 1))
    check_convolution(agree, draw, windows, batch, 1, n_in, n_out, winograd=threads != 5)


@pytest.mark.parametrize("stride, dilate", [(1, 9), (2, 7)])
def test_wide_dilation_that_reads_mostly_padding(agree, draw, stride, dilate):
    windows = windows_over((20, 23), (3, 3), (stride,) * 2, (dilate,) * 2, (dilate,) * 2)
    check_convolution(agree, draw, windows, 16, 1, 18, 19)


@pytest.mark.parametrize("n_in, n_out, stride", [(3, 40, 2), (40, 2, 1), (1, 33, 1)])
def test_convolutions_to_few_channels(agree, draw, n_in, n_out, stride):
    windows = windows_over((70, 45), (7, 5), (stride,) * 2, (3, 1), (1, 1))
    check_convolution(agree, draw, windows, 3, 1, n_in, n_out)


def test_random_pooling(agree, draw, rng):
    for _ in range(80):
        windows = random_windows(rng, dilated=False)
        leading = rng.randint(1, 4), rng.choice([1, 3, 16, 37, 115])
        x, gy = draw(*leading, *windows.in_size), draw(*leading, *windows.out_size)
        agree("sum_pool", x, windows, 0.25)
        agree("sum_pool_transposed", gy, windows, 0.25)
        x = np.round(x)  # ties go to the first tap
        x[rng.rand(*x.shape) < 0.02] = np.nan
        _, indexes = agree("max_pool", x, windows)
        agree("add_to_taps", gy, indexes, windows)
