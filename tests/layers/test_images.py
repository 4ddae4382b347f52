import numpy as np
import pytest

import kusari
import kusari.functions as F
from kusari.autograd import peek
from kusari.utils import conv, conv_nd


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_resizing_keeps_channels_last(mode, rng):
    x = kusari.Variable(rng.rand(2, 4, 5, 3).astype(np.float32).transpose(0, 3, 1, 2))
    y = F.resize_images(x, (9, 7), mode=mode)
    assert peek(y).transpose(0, 2, 3, 1).flags.c_contiguous
    plain = F.resize_images(x.array.copy(order="C"), (9, 7), mode=mode)
    np.testing.assert_allclose(y.array, plain.array, rtol=1e-6)


def test_an_infinite_pixel_reaches_only_the_outputs_that_read_it():
    y = F.resize_images(np.float32([[[[np.inf, 1, 2]]]]), (1, 5))
    assert y.array.ravel().tolist() == [np.inf, np.inf, 1, 1.5, 2]


def test_the_sampler_reads_zero_far_outside():
    grid = np.float32([[[[-np.inf, 1e30, 0, np.nan]], [[0, 0, 0, 0]]]])
    y = F.spatial_transformer_sampler(np.float32([[[[np.nan, 1, 2]]]]), grid)
    np.testing.assert_array_equal(y.array.ravel(), [0, 0, 1, np.nan])


def test_upsampling_puts_maxima_back(rng):
    x = rng.rand(2, 3, 5, 6).astype(np.float32)
    with pytest.warns(UserWarning, match="outside the input"):
        pooled, indexes = F.max_pooling_2d(x, 3, pad=1, return_indices=True)
    y = F.upsampling_2d(pooled, indexes, 3, pad=1, outsize=(5, 6)).array
    np.testing.assert_array_equal(y, np.where(np.isin(x, pooled.array), x, 0))


def test_upsampling_drops_what_lands_in_the_padding_and_refuses_other_indexes():
    x = np.ones((1, 1, 2, 2), np.float32)
    assert F.upsampling_2d(x, np.zeros(x.shape, np.int64), 3, pad=1).array.sum() == 0
    with pytest.raises(IndexError, match="37"):
        F.upsampling_2d(x, np.full(x.shape, 37), 2)


@pytest.mark.parametrize(
    "pool, empty",
    [
        (F.roi_average_pooling_2d, 0),
        (F.roi_average_align_2d, 0),
        (F.roi_max_pooling_2d, -np.inf),
        (F.roi_max_align_2d, -np.inf),
    ],
)
@pytest.mark.filterwarnings("ignore:.*outside the image")
def test_boxes_outside_the_image_or_the_batch(pool, empty):
    x, box = kusari.Variable(np.ones((1, 2, 4, 4), np.float32)), np.float32([[0, 9, 4, 12]])
    y = pool(x, box, np.int32([0]), 2, 1.0)
    assert (y.array == empty).all()
    assert not kusari.grad([y], [x])[0].array.any()
    for image in 37, -1:
        with pytest.raises(IndexError, match=f"image {image},"):
            pool(x, box, np.int32([image]), 2, 1.0)
    with pytest.raises(ValueError, match="nan"):
        pool(x, box * np.nan, np.int32([0]), 2, 1.0)


def test_im2col_and_col2im_are_transposes(rng):
    x = rng.rand(2, 3, 6, 7)
    columns = conv.im2col_cpu(x, 2, 3, 2, 1, 1, 0, cover_all=True, dx=2)
    assert columns.shape == (2, 3, 2, 3, 4, 3)
    assert columns[1, 2, 0, 2, 3, 1] == x[1, 2, 5, 5]
    np.testing.assert_array_equal(
        columns, conv_nd.im2col_nd(x, (2, 3), (2, 1), (1, 0), True, (1, 2))
    )
    other = rng.rand(*columns.shape)
    image = conv.col2im_cpu(other, 2, 1, 1, 0, 6, 7, dx=2)
    assert np.vdot(columns, other) == pytest.approx(np.vdot(x, image))
    assert conv.im2col_cpu(x, 3, 3, 1, 1, 1, 1, pval=-5).min() == -5
