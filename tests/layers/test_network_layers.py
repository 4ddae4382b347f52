"""Behaviour of convolution, batch norm and the classification loss beyond the operation table."""

import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.functions.activation.rectifiers import ReLU
from kusari.functions.connection.convolution import Convolution2DFunction
from kusari.kernels.windows import windows_over
from kusari.utils.type_check import InvalidType
from tests.kernels.rounding import LARGEST_OVER_TYPICAL, convolution_errors


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    "make, x_shape, w_shape, y_shape",
    [
        (lambda: L.Convolution2D(6, 3, groups=2), (1, 4, 5, 5), (6, 2, 3, 3), (1, 6, 3, 3)),
        (lambda: L.Deconvolution2D(None, 6, 2, 2, groups=2),
         (1, 4, 2, 2), (4, 3, 2, 2), (1, 6, 4, 4)),
        (lambda: L.DilatedConvolution2D(None, 2, 3, 1, 0, 2),
         (1, 1, 5, 5), (2, 1, 3, 3), (1, 2, 1, 1)),
        (lambda: L.DepthwiseConvolution2D(None, 2, 3), (1, 4, 3, 3), (2, 4, 3, 3), (1, 8, 1, 1)),
        (lambda: L.Convolution1D(None, 2, 3, 2), (1, 4, 7), (2, 4, 3), (1, 2, 3)),
        (lambda: L.Deconvolution3D(None, 2, 2), (1, 4, 1, 1, 1), (4, 2, 2, 2, 2), (1, 2, 2, 2, 2)),
    ],
)  # fmt: skip
def test_lazy_convolutions_take_their_size_from_the_input(rng, make, x_shape, w_shape, y_shape):
    layer = make()
    assert layer(floats(rng, *x_shape)).shape == y_shape and layer.W.shape == w_shape


def test_a_channels_last_batch_is_recognised(rng):
    model = kusari.Chain(stem=L.Convolution2D(3, 4, 3))
    with pytest.raises(InvalidType, match=r"\(2, 8, 8, 3\) has 8 channels.*channels-last"):
        model.stem(floats(rng, 2, 8, 8, 3))


def test_convolution_nodes_have_chainers_attributes():
    node = Convolution2DFunction((2, 3), (4, 5), dilate=(6, 7))
    node.pw = 9
    assert (node.sy, node.sx, node.ph, node.dy, node.dx, node.pad) == (2, 3, 4, 6, 7, (4, 9))


def test_a_subclass_can_extend_forward_cpu(rng):
    class Doubled(ReLU):
        def forward_cpu(self, inputs):
            return (2 * super().forward_cpu(inputs)[0],)

    x = floats(rng, 5)
    np.testing.assert_array_equal(Doubled().apply((x,))[0].array, 2 * np.maximum(x, 0))


@pytest.mark.parametrize("channels", [64, 256])
def test_winograds_error_and_its_switch(rng, channels):
    x, gy = floats(rng, 2, 2, channels, 16, 16)
    W = floats(rng, channels, channels, 3, 3)
    windows = windows_over((16, 16), (3, 3), (1, 1), (1, 1), (1, 1))

    def results(dtype):
        inputs = [kusari.Variable(array.astype(dtype)) for array in (x, W)]
        y = F.convolution_2d(*inputs, pad=1)
        return [v.array for v in (y, *kusari.grad([y], inputs, [gy.astype(dtype)]))]

    wanted = results(np.float64)
    for winograd in True, False:
        with kusari.using_config("use_winograd", winograd):
            bounds = convolution_errors(windows, 2, channels, channels, winograd)
            for got, exact, bound in zip(results(np.float32), wanted, bounds, strict=True):
                assert np.sqrt(np.mean((got - exact) ** 2)) < bound
                assert abs(got - exact).max() < LARGEST_OVER_TYPICAL * bound


def test_running_statistics_move_towards_the_unbiased_ones(rng):
    layer, x = L.BatchNormalization(3, decay=0.75), floats(rng, 5, 3, 2)
    layer(x)
    np.testing.assert_allclose(layer.avg_mean, 0.25 * x.mean((0, 2)), atol=1e-7)
    np.testing.assert_allclose(layer.avg_var, 0.75 + 0.25 * x.var((0, 2), ddof=1), rtol=1e-6)


def test_finetuning_averages_all_batches_equally(rng):
    layer, batches = L.BatchNormalization(axis=0), floats(rng, 3, 4, 2)
    layer(batches[0] + 5)
    layer.start_finetuning()
    for x in batches:
        layer(x, finetune=True)
    np.testing.assert_allclose(layer.avg_mean, batches.mean((0, 1)), atol=1e-6)


def test_an_empty_batch_leaves_running_statistics_alone():
    layer = L.BatchNormalization(3, initial_avg_mean=2)
    layer.cleargrads()
    F.sum(layer(np.zeros((0, 3, 4), np.float32), finetune=True)).backward()
    assert (layer.avg_mean == 2).all() and (layer.avg_var == 1).all() and layer.N == 0
    assert not layer.gamma.grad.any()


def test_batch_norm_keeps_float32_parameters_under_mixed16(rng):
    start = kusari.initializers.Constant(3)
    with kusari.using_config("dtype", kusari.mixed16):
        layer = L.BatchNormalization(2, initial_gamma=start)
    y = layer((floats(rng, 4000, 2) * 300).astype(np.float16))
    assert (y.dtype, layer.gamma.dtype, start.dtype) == (np.float16, np.float32, None)
    np.testing.assert_allclose(y.array.astype(float).std(0), 3, rtol=1e-3)


@pytest.mark.parametrize("recorded", [False, True])
def test_ignored_positions_never_matter(rng, recorded):
    scores, t = floats(rng, 4, 3), np.array([2, 255, 0, 255], np.uint8)
    scores[1], scores[3] = np.nan, np.inf
    x = kusari.Variable(scores)
    loss = F.softmax_cross_entropy(x, t, ignore_label=255)
    (gx,) = kusari.grad([loss], [x], enable_double_backprop=recorded)
    assert loss.item() == pytest.approx(F.softmax_cross_entropy(scores[::2], t[::2]).item())
    assert not gx.array[1::2].any() and np.isfinite(gx.array).all()


def test_a_label_out_of_range_is_named():
    with pytest.raises(ValueError, match="label 4294967297"):
        F.softmax_cross_entropy(np.zeros((1, 3), np.float32), np.array([2**32 + 1]))
