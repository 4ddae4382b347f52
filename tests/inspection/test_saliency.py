import numpy as np
import pytest

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import saliency


@pytest.fixture
def net():
    model = L.PickableSequentialChain()
    with model.init_scope():
        model.conv = L.Convolution2D(2, 3, 3, pad=1)
        model.bn = L.BatchNormalization(3)
        model.maps = F.tanh
        model.drop = F.dropout
        model.pool = lambda x: F.mean(x, axis=(2, 3))
        model.fc = L.Linear(3, 4)
    return model


@pytest.fixture
def x(rng):
    return rng.randn(3, 2, 4, 5).astype(np.float32)


def evaluated(model, x):
    with kusari.using_config("train", False):
        return model(x).array


@pytest.mark.parametrize("batch_size", [2, 32])
def test_every_method_is_exact_on_a_linear_model(rng, batch_size):
    link, x = L.Linear(5, 3), rng.randn(4, 5).astype("f")
    slopes = link.W.array[link(x).array.argmax(axis=1)]
    for method, wanted in [
        (saliency.gradient, slopes),
        (saliency.smoothgrad, slopes),
        (saliency.integrated_gradients, slopes * x),
        (saliency.occlusion, slopes * x),
    ]:
        found = method(link, x, batch_size=batch_size)
        np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize("layer", [None, "conv", "maps"])
def test_integrated_gradients_sum_to_the_change_in_output(net, x, rng, layer):
    baseline, classes = rng.randn(*x.shape[1:]).astype("f"), [3, 0, 1]
    shares = saliency.integrated_gradients(net, x, classes, layer=layer, baseline=baseline)
    change = evaluated(net, x) - evaluated(net, baseline[None])
    np.testing.assert_allclose(shares.sum(axis=(1, 2, 3)), change[range(3), classes], atol=1e-5)


def test_tokens_are_explained_at_their_embedding():
    model = kusari.Sequential(L.EmbedID(5, 3), F.tanh, L.Linear(6, 1))
    tokens = np.array([[1, 4], [2, 0]], np.int32)
    shares = saliency.integrated_gradients(model, tokens, layer="0")
    change = model(tokens).array - model(0 * tokens).array
    np.testing.assert_allclose(shares.sum(axis=(1, 2)), change[:, 0], atol=1e-5)
    with pytest.raises(TypeError, match="embedding"):
        saliency.gradient(model, tokens)


def test_smoothgrad_averages_over_noise_of_the_stated_size():
    def cubes(x):
        return F.sum(x**3, axis=1)

    found = saliency.smoothgrad(
        cubes, np.array([[0.0, 2.0]]), samples=20000, noise=0.5, seed=0, batch_size=5000
    )
    np.testing.assert_allclose(found, [[3 * (0 + 1), 3 * (4 + 1)]], rtol=0.03)


def test_occlusion_averages_the_windows_over_each_element():
    x = np.array([[[1.0, 2, 4, 8, 16]]])
    found = saliency.occlusion(lambda x: F.sum(x, axis=(1, 2)), x, size=2, stride=2)
    assert found.tolist() == [[[3, 3, 12, (12 + 24) / 2, 24]]]


def test_grad_cam_equals_the_class_activation_map_after_global_pooling(net, x):
    maps = evaluated(kusari.pick(net, "maps"), x)
    wanted = np.maximum(np.einsum("c,nchw->nhw", net.fc.W.array[2], maps) / 20, 0)
    net.cleargrads()
    with kusari.no_backprop_mode():
        found = saliency.grad_cam(net, x, 2, layer="maps")
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    assert all(param.grad is None for param in net.params()) and not net.bn.avg_mean.any()


def test_further_inputs_and_a_score_function():
    a, b = np.ones((3, 2)), np.arange(6.0).reshape(3, 2)
    found = saliency.gradient(lambda a, b: (a * b, a), (a, b), lambda out: F.sum(out[0], axis=1))
    assert (found == b).all()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"target": 4}, "4 classes"),
        ({"target": -1}, "target is -1"),
        ({"target": [0, 1]}, "each of 3"),
        ({"target": F.sum}, "one score for each"),
        ({"layer": "cnv"}, "/conv"),
        ({"layer": "fc"}, "feature maps"),
    ],
)
def test_mistakes_are_explained(net, x, options, message):
    with pytest.raises(ValueError, match=message):
        saliency.grad_cam(net, x, **options)


def test_a_heat_map_shows_a_16_bit_or_turned_photo_as_a_viewer_does(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    greys = np.array([[0, 60, 120], [180, 220, 255]], np.uint8)
    tags = pillow.Exif()
    tags[274] = 6  # the camera was on its side
    pillow.fromarray(np.rot90(greys) * np.uint16(257)).save(tmp_path / "photo.png", exif=tags)
    with pillow.open(tmp_path / "photo.png") as photo:
        picture = saliency.heat_map(np.ones((2, 3)), photo, alpha=0)
    np.testing.assert_array_equal(np.asarray(picture)[..., 0], greys)


def test_a_heat_map_is_brightest_where_the_saliency_is():
    heat = np.array([[0, 0], [0, -5.0]])
    assert np.asarray(saliency.heat_map(heat, cmap="gray"))[..., 0].tolist() == [[0, 0], [0, 255]]
    picture = np.asarray(saliency.heat_map(heat, np.zeros((3, 8, 12)), cmap="gray"))
    assert picture.shape == (8, 12, 3) and picture[0, 0, 0] == 0 and picture[-1, -1, 0] == 128
